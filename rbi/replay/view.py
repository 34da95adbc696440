"""What the learner asks of a replay, whether one process holds it or several do."""

from collections import deque
from collections.abc import Mapping
from typing import NamedTuple, Protocol

import numpy as np

from rbi.store.shard import Shard
from rbi.store.trajectories import ShardId


class Resident(NamedTuple):
    """A shard in the replay."""

    id: ShardId
    rows: range
    last_rows: np.ndarray  # Of each piece.


class ReplayView(Protocol):
    residents: deque[Resident]

    @property
    def rows(self) -> int: ...

    @property
    def can_draw(self) -> bool: ...

    @property
    def queued(self) -> int:
        """Windows that wait for their one use. Only an on-policy agent has any."""
        ...

    def add(self, shard: Shard) -> None:
        """Take in a shard, evicting the oldest ones to make room. An `UnfitShardError` changes nothing."""
        ...

    def abandon(self, player: int) -> None:
        """Let a departed player's unfinished episodes train as if they had been truncated."""
        ...

    def evict_oldest(self) -> None: ...

    def note_weights_version(self, version: int) -> None: ...

    def metrics(self) -> dict[str, float]: ...

    def export_weights(self) -> dict[ShardId, np.ndarray]:
        """For each resident, the sampling weight of the window that starts at each row, or 0."""
        ...

    def import_weights(self, weights: Mapping[ShardId, np.ndarray]) -> None: ...
