import os
import pstats
import signal
import subprocess
import sys

import numpy as np
import pytest
import torch

from rbi.agents import AGENTS
from rbi.inspect.status import read_status
from rbi.inspect.verify import verify
from rbi.launch import serial
from rbi.launch.prepare import load_settings
from rbi.player.evaluation import Evaluator
from rbi.player.rollout import Rollout
from rbi.store import snapshots
from rbi.store.checkpoints import valid_checkpoints
from rbi.store.progress import read_lease, read_progress
from rbi.store.run import Run
from rbi.store.tensor_file import read_tensors
from tests.support.presets import small_preset
from tests.support.processes import environment, rbi, wait_for
from tests.support.stored import read_evaluations, stored_run

BRIEF = ["stop.score=null", "eval.episodes=2", "eval.every_seconds=1", "learner.snapshot_updates=4"]
SOON = [*BRIEF, "replay.min_steps=300"]


def train(path, *overrides, preset="apex-cartpole"):
    return serial.train(path, load_settings(preset, overrides))


def last_weights(run):
    weights = snapshots.read_snapshot(run, snapshots.stored_versions(run)[-1]).weights
    return {name: array.tobytes() for name, array in weights.items()}


def test_one_seed_gives_the_same_weights_whatever_the_clocks_say_and_another_does_not(tmp_path):
    gated = [*SOON, "players=3", "stop.env_steps=2500", "exploration.gate=mean"]
    hurried = [
        *("player.shard_seconds=1e-9", "player.min_free_memory_mb=1e9", "store.poll_seconds=30"),
        *("learner.checkpoint_seconds=1e-9", "learner.workers=2", "learner.overlap=true"),
    ]
    here = train(tmp_path / "here", *gated, preset="r2d2-cartpole")
    rbi("train", "r2d2-cartpole", "--serial", "--run", tmp_path / "there", *gated, *hurried)
    there = Run.open(tmp_path / "there")
    other = train(tmp_path / "other", *gated, "seed=1", preset="r2d2-cartpole")

    assert last_weights(here) == last_weights(there) != last_weights(other)
    assert [each.scores for each in read_evaluations(here)] == [
        each.scores for each in read_evaluations(there)
    ]
    assert len(read_evaluations(here)) > 3 and all(player.steps for player in read_status(here).players)
    assert there.manifest.config["learner"]["workers"] == 2 and verify(there).ok


@pytest.mark.parametrize("agent", AGENTS)
def test_every_agent_repeats(tmp_path, agent):
    preset = small_preset(agent)
    overrides = [
        *(BRIEF[:3] if agent == "ppo" else SOON),
        "players=2",
        "stop.updates=12",
        "offline.updates=0",
    ]
    first, second = (train(tmp_path / name, *overrides, preset=preset) for name in "ab")
    assert read_progress(first).updates == 12 and last_weights(first) == last_weights(second)


def test_no_role_disturbs_the_random_numbers_of_another(tmp_path, monkeypatch):
    """Rainbow's learner draws its noise from torch's global stream, and so does its player."""

    def drawing_first(method):
        return lambda *arguments, **options: (torch.rand(1), method(*arguments, **options))[1]

    def drawing_last(method):
        return lambda *arguments, **options: (method(*arguments, **options), torch.rand(1))[0]

    brief = [*SOON, "stop.updates=12"]
    alone = train(tmp_path / "alone", *brief, "eval.cpu_share=0", preset="rainbow-cartpole")
    monkeypatch.setattr(Evaluator, "evaluate", drawing_first(Evaluator.evaluate))
    evaluated = train(tmp_path / "evaluated", *brief, preset="rainbow-cartpole")
    assert len(read_evaluations(evaluated)) > 1 and last_weights(evaluated) == last_weights(alone)

    learner_states = []
    for name in ("quiet", "drawing"):
        run = train(tmp_path / name, *brief, preset="rainbow-cartpole")
        learner_states.append(read_tensors(valid_checkpoints(run)[0])[0]["torch_rng"])
        monkeypatch.setattr(Rollout, "step", drawing_last(Rollout.step))
    np.testing.assert_array_equal(*learner_states)


def test_with_no_rate_limit_a_shard_earns_as_many_samples_as_it_has_steps(tmp_path):
    sizes = ["player.shard_steps=320", "batch_size=32"]
    run = train(tmp_path / "run", *SOON, *sizes, "replay.samples_per_step=null", "stop.updates=30")
    assert read_progress(run).env_steps == 3 * 320


def test_offline_data_that_does_not_fit_is_cycled_through_alike_each_time(tmp_path):
    data = stored_run(tmp_path / "data", "apex-cartpole", "player.shard_steps=320", shards=8)
    offline = [*SOON, f"offline.runs={data.path}", "replay.steps=800", "stop.updates=100"]
    first, second = (train(tmp_path / name, *offline) for name in "ab")
    status = read_status(first)
    assert (status.updates, status.players, status.latest_evaluation.updates) == (100, [], 100)
    assert last_weights(first) == last_weights(second)


