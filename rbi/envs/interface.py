"""What the player needs from a group of environments."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np

from rbi.errors import RunError

SOLE_ENV = np.zeros(1, np.int64)
"""`which`, for a group of one."""
NO_INFO = np.zeros((0, 0))
"""`Outcome.info`, where `env.info_keys` is empty."""


class Outcome(NamedTuple):
    """One step in each of K environments."""

    observation: np.ndarray  # [K, ...], the real final one where the episode ended.
    reward: np.ndarray  # [K] float64, raw.
    terminated: np.ndarray  # [K] bool
    truncated: np.ndarray  # [K] bool
    life_lost: np.ndarray  # [K] bool
    failed: np.ndarray  # [K] bool. The step did not happen, the rest means nothing, and a reset must follow.
    info: np.ndarray = NO_INFO  # [K, len(env.info_keys)] float64, NaN where the step has no such number.


class ResetFailedError(RunError):
    """Another try, with other seeds, may work."""


class Envs(Protocol):
    """Environments that never reset by themselves. `which` holds rising indices into the group."""

    def reset(self, which: np.ndarray, seeds: Sequence[int | None]) -> np.ndarray:
        """Start an episode in each, and return the first observations [K, ...]."""
        ...

    def step(self, which: np.ndarray, actions: np.ndarray) -> Outcome: ...

    def action_masks(self, which: np.ndarray) -> np.ndarray | None:
        """[K, mask_size] bool, for their last observations. Only `env.action_mask` makes any false."""
        return None

    def note_episode(self, env: int, number: int) -> None:
        """The run's number for the episode that has just begun, for messages."""
        ...

    def note_finished(self, which: np.ndarray) -> None:
        """Their episodes have ended well, which shows that failures are not the rule."""
        ...

    def close(self) -> None: ...
