"""Reads the headers of shards, and joins the pieces of each episode."""

import itertools
import json
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from rbi.errors import RunError
from rbi.inspect.shards import check_header
from rbi.inspect.spans import Spans, numbers_of
from rbi.store.run import Run
from rbi.store.shard import SEED_LIMIT, Piece
from rbi.store.shard_file import read_shard_meta


class Stretch(NamedTuple):
    """Consecutive stored steps of one episode. The score and what follows it are those of the last."""

    id: int
    first_shard: int
    last_shard: int
    first_step: int
    length: int
    score: float
    player: int
    weights: int
    epsilon: float
    seed: int | None
    """As a signed 64-bit number, which is all that SQLite holds."""
    ending: str | None
    parts: str
    """JSON: the shard and the rows of each piece."""
    info: str | None
    """JSON: the last value of each key, if there is any."""

    @property
    def info_values(self) -> dict[str, float]:
        return json.loads(self.info) if self.info else {}

    @property
    def next_step(self) -> int:
        return self.length + (self.ending is not None)

    @property
    def pieces(self) -> list[tuple[int, int]]:
        return json.loads(self.parts)

    def after(self, earlier: "Stretch") -> "Stretch":
        """Both as one or, if there is a gap between them, only this."""
        if earlier.next_step != self.first_step:
            return self
        parts = _encode(earlier.pieces + self.pieces)
        return self._replace(first_shard=earlier.first_shard, first_step=earlier.first_step, parts=parts)

    def from_shard(self, first: int) -> "Stretch":
        """Without the pieces in earlier shards. Some must remain."""
        parts = [(shard, rows) for shard, rows in self.pieces if shard >= first]
        first_step = self.next_step - sum(rows for _, rows in parts)
        return self._replace(first_shard=parts[0][0], first_step=first_step, parts=_encode(parts))


class Batch(NamedTuple):
    """Shards of one folder, in rising order."""

    run: Run
    folder: Path
    numbers: list[int]


class Found(NamedTuple):
    stretches: list[Stretch]
    """The last of each episode."""
    skipped: dict[int, str | None]
    """Each shard that could not be used, and why. One that has just been deleted needs no reason."""


def batches_of(run: Run, folder: Path, spans: Spans, size: int) -> Iterator[Batch]:
    numbers = numbers_of(spans)
    while some := list(itertools.islice(numbers, size)):
        yield Batch(run, folder, some)


def read_batch(batch: Batch) -> Found:
    joined: dict[int, tuple[int, list[tuple[int, Piece]]]] = {}
    skipped: dict[int, str | None] = {}
    for number in batch.numbers:
        path = batch.folder / f"{number}.npz"
        try:
            check_header(batch.run, path, meta := read_shard_meta(path))
        except (RunError, OSError) as error:
            skipped[number] = None if isinstance(error, FileNotFoundError) else str(error)
            continue
        for piece in meta.pieces:
            _, pieces = joined.get(piece.episode, (0, []))
            if pieces and (last := pieces[-1][1]).first_step + last.rows != piece.first_step:
                pieces = []
            pieces.append((number, piece))
            joined[piece.episode] = meta.player, pieces
    return Found([_stretch(*each) for each in joined.values()], skipped)


def _encode(parts: list[tuple[int, int]]) -> str:
    return "[" + ",".join([f"[{shard},{rows}]" for shard, rows in parts]) + "]"


def _stretch(player: int, pieces: list[tuple[int, Piece]]) -> Stretch:
    (first_shard, first), (last_shard, last) = pieces[0], pieces[-1]
    return Stretch(
        id=last.episode,
        first_shard=first_shard,
        last_shard=last_shard,
        first_step=first.first_step,
        length=last.first_step + last.steps,
        score=last.score,
        player=player,
        weights=last.weights_version,
        epsilon=last.epsilon,
        seed=last.seed and (last.seed + SEED_LIMIT // 2) % SEED_LIMIT - SEED_LIMIT // 2,
        ending=last.ending,
        parts=_encode([(shard, piece.rows) for shard, piece in pieces]),
        info=json.dumps(last.info, separators=(",", ":")) if last.info else None,
    )
