"""Draws positions in proportion to their values."""

import math

import numpy as np

_FAN_OUT = 32  # Wide, because numpy pays per level and hardly per child.


class SumTree:
    def __init__(self, size: int) -> None:
        self._levels = []  # Each [nodes, children]. The leaves come first.
        while True:
            size = math.ceil(size / _FAN_OUT)
            self._levels.append(np.zeros((size, _FAN_OUT)))
            if size == 1:
                break

    @property
    def total(self) -> float:
        return float(self._levels[-1].sum())

    def get(self, positions: np.ndarray) -> np.ndarray:
        return self._levels[0].reshape(-1)[positions]

    def set(self, positions: np.ndarray, values: np.ndarray | float) -> None:
        self._levels[0].reshape(-1)[positions] = values
        # Sums are redone, not adjusted, so that rounding errors never build up.
        for children, parents in zip(self._levels, self._levels[1:], strict=False):
            positions = positions // _FAN_OUT
            if len(positions) > 4 * _FAN_OUT:
                positions = np.unique(positions)
            parents.reshape(-1)[positions] = children[positions].sum(1)

    def sample(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Draw with replacement. A position of value 0 is never drawn."""
        if self.total <= 0:
            raise ValueError("cannot sample from an empty tree")
        nodes = np.zeros(count, np.int64)
        # A fresh draw at each level picks the same distribution as one draw handed down, with no rounding.
        for level, draws in zip(
            reversed(self._levels), rng.random((len(self._levels), count, 1)), strict=True
        ):
            cumulative = level[nodes].cumsum(1)
            nodes = nodes * _FAN_OUT + (cumulative > draws * cumulative[:, -1:]).argmax(1)
        return nodes
