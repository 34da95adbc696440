import contextlib
import copy
from typing import ClassVar

import numpy as np
import pytest
import torch

from rbi import extend
from rbi.errors import UsageError
from rbi.nn.state import export_state
from tests.support.agents import tiny_rig, windows_of

SEQUENCES = ["burn_in=20", "length=4", "period=2"]


@pytest.mark.parametrize(
    "agent",
    [
        ["r2d2", *SEQUENCES],
        ["r2d2", *SEQUENCES, "relative_priority=true"],
        ["agent57", *SEQUENCES, "arms.beta=1"],
        ["apex"],
        ["apex", "relative_priority=true"],
        ["rbi", "relative_priority=true"],
        ["rbi_rnn", *SEQUENCES],
        ["rainbow", "noisy=false"],
        ["rainbow", "noisy=false", "categorical=false"],
    ],
    ids=" ".join,
)
def test_new_windows_arrive_with_the_priorities_that_the_learner_would_give(tmp_path, agent):
    rig = tiny_rig(tmp_path, *agent, "replay.priority_exponent=1")
    draw, batch = rig.next()
    first = [rig.replay.sampling_weights(range(row, row + 1))[0] for row in draw.starts]
    assert rig.agent.trainer().update(batch, 0, False).priorities.tolist() == pytest.approx(first, rel=3e-3)
    assert np.std(first) > 0.01


@pytest.mark.parametrize(
    "agent",
    [
        ["r2d2", "burn_in=5"],
        ["rbi_rnn", "burn_in=5"],
        ["agent57", "burn_in=5"],
        ["ppo", "length=8", "batch_size=16"],
    ],
    ids=str,
)
def test_padding_affects_no_loss_priority_or_weight(tmp_path, agent):
    rig = tiny_rig(tmp_path, *agent)
    batch = rig.batch()
    junk = windows_of(batch, torch.arange(len(batch.weights)))
    padding = ~(batch.acted | batch.acted.roll(1, 0))
    junk.observations[padding], junk.previous_reward[padding], junk.fields["reward"][padding] = 77, 77, 77

    results = []
    for each in (batch, junk):
        torch.manual_seed(0)
        trainer = copy.deepcopy(rig.agent).trainer()
        results.append((trainer.update(each, 0, False)[:2], export_state(trainer.networks)))

    assert padding[-1].any()
    torch.testing.assert_close(*results)


@pytest.mark.parametrize("kind", ["discrete", "continuous", "either"])
def test_an_agent_takes_the_kinds_of_action_that_its_settings_name(kind):
    class Own(extend.AgentSettings):
        action_kind: ClassVar[str] = kind

    settings = Own(agent="own", env={"id": "Task-v0"})
    shown = {"observation_shape": (1,), "observation_low": (0,), "observation_high": (1,), "frame_stack": 1}
    for found in ("discrete", "continuous"):
        spaces = extend.Spaces(
            **shown, observation_dtype="float32", png=False, action_kind=found, action_size=2
        )
        refusal = pytest.raises(UsageError, match=f"needs a {kind} action space, but Task-v0 has a {found}")
        with contextlib.nullcontext() if kind in (found, "either") else refusal:
            settings.check_spaces(spaces)
