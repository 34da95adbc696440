"""Finds new shards by probing each player's next number, so the cost does not grow with the run."""

import logging
import os
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Literal

from rbi.errors import DamagedFileError
from rbi.store import files
from rbi.store.heartbeat import read_heartbeat
from rbi.store.pulse import BEATS_PER_TIMEOUT
from rbi.store.run import Run
from rbi.store.trajectories import ShardId, deleted_below

log = logging.getLogger(__name__)


@dataclass
class _Watch:
    next_shard: int
    heard_at: float  # By our own clock: the clocks of two hosts are never compared.
    checked_at: float = float("-inf")
    beat: int = -1
    promised_shards: int = 0
    state: Literal["live", "lost", "ended"] = "live"
    drained: bool = False  # Not live, and all its shards have been found.


class Discovery:
    def __init__(self, run: Run, lost_seconds: float, cursors: Mapping[int, int]) -> None:
        """Start after the shards that `cursors` says were read: player -> next shard number."""
        self._run = run
        self._lost_seconds = lost_seconds
        self._watches: dict[int, _Watch] = {}
        self._departed: list[int] = []
        deleted = deleted_below(run)
        for player in cursors.keys() | deleted.keys():
            self._watches[player] = _Watch(
                max(cursors.get(player, 0), deleted.get(player, 0)), time.monotonic()
            )

    @property
    def cursors(self) -> dict[int, int]:
        return {player: watch.next_shard for player, watch in self._watches.items()}

    @property
    def drained_players(self) -> list[int]:
        return [player for player, watch in self._watches.items() if watch.drained]

    def players(self, state: str) -> list[int]:
        return [player for player, watch in self._watches.items() if watch.state == state]

    def take_departed(self) -> list[int]:
        """The players that ended or were lost since the last call. All their shards have been yielded."""
        departed, self._departed = self._departed, []
        return departed

    def poll(self) -> Iterator[tuple[ShardId, bytes]]:
        """Yield each new shard once, taking the players in turn. The caller may break off."""
        now = time.monotonic()
        for player in files.numbers_in(self._run.trajectories):
            self._watches.setdefault(player, _Watch(next_shard=0, heard_at=now))
        for player, watch in self._watches.items():
            self._check_heartbeat(player, watch, now)
        waiting = [player for player, watch in self._watches.items() if not watch.drained]
        while waiting:
            player = waiting.pop(0)
            watch = self._watches[player]
            shard = ShardId(player, watch.next_shard)
            path = shard.path(self._run.trajectories)
            try:
                data = files.read_published(path)
            except DamagedFileError as error:
                # An unreadable folder fails for every name, and must not make us skip shards still to come.
                if os.path.lexists(path):
                    log.warning("%s; it is skipped", error)
                    watch.next_shard += 1
                    waiting.append(player)
                continue
            if data is None and watch.next_shard >= watch.promised_shards:
                if watch.state != "live":
                    watch.drained = True
                    self._departed.append(player)
                continue
            watch.next_shard += 1
            waiting.append(player)
            if data is None:
                log.warning("%s is missing, and is skipped", path)
            else:
                yield shard, data

    def _check_heartbeat(self, player: int, watch: _Watch, now: float) -> None:
        interval = self._lost_seconds / (2 if watch.state == "lost" else BEATS_PER_TIMEOUT)
        if watch.state == "ended" or now - watch.checked_at < interval:
            return
        watch.checked_at = now
        heartbeat = read_heartbeat(self._run, player)
        if heartbeat and heartbeat.beat != watch.beat:
            watch.beat, watch.heard_at, watch.promised_shards = heartbeat.beat, now, heartbeat.shards
            watch.state, watch.drained = "ended" if heartbeat.state == "ended" else "live", False
        dead = heartbeat is not None and heartbeat.process.known_dead()
        if watch.state == "live" and (dead or now - watch.heard_at > self._lost_seconds):
            watch.state = "lost"
        elif watch.state == "lost" and not dead:
            watch.drained = False  # It may be able to write shards but no heartbeat.
