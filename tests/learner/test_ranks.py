import dataclasses
import os
import signal
import subprocess
import time

import numpy as np
import psutil
import pytest
import torch

from rbi.agents.interface import build_agent
from rbi.launch.prepare import create_run, load_settings, stored_settings
from rbi.nn.state import export_state, import_state
from rbi.store.progress import read_lease, read_progress
from rbi.store.run import Run
from rbi.store.shard_file import read_shard_meta
from tests.support.envs import CODED
from tests.support.learning import learn_until, learner_on
from tests.support.presets import small_preset
from tests.support.processes import QUICK, TORCHRUN, environment, rbi, wait_for
from tests.support.rig import HandPlayer
from tests.support.two_ranks import gradients

pytestmark = pytest.mark.xdist_group("ranks")

WATCHED = 2
SMALL = [f"env.id={CODED}", "stop.score=null", "eval.cpu_share=0", "batch_size=12", "player.shard_steps=60"]
FREE = ["replay.min_steps=0", "replay.samples_per_step=null", "replay.steps=400", "gradient_clip=null"]
CASES = {
    "r2d2": ("r2d2", [*FREE, "player.envs=3"]),
    "overlapped": ("r2d2", [*FREE, "player.envs=2", "learner.overlap=true", "learner.snapshot_updates=2"]),
    "frames and workers": (
        "r2d2",
        [
            *FREE,
            "player.envs=4",
            "env.kwargs.shape=[6, 7, 1]",
            "learner.workers=1",
            "learner.precision=float32",
        ],
    ),
    "two optimisers": ("rbi_rnn", [*FREE, "player.envs=2"]),
    "agent57": ("agent57", [*FREE, "player.envs=2"]),
    "a shared base": (
        "ddpg",
        [*FREE, "player.envs=2", "env.id=Pendulum-v1", "env.max_frames=9", "adam_eps=1e-3"],
    ),
    "noise for each step": (
        "sac",
        [*FREE, "player.envs=2", "env.id=Pendulum-v1", "env.max_frames=9", "adam_eps=1e-3"],
    ),
    "noise, one stream": ("rainbow", [*FREE, "player.envs=1"]),
    "ppo": ("ppo", ["player.envs=4", "length=6", "epochs=1", "minibatch_steps=1000", "max_lag=99"]),
    "continuous ppo": (
        "ppo",
        ["env.id=Pendulum-v1", "player.envs=4", "length=6", "epochs=1", "minibatch_steps=1000", "max_lag=99"],
    ),
}
MINIBATCHES = {
    "ppo in minibatches": ("ppo", ["player.envs=4", "length=6", "minibatch_steps=3", "max_lag=99"])
}


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """Each case has one player, so there are fewer players than ranks."""
    runs = {}
    for case, (agent, overrides) in (CASES | MINIBATCHES).items():
        settings = load_settings(small_preset(agent), [*SMALL, *overrides])
        runs[case] = create_run(tmp_path_factory.mktemp("ranks") / "run", settings)
        HandPlayer(runs[case], settings).publish(12)
    command = [*TORCHRUN, "tests.support.two_ranks", str(WATCHED), *(run.path for run in runs.values())]
    subprocess.run(command, env=environment(), check=True, timeout=300)
    return {
        case: (run, torch.load(run.path.parent / "ranks.pt", weights_only=False))
        for case, run in runs.items()
    }


def joined(first, second):
    def join(name, a, b):
        return torch.cat([a, b], 0 if name in ("memory", "weights") else 1)

    parts = {
        name: join(name, a, getattr(second, name)) for name, a in vars(first).items() if name != "fields"
    }
    fields = {name: join(name, a, second.fields[name]) for name, a in first.fields.items()}
    return dataclasses.replace(first, fields=fields, **parts)


@pytest.mark.parametrize("case", CASES)
def test_two_ranks_have_the_gradients_of_one_that_is_given_the_joined_batch(trained, case):
    run, (first, second) = trained[case]
    probabilities = np.concatenate([first["probabilities"], second["probabilities"]])
    weights = torch.tensor((probabilities.min() / probabilities) ** first["exponent"], dtype=torch.float32)
    batch = dataclasses.replace(joined(first["batch"], second["batch"]), weights=weights)
    alone = build_agent(stored_settings(run), run.spaces).trainer()
    import_state(alone, first["state"])
    torch.set_rng_state(first["rng"])

    alone.update(batch, WATCHED, diagnose=False)

    assert len(weights) == 12 and not torch.equal(first["batch"].observations, second["batch"].observations)
    for rank in (first, second):
        torch.testing.assert_close(rank["gradients"], gradients(alone), rtol=1e-3, atol=1e-5)


