"""Whole runs through the files. benchmarks/learning.py has the long ones."""

import numpy as np
import pytest

from rbi import open_run
from rbi.agents.interface import build_agent
from rbi.inspect.verify import verify
from rbi.launch import serial
from rbi.launch.prepare import load_settings, stored_settings
from rbi.launch.scoring import choose_snapshot
from rbi.machine.shutdown import Shutdown
from rbi.nn.state import export_state
from rbi.player.evaluation import Evaluator
from rbi.store.metrics import read_metrics
from rbi.store.run import Run
from rbi.store.snapshots import Snapshot
from tests.support.envs import CONSTANT, CORRIDOR
from tests.support.masked import MASKED
from tests.support.presets import CONTINUOUS_ONLY, ONLINE, small_preset
from tests.support.processes import rbi
from tests.support.stored import read_evaluations


def corridor_settings(agent, *overrides, seed=0):
    """Each agent's small preset, for about twice the updates that it needs."""
    own = {
        "apex": ["stop.updates=200", "n_step=2"],
        "r2d2": ["stop.updates=150", "n_step=2"],
        "rainbow": ["stop.updates=300", "n_step=2", "v_min=-2", "v_max=2"],
        "rbi": ["stop.updates=600", "n_step=2"],
        "rbi_rnn": ["stop.updates=450", "n_step=2"],
        "agent57": ["stop.updates=250", "arms.lowest_gamma=0.7"],
        "ppo": ["stop.updates=20"],
        "ddpg": ["stop.updates=1000", "n_step=2", "env.kwargs.continuous=true"],
        "sac": ["stop.updates=400", "env.kwargs.continuous=true"],
    }
    task = [f"env.id={CORRIDOR}", "gamma=0.8", "stop.score=null", f"seed={seed}"]
    only_at_the_end = ["eval.episodes=128", "eval.every_seconds=1e9"]
    preset = small_preset(agent)
    return load_settings(preset, [*task, *only_at_the_end, *own[agent], *overrides])


def untrained_score(run, settings):
    first = Snapshot(0, 0, 0, 0, export_state(build_agent(settings, run.spaces).networks))
    evaluator = Evaluator(run, settings, settings.eval.episodes, store=False, shutdown=Shutdown())
    return evaluator.evaluate(first, np.random.default_rng(0)).mean


@pytest.mark.parametrize("agent", ONLINE)
def test_its_score_rises(tmp_path, agent):
    """Chance scores 0 and perfect play 1. The reward comes later than the n-step returns look."""
    settings = corridor_settings(agent)
    run = serial.train(tmp_path / "run", settings)
    (last,) = read_evaluations(run)
    assert untrained_score(run, settings) < 0.7 and last.mean > 0.85


@pytest.mark.parametrize(
    ("agent", "example"),
    [
        ("apex", "munchausen:ApeX"),
        ("r2d2", "munchausen:R2D2"),
        ("r2d2", "auxiliary_loss:RewardPrediction"),
        ("apex", "boltzmann:Boltzmann"),
    ],
)
def test_each_example_of_a_variant_learns(tmp_path, agent, example):
    run = serial.train(tmp_path / "run", corridor_settings(agent, f"agent=examples.{example}"))
    assert read_evaluations(run)[-1].mean > 0.7


@pytest.mark.parametrize("agent", ["r2d2", pytest.param("rbi", marks=pytest.mark.long)])
def test_it_learns_with_a_histogram_and_munchausens_target(tmp_path, agent):
    both = ["histogram={bins: 31, v_min: -3, v_max: 3}", "munchausen.alpha=0.5"]
    run = serial.train(tmp_path / "run", corridor_settings(agent, *both))
    assert read_evaluations(run)[-1].mean > 0.85


@pytest.mark.parametrize(
    ("agent", "actions", "updates"),
    [
        pytest.param("apex", "parts", 400, marks=pytest.mark.long),
        ("ppo", "many_parts", 70),
        pytest.param("ppo", "grid", 25, marks=pytest.mark.long),
        *(
            pytest.param(agent, "parts", 1000, marks=pytest.mark.long)
            for agent in ("r2d2", "rainbow", "rbi", "rbi_rnn", "agent57")
        ),
    ],
)
def test_it_learns_each_part_of_an_action_under_a_mask(tmp_path, agent, actions, updates):
    """Perfect play scores 6, and chance under 4. A masked action would earn 5 at once."""
    task = [f"env.id={MASKED}", f"env.kwargs.actions={actions}", "env.action_mask=action_mask"]
    settings = corridor_settings(agent, *task, "env.info_keys=[illegal]", f"stop.updates={updates}")
    run = serial.train(tmp_path / "run", settings)
    assert untrained_score(run, settings) < 4.5 and 5.5 < read_evaluations(run)[-1].mean <= 6
    assert not any(episode.fields["info/illegal"].any() for episode in open_run(run.path).episodes()[::10])