def test_it_ends_at_the_first_evaluation_that_reaches_the_score(tmp_path):
    run = train(tmp_path / "run", *SOON, "stop.score=1")
    assert "reached stop.score" in run.stop_reason() and len(read_evaluations(run)) == 1


@pytest.mark.long
def test_ctrl_c_saves_and_a_run_moves_between_serial_and_asynchronous(tmp_path, jobs):
    path = tmp_path / "run"
    job = jobs.start("train", "apex-cartpole", "--serial", "--run", path, *SOON)
    wait_for(lambda: Run.exists(path) and read_progress(Run.open(path)).updates)
    os.killpg(job.pid, signal.SIGINT)
    assert "The same command goes on from here" in job.finish()
    run = Run.open(path)
    updates = read_progress(run).updates

    assert f"at update {updates}\n" in rbi("train", "--run", path, f"stop.updates={updates + 20}").stderr
    last = rbi("train", "--serial", "--run", path, f"stop.updates={updates + 200}")

    assert f"at update {updates + 20}\n" in last.stderr and "reached stop.updates" in last.stdout
    assert {player.state for player in read_status(run).players} == {"ended"} and verify(run).ok


def test_rbi_stop_ends_it(tmp_path, jobs):
    path = tmp_path / "run"
    job = jobs.start("train", "apex-cartpole", "--serial", "--run", path, *SOON)
    wait_for(lambda: Run.exists(path) and read_progress(Run.open(path)).updates)
    rbi("stop", path)
    assert "Stopped after" in job.finish() and read_progress(Run.open(path)).state == "finished"


STOPPING_ENV = """
from gymnasium.envs.classic_control import CartPoleEnv

steps = 0

class Stopping(CartPoleEnv):
    def step(self, action):
        global steps
        steps += 1
        if steps == 700:
            breakpoint()
        return super().step(action)
"""


@pytest.fixture
def stopping(tmp_path):
    """The command of a run whose environment has a breakpoint."""
    (tmp_path / "stopping.py").write_text(STOPPING_ENV)
    own = [f"python_path=[{tmp_path}]", "env.id=stopping:Stopping", "env.max_frames=50"]
    return ["train", "apex-cartpole", "--run", tmp_path / "run", *own, *SOON, "stop.env_steps=1500"]


def test_a_breakpoint_takes_commands_and_nobody_gives_up_meanwhile(tmp_path, jobs, stopping):
    impatient = ["player.give_up_seconds=0.1", "learner.give_up_seconds=0.1", "store.lease_seconds=0.4"]
    job = jobs.start(*stopping, *impatient, "--serial", stdin=subprocess.PIPE)
    wait_for(lambda: "(Pdb)" in job.output)
    run = Run.open(tmp_path / "run")
    beat = read_lease(run).beat
    wait_for(lambda: read_lease(run).beat > beat + 16)  # Two timeouts of the lease.

    job.communicate(b"p steps * 2\ncontinue\n")

    assert "(Pdb) 1400" in job.finish() and run.stop_reason() == "reached stop.env_steps"


def test_quitting_the_debugger_inside_an_environment_ends_the_run(stopping):
    assert "BdbQuit" in rbi(*stopping, "--serial", input="quit\n", code=1).stderr


def test_an_asynchronous_run_skips_a_breakpoint_and_says_what_to_do(stopping):
    variables = environment()
    variables.pop("PYTHONBREAKPOINT", None)
    assert "It works with `rbi train --serial`" in rbi(*stopping, env=variables).stderr


def test_a_players_error_reaches_the_caller_and_the_training_so_far_is_saved(tmp_path, monkeypatch):
    step = Rollout.step

    def failing(rollout):
        if rollout.weights_version:
            raise ZeroDivisionError("the actor's own bug")
        step(rollout)

    monkeypatch.setattr(Rollout, "step", failing)
    with pytest.raises(ZeroDivisionError, match="own bug"):
        train(tmp_path / "run", *SOON, "eval.cpu_share=0")
    run = Run.open(tmp_path / "run")
    assert read_tensors(valid_checkpoints(run)[0])[1]["effort"]["updates"] >= 4
    assert read_status(run).learner.state == "failed"


def test_one_profile_holds_every_role(tmp_path):
    profile = tmp_path / "profile"
    command = ["train", "apex-cartpole", "--serial", "--run", tmp_path / "run", *SOON, "stop.updates=5"]
    subprocess.run(
        [sys.executable, "-m", "cProfile", "-o", profile, "-m", "rbi", *command],
        env=environment(),
        check=True,
    )
    functions = {name for _, _, name in pstats.Stats(str(profile)).stats}
    assert {"play_shard", "update", "evaluate"} <= functions
