"""Puts other runs' data into the replay, and cycles through it if it does not fit."""

import logging

from pydantic import BaseModel

from rbi.errors import DamagedFileError, RunError
from rbi.layout import Layout, UnfitShardError
from rbi.learner.data.ingestion import Ingestion
from rbi.learner.data.stored_runs import StoredRuns
from rbi.machine.shutdown import Shutdown
from rbi.store.trajectories import ShardId

log = logging.getLogger(__name__)


class OfflineState(BaseModel):
    runs: tuple[str, ...] = ()
    choice: str = ""
    """`StoredRuns.choice`. Under another, the same shards have other rows."""
    place: int = 0
    """Of the next shard, in `StoredRuns.order`."""
    first_steps: int = 0
    """How many filled the replay at first."""
    steps_due: float = 0


class OfflineSource:
    def __init__(self, data: StoredRuns, ingestion: Ingestion, layout: Layout, state: OfflineState) -> None:
        self.state = state
        self._data = data
        self._ingestion = ingestion
        self._layout = layout
        self._unusable: set[ShardId] = set()

    def fill(self, shutdown: Shutdown) -> None:
        """Load the newest shards that fit."""
        order = self._data.order
        for shard in order[self._data.newest_that_fit() :]:
            if not shutdown.requested:
                self.state.first_steps += self.add(shard, self._ingestion.counts.total_bytes, first=True)
        if order and not shutdown.requested:
            if not self.state.first_steps:
                raise RunError("No shard of offline.runs can be used.")
            log.info("the replay starts with %s stored steps", f"{self.state.first_steps:,}")

    def cycle(self) -> None:
        """Load the next shards, as fast as updates have made their steps due."""
        state = self.state
        order = self._data.order
        for _ in order:
            shard = order[state.place % len(order)]
            if shard in self._ingestion.places:  # Everything fits.
                state.steps_due = 0
            if state.steps_due <= 0:
                return
            state.steps_due -= self.add(shard, self._ingestion.counts.total_bytes)
            state.place += 1

    def add(self, shard_id: ShardId, place: int, first: bool = False) -> int:
        """Returns its steps."""
        if shard_id in self._unusable:
            return 0
        try:
            shard = self._data.read(shard_id, self._layout)
            self._ingestion.admit(shard, place)
        except (DamagedFileError, UnfitShardError, FileNotFoundError) as error:
            log.warning("%s is skipped: %s", self._data.path(shard_id), getattr(error, "cause", error))
            self._unusable.add(shard_id)
            return 0
        if first:
            self._ingestion.on_first_reading(shard)
        if self._data.is_last(shard_id):
            self._ingestion.abandon(shard_id.player)
        return shard.meta.steps
