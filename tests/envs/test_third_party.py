"""Other people's environments, as they are installed."""

import ctypes.util

import numpy as np
import pytest
from PIL import Image

import rbi
from rbi.inspect.verify import verify
from rbi.launch.prepare import create_run, load_settings
from rbi.rerun.simulation import Simulation
from tests.support import processes
from tests.support.learning import learn_until, learner_on
from tests.support.rig import HandPlayer
from tests.support.stored import stored_run

SMALL = [
    "player.envs=2",
    "player.shard_steps=200",
    "replay.min_steps=100",
    "env.max_frames=60",
    "batch_size=8",
]


@pytest.mark.parametrize(
    ("preset", "env_id"),
    [
        ("r2d2-pong", "minigrid:MiniGrid-DoorKey-5x5-v0"),
        ("agent57-deepsea", "rbi/DeepSea-v0"),
        ("r2d2-cartpole", "popgym:popgym-AutoencodeEasy-v0"),
        ("ddpg-mujoco", "Hopper-v5"),
    ],
)
def test_it_trains_stores_and_replays(tmp_path, preset, env_id):
    settings = load_settings(preset, [f"env.id={env_id}", *SMALL])
    run = create_run(tmp_path, settings)
    HandPlayer(run, settings).publish(2)
    with learner_on(run, settings) as learner:
        learn_until(learner, 3)
    episodes = rbi.open_run(tmp_path).episodes()

    assert verify(run).ok and len(episodes) >= 6
    assert [Simulation(run, episode).first_difference() for episode in episodes[:4]] == [None] * 4
    if "minigrid" in env_id:
        assert episodes[0].observations[0]["image"].shape == (7, 7, 3)
        assert np.ptp(next(Simulation(run, episodes[0]).film()[0])) > 100


@pytest.mark.skipif(not ctypes.util.find_library("EGL"), reason="it needs libEGL: apt-get install libegl1")
def test_mujoco_is_filmed_with_no_display(tmp_path):
    run = stored_run(tmp_path / "run", "ddpg-mujoco", *SMALL, shards=1)
    film = ["replay", run.path, "best", "--steps=:2", "--png", tmp_path / "frames"]
    processes.rbi(*film, env=processes.environment(DISPLAY=""), cwd=tmp_path)
    first, second = (np.array(Image.open(path)) for path in (tmp_path / "frames").iterdir())
    assert first.shape == (480, 480, 3) and (first != second).any()
