"""A shard in memory: pieces of episodes, one row per observation."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np
from pydantic import BaseModel, Field, FiniteFloat, NonNegativeInt, PositiveInt

from rbi.store import filmstrip

Ending = Literal["terminated", "truncated", "abandoned"]

Number = Annotated[int, Field(ge=0, lt=2**63)]
SEED_LIMIT = 2**64
"""Players draw smaller ones, but Minari's have 64 bits."""
Seed = Annotated[int, Field(ge=0, lt=SEED_LIMIT)]

STEP_FIELDS = {
    "reward": "float32",
    "terminated": "bool",
    "truncated": "bool",
    "life_lost": "bool",
    "weights_version": "int32",
}
"""What every shard records beside `action` and the observations."""

INFO_PREFIX = "info/"
"""With one of `env.info_keys`, it names a field, a metric or a column."""


class Piece(BaseModel):
    """Consecutive rows of one episode. With an ending, the last row is the final observation."""

    episode: Number
    env: Number
    seed: Seed | None
    first_shard: NonNegativeInt
    first_step: int = Field(ge=0, lt=2**31)
    rows: PositiveInt
    ending: Ending | None
    score: float
    """The sum of the episode's raw rewards, up to the end of this piece."""
    epsilon: float
    weights_version: Number
    info: dict[str, FiniteFloat] = Field(default_factory=dict)
    """The last value of each of `env.info_keys` that the episode has had, up to the end of this piece."""

    @property
    def steps(self) -> int:
        return self.rows - (self.ending is not None)

    @property
    def finished(self) -> bool:
        """Whether a whole game ends here, whose score counts."""
        return self.ending in ("terminated", "truncated")


class ShardMeta(BaseModel):
    player: Number
    number: NonNegativeInt
    trajectory: NonNegativeInt
    run: str | None = None
    """The id of the run that it was written for."""
    frame_shape: Annotated[tuple[PositiveInt, ...], Field(min_length=3, max_length=3)] | None
    fields: list[str]
    pieces: list[Piece] = Field(min_length=1)

    @property
    def rows(self) -> int:
        return sum(piece.rows for piece in self.pieces)

    @property
    def steps(self) -> int:
        return sum(piece.steps for piece in self.pieces)

    def acted(self) -> np.ndarray:
        """For each row, whether it is a step, and not a final observation."""
        return np.concatenate([np.arange(piece.rows) < piece.steps for piece in self.pieces])

    def spans(self) -> Iterator[tuple[Piece, slice]]:
        """Yield each piece with its rows."""
        start = 0
        for piece in self.pieces:
            yield piece, slice(start, start + piece.rows)
            start += piece.rows


@dataclass
class Shard:
    meta: ShardMeta
    fields: dict[str, np.ndarray]  # Each [rows, ...].
    strips: list[bytes]  # In row order. None crosses a piece.
    memory_rows: np.ndarray  # [K], the rows whose recurrent state is stored.
    memory: np.ndarray  # [K, memory_size] float16, the state before reading that row.

    def strip_lengths(self) -> list[int]:
        shape = self.meta.frame_shape
        return [filmstrip.frame_count(strip, shape) for strip in self.strips] if shape else []

    def observations(self) -> np.ndarray:
        if (shape := self.meta.frame_shape) is None:
            return self.fields["observation"]
        return np.concatenate([filmstrip.decode(strip, shape) for strip in self.strips])


def info_columns(values: Mapping[str, float]) -> dict[str, float]:
    return {INFO_PREFIX + key: value for key, value in values.items()}


def info_by_key(episodes: Iterable[Mapping[str, float]]) -> dict[str, list[float]]:
    """For each key, the values of those episodes that have it."""
    values = defaultdict(list)
    for info in episodes:
        for key, value in info.items():
            values[key].append(value)
    return dict(values)


def gather_pieces(shards: Sequence[Shard], wanted: Callable[[Piece], bool]) -> Shard:
    """Make one shard of some pieces of these. There must be at least one."""
    found = [(shard, *span) for shard in shards for span in shard.meta.spans() if wanted(span[0])]
    ends_of_strips = {id(shard): np.cumsum(shard.strip_lengths()) for shard in shards}
    strips = []
    memory_rows = []
    memory = []
    offset = 0
    for shard, piece, rows in found:
        first, last = np.searchsorted(ends_of_strips[id(shard)], [rows.start, rows.stop], side="right")
        strips += shard.strips[first:last]
        inside = (shard.memory_rows >= rows.start) & (shard.memory_rows < rows.stop)
        memory_rows.append(shard.memory_rows[inside] - rows.start + offset)
        memory.append(shard.memory[inside])
        offset += piece.rows
    meta = shards[0].meta.model_copy(update={"pieces": [piece for _, piece, _ in found]})
    fields = {
        name: np.concatenate([shard.fields[name][rows] for shard, _, rows in found]) for name in meta.fields
    }
    return Shard(meta, fields, strips, np.concatenate(memory_rows), np.concatenate(memory))
