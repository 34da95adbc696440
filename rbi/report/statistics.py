"""Agarwal et al., "Deep Reinforcement Learning at the Edge of the Statistical Precipice"."""

import csv
import functools
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import stats

from rbi.config.bundled import DATA

_RESAMPLES = 2000
_ATARI_ID = re.compile(r"ALE/(\w+)-v5")


class Estimate(NamedTuple):
    iqm: float
    low: float | None  # Of a 95% interval. One run a task gives none.
    high: float | None


def interquartile_mean(values: np.ndarray, axis: int = -1) -> np.ndarray:
    return stats.trim_mean(values, 0.25, axis)


def estimate(by_task: Sequence[Sequence[float]]) -> Estimate:
    """The IQM of all scores, with a percentile bootstrap that redraws the seeds within each task."""
    iqm = float(interquartile_mean(np.concatenate(by_task)))
    if all(len(scores) == 1 for scores in by_task):
        return Estimate(iqm, None, None)
    rng = np.random.default_rng(0)
    # SciPy's bootstrap would refuse a task with one run.
    redrawn = np.concatenate(
        [rng.choice(np.sort(scores), (_RESAMPLES, len(scores))) for scores in by_task], 1
    )
    return Estimate(iqm, *np.percentile(interquartile_mean(redrawn), [2.5, 97.5]).tolist())


def human_normalised(env_id: str, score: float) -> float | None:
    """0 is random play, and 1 a human tester. None outside the 57 Atari games that have such scores."""
    match = _ATARI_ID.fullmatch(env_id)
    if not match or (reference := _references().get(match[1].lower())) is None:
        return None
    random, human = reference
    return (score - random) / (human - random)


@functools.cache
def _references() -> dict[str, tuple[float, float]]:
    with (DATA / "atari_scores.csv").open() as file:
        return {
            row["game"].replace("_", ""): (float(row["random"]), float(row["human"]))
            for row in csv.DictReader(file)
        }
