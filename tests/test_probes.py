"""Each agent's small preset learns each probe task, through a run's files."""

import pytest

from rbi.launch import serial
from rbi.launch.prepare import load_settings
from tests.support.presets import ONLINE, small_preset
from tests.support.probes import KINDS, PROBE, STEPS
from tests.support.stored import read_evaluations

BRIEF = {
    "apex": ["stop.updates=100", "n_step=1"],
    "r2d2": ["stop.updates=80", "n_step=1"],
    "rainbow": ["stop.updates=120", "n_step=1", "v_min=-2", "v_max=2"],
    "rbi": ["stop.updates=400", "n_step=1"],
    "rbi_rnn": ["stop.updates=150", "n_step=1"],
    "agent57": ["stop.updates=60", "arms.lowest_gamma=0.3", "arms.highest_gamma=0.5"],
    "ppo": ["stop.updates=10"],
    "ddpg": ["stop.updates=250", "env.kwargs.continuous=true"],
    "sac": ["stop.updates=250", "n_step=1", "env.kwargs.continuous=true"],
}
ONLY_FOR = {
    "wide actions": ["ddpg", "sac"],
    "tiny rewards": ["ddpg"],  # The others need reward_scale.
    "large rewards": ["r2d2", "rbi_rnn", "agent57", "ddpg"],  # They read them, or scale them.
}
QUICK = [
    ("apex", "raw magnitudes"),
    ("ppo", "wide bounds"),
    ("r2d2", "a dict"),
    ("rainbow", "outliers"),
    ("ddpg", "shifted actions"),
    ("sac", "a tuple with an image"),
]
GRID = [
    pytest.param(agent, kind, marks=[] if (agent, kind) in QUICK else pytest.mark.long)
    for kind in KINDS
    for agent in ONLY_FOR.get(kind, ONLINE)
]


def share_of_the_best_score(folder, agent, kind, *overrides):
    task = [f"env.id={PROBE}", f"env.kwargs.kind={kind}", "gamma=0.3", "stop.score=null"]
    warm_up = [] if agent == "ppo" else ["replay.min_steps=600"]
    only_at_the_end = ["eval.episodes=32", "eval.every_seconds=1e9"]
    preset = small_preset(agent)
    settings = load_settings(preset, [*task, *warm_up, *only_at_the_end, *BRIEF[agent], *overrides])
    run = serial.train(folder / "run", settings)
    return read_evaluations(run)[-1].mean / (STEPS * KINDS[kind].reward_unit)


@pytest.mark.parametrize(("agent", "kind"), GRID)
def test_it_learns(tmp_path, agent, kind):
    assert share_of_the_best_score(tmp_path, agent, kind) > 0.8


@pytest.mark.parametrize("kind", ["shifted actions", pytest.param("wide actions", marks=pytest.mark.long)])
def test_ppo_learns_continuous_actions(tmp_path, kind):
    assert share_of_the_best_score(tmp_path, "ppo", kind, "env.kwargs.continuous=true") > 0.8


def test_scaled_by_its_bounds_it_cannot_see_the_cue(tmp_path):
    assert share_of_the_best_score(tmp_path, "apex", "wide bounds", "input_scaling=bounds") < 0.6


def test_a_users_own_agent_learns_with_no_change(tmp_path):
    task = [f"env.id={PROBE}", "env.kwargs.kind=a huge offset", "gamma=0.3", "n_step=1", "stop.updates=100"]
    brief = ["replay.min_steps=600", "stop.score=null", "eval.every_seconds=1e9"]
    run = serial.train(tmp_path, load_settings("examples/own_agent.yaml", [*task, *brief]))
    assert read_evaluations(run)[-1].mean > 0.8 * STEPS
