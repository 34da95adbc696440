"""Checks a batch of `Coded` windows against the environment's own log."""

import numpy as np

from tests.support.envs import PLAYED, Played, observation_of, read_code
from tests.support.scripted import memory_before


def window_starts(rig, batch):
    """(seed, first learning step) of each window."""
    first = rig.run.spaces.frame_stack - 1 + rig.agent.window.burn_in
    return [read_code(observation) for observation in batch.observations[first].numpy()]


def assert_matches_play(rig, batch):
    window, spaces = rig.agent.window, rig.run.spaces
    for b, (seed, start) in enumerate(window_starts(rig, batch)):
        played = PLAYED[seed]
        assert start % window.period == 0 and start < len(played)
        steps = range(start - window.burn_in, start + window.length + window.look_ahead)

        seen = np.clip(range(steps.start - spaces.frame_stack + 1, steps.stop), 0, len(played)).tolist()
        frames = [observation_of(seed, step, spaces.observation_shape) for step in seen]
        np.testing.assert_array_equal(batch.observations[:, b], frames)
        assert batch.memory[b].tolist() == memory_before(seed, max(0, steps.start))

        # The last row is there only to be bootstrapped from.
        assert batch.acted[:, b].tolist() == [0 <= step < len(played) for step in steps[:-1]] + [False]
        for t, step in enumerate(steps):
            if 0 <= step < len(played):
                assert [batch.fields[name][t, b].item() for name in Played._fields] == list(played[step])
            if 0 <= step <= len(played):
                previous = (batch.previous_action[t, b].item(), batch.previous_reward[t, b].item())
                assert previous == (played[step - 1][:2] if step else (-1, 0))
