"""Reads shards for people, and keeps the last few in memory."""

import contextlib
import functools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from rbi.config.spaces import Spaces
from rbi.errors import DamagedFileError, UsageError
from rbi.store import filmstrip
from rbi.store.shard import Shard, ShardMeta
from rbi.store.shard_file import read_shard, read_shard_fields


class ShardReader:
    def __init__(self, spaces: Spaces, kept_shards: int = 4) -> None:
        self._spaces, self._kept_shards = spaces, kept_shards
        self._shard = functools.lru_cache(kept_shards)(self._read)
        self._strip = functools.lru_cache(2)(self._decode)

    def __reduce__(self) -> tuple[Any, ...]:
        return ShardReader, (self._spaces, self._kept_shards)

    def fields(self, path: Path, episode: int, step: int, *, cached: bool = False) -> dict[str, np.ndarray]:
        """The arrays of the piece that holds this step."""
        if cached:
            meta, fields = (shard := self._shard(path)[0]).meta, shard.fields
        else:
            with _named_if_deleted(path):
                meta, fields = read_shard_fields(path)
            self._check(path, meta, fields)
        rows, _ = _locate(path, meta, episode, step)
        return {name: array[rows] for name, array in fields.items()}

    def observation(self, path: Path, episode: int, step: int) -> np.ndarray:
        shard, strip_ends = self._shard(path)
        _, row = _locate(path, shard.meta, episode, step)
        if not self._spaces.png:
            return shard.fields["observation"][row].copy()
        strip = int(np.searchsorted(strip_ends, row, side="right"))
        return self._strip(path, strip)[row - strip_ends[strip]].copy()

    def _read(self, path: Path) -> tuple[Shard, np.ndarray]:
        with _named_if_deleted(path):
            shard = read_shard(path)
        self._check(path, shard.meta, shard.fields)
        return shard, np.cumsum(shard.strip_lengths())

    def _decode(self, path: Path, strip: int) -> np.ndarray:
        try:
            return filmstrip.decode(self._shard(path)[0].strips[strip], self._spaces.observation_shape)
        except filmstrip.FilmstripError as error:
            raise DamagedFileError(path, error) from None

    def _check(self, path: Path, meta: ShardMeta, fields: dict[str, np.ndarray]) -> None:
        spaces, actions = self._spaces, fields["action"]
        shape = meta.frame_shape or fields["observation"].shape[1:]
        if shape != spaces.observation_shape or bool(meta.frame_shape) != spaces.png:
            raise DamagedFileError(path, f"its observations have the shape {shape}, which is not the run's")
        if spaces.action_kind == "discrete" and not (
            actions.dtype.kind == "i"
            and actions.ndim == 1
            and 0 <= actions.min() <= actions.max() < spaces.action_size
        ):
            raise DamagedFileError(path, "it has an action that the environment lacks")


def _locate(path: Path, meta: ShardMeta, episode: int, step: int) -> tuple[slice, int]:
    for piece, rows in meta.spans():
        if piece.episode == episode and 0 <= step - piece.first_step < piece.rows:
            return rows, rows.start + step - piece.first_step
    raise DamagedFileError(path, f"it no longer holds step {step} of episode {episode}")


@contextlib.contextmanager
def _named_if_deleted(path: Path) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        raise UsageError(f"{path} has just been deleted, perhaps by the disk budget.") from None
