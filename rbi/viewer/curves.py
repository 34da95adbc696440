"""The learner's metrics as curves, reading only the lines that are new."""

import math
from array import array
from collections import defaultdict
from pathlib import Path

import numpy as np

from rbi.store.metrics import read_metrics
from rbi.store.run import Run

_MOST_POINTS = 400
_AXES = ("env_steps", "updates", "seconds")


class Curves:
    def __init__(self, run: Run) -> None:
        self._run = run
        self._offsets: dict[Path, int] = {}
        self._points: dict[str, array[float]] = defaultdict(lambda: array("d"))

    def read(self) -> dict[str, dict[str, list[float]]]:
        """For each metric, its values and where they stand on each axis."""
        for line in read_metrics(self._run, "learner", self._offsets):
            place = [line.get(axis, math.nan) for axis in _AXES]
            for name, value in line.items():
                if name not in _AXES and (name.startswith("eval/") or "/" not in name):
                    points = self._points[name]
                    while points and points[-3] > place[1]:  # A restart took those updates back.
                        del points[-4:]
                    points.extend([*place, value])
        return {name: _thinned(np.array(points).reshape(-1, 4)) for name, points in self._points.items()}


def _thinned(points: np.ndarray) -> dict[str, list[float]]:
    starts = np.arange(0, len(points), math.ceil(len(points) / _MOST_POINTS))
    means = np.add.reduceat(points, starts) / np.diff(starts, append=len(points))[:, None]
    return dict(zip((*_AXES, "value"), means.T.tolist(), strict=True))
