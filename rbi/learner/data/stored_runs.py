"""Other runs' shards, made to look as if this run's players had written them. Those runs are only read.

Their players and episodes get negative numbers, which no live player's clash with. Their recurrent states
and values came from another network, so windows start from a zero state and with equal priorities.
"""

import contextlib
import hashlib
import logging
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import numpy as np

from rbi.agents.settings import AgentSettings
from rbi.errors import DamagedFileError
from rbi.layout import FOREIGN_WEIGHTS, Layout, UnfitShardError
from rbi.learner.data.chosen_episodes import choose_episodes
from rbi.machine.shutdown import Shutdown
from rbi.spaces.description import ACTION_MASK
from rbi.store import filmstrip
from rbi.store.retry import read_with_retries
from rbi.store.run import Run
from rbi.store.shard import STEP_FIELDS, Piece, Shard, gather_pieces
from rbi.store.shard_file import read_shard, read_shard_meta
from rbi.store.trajectories import ShardId, stored_shards

log = logging.getLogger(__name__)

Content = TypeVar("Content")


class StoredRuns:
    def __init__(self, settings: AgentSettings, shutdown: Shutdown) -> None:
        self._settings = settings
        self._shutdown = shutdown
        self._runs = [Run.open(Path(name)) for name in settings.offline.runs]
        query = settings.offline.episodes
        self._chosen = [choose_episodes(run, query) for run in self._runs] if query else []
        for run, chosen in zip(self._runs, self._chosen, strict=False):
            counts = f"{len(chosen.episodes):,} episodes with {chosen.steps:,} steps"
            log.info(
                "offline.episodes takes %s and a mean score of %.5g from %s",
                counts,
                chosen.mean_score,
                run.path,
            )
        found = [
            ShardId(self._foreign(source, shard.player), shard.number)
            for source, run in enumerate(self._runs)
            for shard in (self._chosen[source].shards if query else stored_shards(run.trajectories))
        ]
        self._last = {shard.player: shard.number for shard in found}
        # Players take turns, each through its shards in order, so any stretch of this mixes them all.
        self.order = sorted(
            found, key=lambda shard: ((shard.number + 1) / (self._last[shard.player] + 1), shard)
        )

    @property
    def choice(self) -> str:
        """Tells one choice of episodes from another. It is empty if all are taken."""
        ids = [sorted(chosen.episodes) for chosen in self._chosen]
        return hashlib.sha256(str(ids).encode()).hexdigest() if ids else ""

    def with_room(self, settings: AgentSettings) -> AgentSettings:
        """Settings for a replay that takes shards of their size too."""
        steps = max([settings.player.shard_steps, *(run.most_shard_steps for run in self._runs)])
        return settings.model_copy(
            update={"player": settings.player.model_copy(update={"shard_steps": steps})}
        )

    def newest_that_fit(self) -> int:
        """The place in `order` from which on the shards about fill the replay."""
        room = self._settings.replay.steps
        for place in reversed(range(len(self.order))):
            with contextlib.suppress(DamagedFileError, FileNotFoundError):  # Reading it will say so.
                pieces = self._read(read_shard_meta, self.order[place]).pieces
                room -= sum(piece.rows for piece in pieces if self._takes(self.order[place], piece))
            if room <= 0:
                return place
        return 0

    def is_last(self, shard: ShardId) -> bool:
        return self._last.get(shard.player) == shard.number

    def path(self, shard: ShardId) -> Path:
        run, player = self._source(shard)
        return ShardId(player, shard.number).path(run.trajectories)

    def read(self, shard_id: ShardId, layout: Layout) -> Shard:
        path = self.path(shard_id)
        source = self._source_number(shard_id)
        shard = self._read(read_shard, shard_id)
        if self._chosen:
            if not any(self._takes(shard_id, piece) for piece in shard.meta.pieces):
                raise UnfitShardError("it has been replaced by one that holds none of the chosen episodes")
            shard = gather_pieces([shard], lambda piece: self._takes(shard_id, piece))
        taken = {"action", "observation", *STEP_FIELDS, *self._settings.trained_fields}
        taken |= {ACTION_MASK} if layout.masked else set()
        fields = {}
        for name, (shape, dtype) in layout.stored.items():
            if name in taken and name not in shard.fields:
                raise UnfitShardError(f"it has no field '{name}'")
            fields[name] = (
                shard.fields[name].astype(dtype)
                if name in taken
                else np.zeros((shard.meta.rows, *shape), dtype)
            )
        fields["weights_version"][:] = FOREIGN_WEIGHTS
        pieces = [  # With `env` set so, episodes take turns among a learner's ranks.
            piece.model_copy(update={"episode": self._foreign(source, piece.episode), "env": piece.episode})
            for piece in shard.meta.pieces
        ]
        meta = shard.meta.model_copy(update={**shard_id._asdict(), "pieces": pieces, "fields": list(fields)})
        try:
            strips = _shortened(shard, layout.strip_frames)
        except filmstrip.FilmstripError as error:
            raise DamagedFileError(path, error) from None
        return Shard(
            meta, fields, strips, np.zeros(0, np.int32), np.zeros((0, layout.memory_size), np.float16)
        )

    def _takes(self, shard: ShardId, piece: Piece) -> bool:
        return not self._chosen or piece.episode in self._chosen[self._source_number(shard)].episodes

    def _read(self, read: Callable[[Path], Content], shard: ShardId) -> Content:
        return read_with_retries(read, self.path(shard), self._shutdown, self._source(shard)[0].manifest_file)

    def _foreign(self, source: int, number: int) -> int:
        return -1 - (number * len(self._runs) + source)

    def _source_number(self, shard: ShardId) -> int:
        return (-1 - shard.player) % len(self._runs)

    def _source(self, shard: ShardId) -> tuple[Run, int]:
        player, source = divmod(-1 - shard.player, len(self._runs))
        return self._runs[source], player


def _shortened(shard: Shard, most_frames: int) -> list[bytes]:
    strips = []
    for strip, length in zip(shard.strips, shard.strip_lengths(), strict=True):
        if length <= most_frames:
            strips.append(strip)
        else:
            frames = filmstrip.decode(strip, shard.meta.frame_shape or ())
            strips += [
                filmstrip.encode(frames[start : start + most_frames])
                for start in range(0, length, most_frames)
            ]
    return strips
