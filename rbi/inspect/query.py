"""Which episodes are wanted, and in what order."""

import math
import numbers
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any

import numpy as np

from rbi.errors import UsageError, unknown
from rbi.inspect.folders import KINDS
from rbi.inspect.table import ENDINGS
from rbi.store.shard import INFO_PREFIX

SORT_KEYS = ("id", "score", "length", "player", "weights", "epsilon", "ending")

Bounds = tuple[float | None, float | None]


@dataclass(frozen=True)
class Query:
    kind: str = "training"
    unfinished: bool = False
    """Also those in progress or abandoned."""
    min_score: float | None = None
    max_score: float | None = None
    min_length: int | None = None
    max_length: int | None = None
    min_weights: int | None = None
    max_weights: int | None = None
    players: Sequence[int] = ()
    sort: str = "id"
    """One of SORT_KEYS, or `info/KEY`."""
    descending: bool = False
    limit: int | None = None
    info: Mapping[str, Bounds | float] | None = field(default_factory=dict)
    """For each key, (least, most) or the one value. An episode that lacks the key is left out."""
    ending: str | Sequence[str] | None = None
    """One ending or several. Asking for `playing` or `abandoned` implies `unfinished`."""
    best: float | None = None
    """Of those that pass the filters, only this share: the ones with the highest scores."""

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> "Query":
        return cls(**cls.arguments(given))

    @classmethod
    def arguments(cls, given: Mapping[str, Any]) -> dict[str, Any]:
        keys = [each.name for each in fields(cls)]
        for key in given.keys() - set(keys):
            raise unknown("key", key, keys)
        players = given.get("players")
        return {**given, "players": () if players is None else np.atleast_1d(players).tolist()}

    def __post_init__(self) -> None:
        if self.limit is not None and self.limit < 0:
            raise UsageError(f"limit must be 0 or more, not {self.limit}.")
        if self.best is not None and not (_is_number(self.best) and 0 < self.best <= 1):
            raise UsageError(f"best is a share above 0 and up to 1, such as 0.1, and not {self.best!r}.")
        if self.kind not in (*KINDS, "all"):
            raise unknown("kind", self.kind, (*KINDS, "all"))
        if self.sort not in SORT_KEYS and not self.sort.startswith(INFO_PREFIX):
            raise unknown("sort key", self.sort, (*SORT_KEYS, f"{INFO_PREFIX}KEY"))
        for ending in self.endings:
            if ending not in ENDINGS:
                raise unknown("ending", ending, ENDINGS)
        if not isinstance(self.info, Mapping | None):
            raise UsageError(f"info takes a dictionary, as in {{'success': (1, None)}}, not {self.info!r}.")

    def kept_of(self, passing: int) -> int:
        """How many `best` leaves, rounded up. A tenth of 30 is 3, though floats make it a little more."""
        return passing if self.best is None else math.ceil(round(self.best * passing, 9))

    @property
    def kinds(self) -> Sequence[str]:
        return KINDS if self.kind == "all" else [self.kind]

    @property
    def endings(self) -> Sequence[str]:
        return [self.ending] if self.ending and isinstance(self.ending, str) else self.ending or ()

    @property
    def ranges(self) -> dict[str, tuple[float, float]]:
        """By the names that `sort` takes."""
        given: dict[str, Bounds] = {
            "score": (self.min_score, self.max_score),
            "length": (self.min_length, self.max_length),
            "weights": (self.min_weights, self.max_weights),
        }
        given = {name: pair for name, pair in given.items() if any(each is not None for each in pair)}
        given |= {f"{INFO_PREFIX}{key}": _pair(key, wanted) for key, wanted in (self.info or {}).items()}
        return {
            name: (_bound(least, -math.inf), _bound(most, math.inf)) for name, (least, most) in given.items()
        }


def _pair(key: str, wanted: Any) -> Bounds:
    if _is_number(wanted):
        return wanted, wanted
    if (
        isinstance(wanted, tuple | list)
        and len(wanted) == 2
        and all(x is None or _is_number(x) for x in wanted)
    ):
        return wanted[0], wanted[1]
    raise UsageError(
        f"info[{key!r}] takes a number or (least, most), with None for no bound, not {wanted!r}."
    )


def _is_number(value: object) -> bool:
    return isinstance(value, numbers.Real | np.bool_)


def _bound(given: float | None, otherwise: float) -> float:
    """As a float, since SQLite takes neither numpy's numbers nor huge integers."""
    if isinstance(given, int) and abs(given) > sys.float_info.max:
        return math.inf if given > 0 else -math.inf
    return otherwise if given is None else float(given)
