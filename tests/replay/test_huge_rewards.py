"""A reward that would overflow the loss is stored, named and not trained on."""

import gymnasium
import numpy as np
import pytest

import rbi
from rbi.launch import serial
from rbi.launch.prepare import load_settings, stored_settings
from rbi.store.progress import read_progress
from tests.support.agents import tiny_rig
from tests.support.own import OWN
from tests.support.presets import CONTINUOUS_ONLY, small_preset
from tests.support.stored import rewrite, stored_run

BRIEF = ["stop.score=null", "eval.cpu_share=0", "players=1", "replay.min_steps=200"]


class Spiking(gymnasium.Env):
    """It shows the step's number. Each episode has 8 steps, and the same ones pay `spike`."""

    observation_space = gymnasium.spaces.Box(0, 8, (1,))

    def __init__(self, spike=1e30, at=(3,), continuous=False):
        self._spike, self._at = spike, at
        self.action_space = gymnasium.spaces.Box(-1, 1, (1,)) if continuous else gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self._step = 0
        return np.zeros(1), {}

    def step(self, action):
        reward = self._spike if self._step in self._at else 1
        self._step += 1
        return np.array([self._step]), reward, self._step == 8, False, {}


@pytest.fixture(autouse=True)
def _importable(monkeypatch):
    monkeypatch.setattr(f"{OWN}.Spiking", Spiking, raising=False)


def rewards_by_step(rig):
    """Of every window that can be drawn: the step that it starts at, and the rewards that it holds."""
    storage = rig.replay.storage
    starts = np.flatnonzero(rig.replay.sampling_weights(range(storage.end)))
    return set(storage.get("step", starts).tolist()), set(
        storage.get("reward", storage.window_rows(starts)).flat
    )


@pytest.mark.parametrize(
    ("at", "trained"),
    # The step after a spike would read it as its previous reward.
    [
        ([3], {0, 1, 2, 5, 6, 7}),
        ([0], {2, 3, 4, 5, 6, 7}),
        ([7], {0, 1, 2, 3, 4, 5, 6}),
        ([2, 3], {0, 1, 5, 6, 7}),
    ],
)
def test_only_the_steps_that_would_read_it_are_left_out(tmp_path, caplog, at, trained):
    rig = tiny_rig(tmp_path, "apex", f"env.id={OWN}:Spiking", f"env.kwargs={{at: {at}}}", "env.frame_stack=1")
    assert rewards_by_step(rig) == (trained, {0, 1})
    assert f"step {at[0]} of episode 0 has the reward 1e+30" in caplog.text
    assert rbi.open_run(rig.run.path).episode(0).rewards[at[0]] == np.float32(1e30)


@pytest.mark.parametrize("remedy", ["reward_clip=[-1, 1]", "reward_scale=1e-20"])
def test_one_that_the_settings_bring_into_range_is_trained_on(tmp_path, caplog, remedy):
    rig = tiny_rig(tmp_path, "apex", f"env.id={OWN}:Spiking", "env.kwargs={at: [3]}", remedy)
    assert rewards_by_step(rig)[0] == set(range(8)) and "overflow" not in caplog.text


def test_a_run_that_has_stored_one_goes_on(tmp_path, caplog):
    run = stored_run(tmp_path, "r2d2-cartpole", *BRIEF, "stop.updates=5", shards=1)
    rewrite(run, 2, 4, "reward", lambda reward: 1e30)
    serial.train(tmp_path, stored_settings(run))
    assert read_progress(run).updates == 5
    assert "step 4 of episode 2 has the reward 1e+30" in caplog.text


@pytest.mark.long
@pytest.mark.parametrize("spike", [-3e38, 9e14])
@pytest.mark.parametrize(
    "agent", ["apex", "r2d2", "rainbow", "rbi", "rbi_rnn", "ppo", "agent57", "ddpg", "sac"]
)
def test_no_agent_diverges_on_either_side_of_the_limit(tmp_path, agent, spike):
    preset = small_preset(agent)
    env = [f"env.id={OWN}:Spiking", f"env.kwargs={{spike: {spike}, continuous: {agent in CONTINUOUS_ONLY}}}"]
    on_policy = ["replay.min_steps=0"] * (agent == "ppo")
    run = serial.train(tmp_path, load_settings(preset, [*env, *BRIEF, *on_policy, "stop.updates=10"]))
    assert read_progress(run).updates == 10