def test_a_time_limit_is_not_the_end_of_the_value(tmp_path):
    """Reward 1 for ever at gamma 0.9 is worth 10. Eight steps of it are worth 5.7."""
    task = [f"env.id={CONSTANT}", "gamma=0.9", "network.lstm=0", "network.previous_step=false"]
    brief = ["replay.min_steps=300", "target_updates=20", "stop.updates=500", "stop.score=null"]
    train_here(tmp_path, "r2d2-cartpole", [*task, *brief])
    assert read_evaluations(Run.open(tmp_path))[-1].diagnostics["q"] == pytest.approx(10, abs=0.3)


def train_by_command(path, preset, overrides):
    rbi("train", preset, "--run", path, *overrides)


def train_here(path, preset, overrides):
    serial.train(path, load_settings(preset, overrides))


def evaluate_best(run, settings):
    evaluator = Evaluator(run, settings, 2, store=True, shutdown=Shutdown())
    return evaluator.evaluate(choose_snapshot(run, "best"), np.random.default_rng(0))


@pytest.mark.parametrize("train", [train_here, pytest.param(train_by_command, marks=pytest.mark.long)])
@pytest.mark.parametrize("agent", [name for name in ONLINE if name not in CONTINUOUS_ONLY])
def test_it_trains_on_atari_resumes_and_evaluates(tmp_path, caplog, agent, train):
    small = ["player.envs=2", "player.shard_steps=64", "batch_size=2", "env.max_frames=400"]
    small.append("replay.min_steps=0" if agent == "ppo" else "replay.min_steps=64")
    preset = "agent57-montezuma" if agent == "agent57" else f"{agent}-pong"
    train(tmp_path, preset, [*small, "eval.cpu_share=0", "stop.score=null", "stop.updates=3"])
    run = Run.open(tmp_path)
    settings = stored_settings(run, ["stop.updates=6"])
    caplog.set_level("INFO", "rbi")

    serial.train(tmp_path, settings)
    evaluation = evaluate_best(run, settings)

    assert "at update 3" in caplog.text
    assert (evaluation.updates, evaluation.mean_length, len(evaluation.scores)) == (6, 100, 2)
    assert verify(run).ok


@pytest.mark.long
def test_ppo_keeps_its_data_within_max_lag_when_it_has_too_many_players(tmp_path):
    one_shard_an_iteration = [
        "player.envs=4",
        "length=8",
        "batch_size=4",
        "player.shard_steps=32",
        "epochs=1",
    ]
    brief = ["stop.updates=150", "stop.score=null", "eval.cpu_share=0", "learner.log_updates=1"]
    done = rbi("train", "ppo-cartpole", "--run", tmp_path, "--players=4", *one_shard_an_iteration, *brief)
    lines = list(read_metrics(Run.open(tmp_path), "learner"))

    assert "only 2 players' data can stay within max_lag" in done.stderr
    assert 0 < max(line["max_lag"] for line in lines) <= 4
    assert lines[-1]["discarded_steps"] < 0.2 * lines[-1]["env_steps"]


def test_rbi_evaluates_its_learned_behaviour_too(tmp_path):
    brief = ["replay.min_steps=300", "stop.updates=5", "stop.score=null", "eval.cpu_share=0"]
    train_here(tmp_path, "rbi-cartpole", brief)
    run = Run.open(tmp_path)
    assert evaluate_best(run, stored_settings(run)).variant_means["behaviour"] >= 8  # CartPole's least.


def test_weights_whose_values_overflow_still_get_their_evaluation(tmp_path):
    absurd = ["lr=1e30", "replay.min_steps=300", "stop.updates=1", "eval.episodes=2"]
    rbi("train", "r2d2-cartpole", "--run", tmp_path, *absurd, timeout=200)
    assert "q" not in read_evaluations(Run.open(tmp_path))[-1].diagnostics
