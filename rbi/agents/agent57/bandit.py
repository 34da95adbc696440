"""Garivier and Moulines, "On Upper-Confidence Bound Policies for Non-Stationary Bandit Problems"."""

from collections import deque
from collections.abc import Sequence

import numpy as np


class Bandit:
    def __init__(self, arms: int, window: int, epsilon: float, bonus: float) -> None:
        self.chosen = 0
        self._arms, self._epsilon, self._bonus = arms, epsilon, bonus
        self._played: deque[int] = deque(maxlen=window)
        self._scores: deque[float] = deque(maxlen=window)

    def choose(self, rng: np.random.Generator, in_play: Sequence[int] = ()) -> int:
        """Arms `in_play` have no score yet, but count as played, so that games in a group differ."""
        self.chosen += 1
        if self.chosen <= self._arms:
            return self.chosen - 1
        if rng.random() < self._epsilon:
            return int(rng.integers(self._arms))
        counts, means = self._means()
        counts = counts + np.bincount(np.array(in_play, int), minlength=self._arms)
        return int(np.where(counts > 0, means + self._bonus / np.sqrt(counts.clip(min=1)), np.inf).argmax())

    def note(self, arm: int, score: float) -> None:
        self._played.append(arm)
        self._scores.append(score)

    def best(self) -> int:
        return int(self._means()[1].argmax())

    def _means(self) -> tuple[np.ndarray, np.ndarray]:
        """Return each arm's count and mean score."""
        played = np.array(self._played, int)
        counts, totals = (np.bincount(played, weights, self._arms) for weights in (None, self._scores))
        return counts, np.where(counts > 0, totals / counts.clip(min=1), -np.inf)
