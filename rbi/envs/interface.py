"""What the player needs from a group of environments."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np


class Outcome(NamedTuple):
    """One step in each of K environments."""

    observation: np.ndarray  # [K, ...], the real final one where the episode ended.
    reward: np.ndarray  # [K] float64, raw.
    terminated: np.ndarray  # [K] bool
    truncated: np.ndarray  # [K] bool
    life_lost: np.ndarray  # [K] bool


class Envs(Protocol):
    """Environments that never reset by themselves. `which` holds rising indices into the group."""

    def reset(self, which: np.ndarray, seeds: Sequence[int | None]) -> np.ndarray:
        """Start an episode in each, and return the first observations [K, ...]."""
        ...

    def step(self, which: np.ndarray, actions: np.ndarray) -> Outcome: ...

    def close(self) -> None: ...
