"""What a learner with no checkpoint must know of the shards that the disk budget has deleted."""

import contextlib
from collections.abc import Iterable, Iterator
from pathlib import Path

from rbi.errors import DamagedFileError
from rbi.learner.ledger import BestEpisode, Ledger
from rbi.store import files
from rbi.store.progress import Progress
from rbi.store.run import Run
from rbi.store.shard import ShardMeta
from rbi.store.shard_file import read_shard_meta
from rbi.store.trajectories import deleted_below, stored_shards


def first_ledger(run: Run, inherited: Progress) -> Ledger:
    """The ledger as it stood before the oldest shard that is still stored."""
    if not (deleted := deleted_below(run)):
        return Ledger()
    env_steps, episodes = inherited.env_steps, inherited.episodes
    for meta in _metas(
        shard.path(run.trajectories)
        for shard in stored_shards(run.trajectories)
        if deleted.get(shard.player, 0) <= shard.number < inherited.cursors.get(shard.player, 0)
    ):
        env_steps -= meta.steps
        episodes -= sum(piece.finished for piece in meta.pieces)
    best = [
        BestEpisode(piece.score, piece.episode, meta.player, piece.first_shard, piece.first_shard)
        for meta in _metas(run.kept / f"{number}.npz" for number in files.numbers_in(run.kept, ".npz"))
        for piece in meta.pieces[-1:]
    ]
    return Ledger(env_steps=max(0, env_steps), episodes=max(0, episodes), best=best)


def _metas(paths: Iterable[Path]) -> Iterator[ShardMeta]:
    for path in paths:
        with contextlib.suppress(DamagedFileError, FileNotFoundError):
            yield read_shard_meta(path)
