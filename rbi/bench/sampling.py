"""A batch of 64 x 120 Atari frames: the real loader against one PNG file per frame."""

from pathlib import Path

import cv2
import numpy as np
import torch

from rbi.agents.interface import build_agent
from rbi.bench.measuring import Result, alternate
from rbi.bench.recordings import MS_PACMAN, record
from rbi.envs.make import probe_spaces
from rbi.machine.resources import available_memory
from rbi.replay.loader import Loader
from rbi.replay.replay import Replay

_TARGET = 25
_BATCHES_PER_ROUND = 10


def measure_sampling(folder: Path, quick: bool) -> list[Result]:
    recording = record("r2d2-atari", MS_PACMAN, 2500 if quick else 20_000)
    settings = recording.settings
    replay = Replay(build_agent(settings, probe_spaces(settings.env)), available_memory())
    # Large, so that the windows of one batch hardly ever share a filmstrip.
    shards = recording.repeated()
    while replay.rows < (20_000 if quick else 1_000_000):
        replay.add(next(shards))
    rng = np.random.default_rng(0)
    loader = Loader(replay, settings.batch_size, 0, rng, torch.device("cpu"), on_damage=print)

    frames = np.concatenate([shard.observations() for shard in recording.shards])[..., 0]
    paths = [str(folder / f"{number}.png") for number in range(len(frames))]
    for path, frame in zip(paths, frames, strict=True):
        cv2.imwrite(path, frame)
    window = replay.storage.layout.window
    batch = np.empty((settings.batch_size, window.burn_in + window.length, *frames.shape[1:]), np.uint8)

    def from_filmstrips() -> int:
        return sum(loader.next(importance_exponent=0.6) is not None for _ in range(_BATCHES_PER_ROUND))

    def from_files() -> int:
        for sequence in batch:
            start = rng.integers(len(paths) - len(sequence))
            for step, path in enumerate(paths[start : start + len(sequence)]):
                sequence[step] = cv2.imread(path, cv2.IMREAD_GRAYSCALE)
        return 1

    ours, theirs = alternate(from_filmstrips, from_files, rounds=1 if quick else 12)
    what = f"sampling {batch.shape[0]} x {batch.shape[1]} frames"
    ratio = ours / theirs
    return [
        Result(
            what,
            "ms",
            1e3 / ours,
            1e3 / theirs,
            "a PNG per frame",
            ratio,
            f"ratio >= {_TARGET}",
            ratio >= _TARGET,
        )
    ]
