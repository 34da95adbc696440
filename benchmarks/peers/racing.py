"""What the peers of benchmarks/race.py share: their arguments, their evaluation and their report."""

import argparse
import json
from collections.abc import Callable
from pathlib import Path

import gymnasium
import numpy as np

EVALUATIONS = 10
MOST_STEPS = 27_000


def read_arguments(description: str | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description)
    for name, kind in (("minutes", float), ("score", float), ("seed", int), ("games", int), ("out", Path)):
        parser.add_argument(f"--{name}", type=kind, required=True)
    parser.add_argument("--algorithm")
    return parser.parse_args()


def mean_score(envs: list[gymnasium.Env], act: Callable[[np.ndarray], np.ndarray]) -> float:
    """One game in each. A Pong reward is already within [-1, 1], and Pong has no lives."""
    playing, total = {env: env.reset()[0] for env in envs}, 0.0
    for _ in range(MOST_STEPS):
        for env, action in zip(list(playing), act(np.stack(list(playing.values()))), strict=True):
            playing[env], reward, terminated, truncated, _ = env.step(int(action))
            total += float(reward)
            if terminated or truncated:
                del playing[env]
        if not playing:
            break
    return total / len(envs)


def report(out: Path, minutes: float, steps: int, mean: float) -> None:
    with out.open("a") as file:
        print(json.dumps([round(minutes, 2), steps, round(mean, 2)]), file=file)