def test_the_halves_differ_in_valid_steps_and_in_their_least_probable_window(trained):
    """Or the test above would pass with no reduction."""
    for case in ("r2d2", "ppo"):
        first, second = trained[case][1]
        assert first["batch"].acted[2:10].sum() != second["batch"].acted[2:10].sum()
    assert sorted(rank["batch"].weights.max() < 1 for rank in trained["r2d2"][1]) == [False, True]


@pytest.mark.parametrize("case", CASES | MINIBATCHES)
def test_two_ranks_end_with_identical_weights_and_optimisers(trained, case):
    _, (first, second) = trained[case]
    np.testing.assert_equal(first["final"], second["final"])
    assert any((first["final"][name] != before).any() for name, before in first["state"].items())


def test_each_rank_holds_the_rows_of_its_own_streams(trained):
    run, ranks = trained["r2d2"]
    for number, rank in enumerate(ranks):
        assert rank["sampling_weights"]
        for shard, weights in rank["sampling_weights"].items():
            pieces = read_shard_meta(shard.path(run.trajectories)).pieces
            assert len(weights) == sum(piece.rows for piece in pieces if piece.env % 2 == number)


@pytest.mark.parametrize("case", ["r2d2", "two optimisers", "ppo"])
def test_their_checkpoint_resumes_on_one_rank_with_every_priority_in_its_place(trained, case):
    run, ranks = trained[case]
    with learner_on(run, stored_settings(run)) as learner:
        np.testing.assert_equal(export_state(learner.training.rank.trainer), ranks[0]["final"])
        restored = learner.training.replay.export_weights()
        assert len(restored) >= 4
        for shard, weights in restored.items():
            pieces = read_shard_meta(shard.path(run.trajectories)).pieces
            owner = np.repeat([piece.env % 2 for piece in pieces], [piece.rows for piece in pieces])
            for number, rank in enumerate(ranks):
                np.testing.assert_allclose(
                    weights[owner == number], rank["sampling_weights"][shard], rtol=1e-6
                )
        learn_until(learner, WATCHED + 4)


@pytest.mark.long
def test_ranks_outwait_their_timeout_save_on_sigterm_to_one_and_resume(tmp_path, jobs):
    path, timeout = tmp_path / "run", 10
    rbi(
        "init",
        "r2d2-cartpole",
        "--run",
        path,
        *QUICK,
        "store.lost_seconds=1",
        f"learner.rank_timeout_seconds={timeout}",
    )
    run = Run.open(path)
    with learner_on(run, stored_settings(run)) as alone:
        HandPlayer(run, stored_settings(run)).publish(1)
        learn_until(alone, 1)
        alone.training.save()
    learner = jobs.start("rbi", "learn", path, command=TORCHRUN)
    wait_for(lambda: read_lease(run).lease == 2 and read_progress(run).reason == "no player is running")
    leader = psutil.Process(read_lease(run).holder.pid)
    (follower,) = (rank for rank in psutil.Process(learner.pid).children() if rank != leader)
    leader.suspend()  # As a stalled file server would.
    time.sleep(timeout + 2)
    leader.resume()
    jobs.start("play", path)
    wait_for(lambda: read_progress(run).updates > 20 or learner.poll() is not None)

    os.kill(follower.pid, signal.SIGTERM)

    output = learner.finish()
    assert "at update 1\n" in output and "interrupted: SIGTERM" in output and "Traceback" not in output
    with learner_on(run, stored_settings(run)) as alone:
        assert alone.training.updates == read_progress(run).updates > 20


def test_a_batch_that_the_ranks_cannot_share_is_refused(tmp_path):
    rbi("init", "r2d2-cartpole", "--run", tmp_path / "run")
    refused = rbi("learn", tmp_path / "run", code=2, env=environment(WORLD_SIZE="3"))
    assert "batch_size (32) must be a multiple of the learner's 3 ranks" in refused.stderr
