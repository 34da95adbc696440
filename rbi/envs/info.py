"""Picks the numbers that `env.info_keys` names out of each step's `info`."""

import itertools
import logging
import math
import numbers
import reprlib
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from rbi.config.settings import EnvSettings
from rbi.errors import suggestion

log = logging.getLogger(__name__)

_LARGEST = float(np.finfo(np.float32).max)
_MOST_NAMES = 100
_DEEPEST = 8


class InfoReader:
    """For a group of environments. A missing value is NaN, and each key gets at most one warning."""

    def __init__(self, settings: EnvSettings, count: int) -> None:
        self._id = settings.id
        self._keys = settings.info_keys
        self._values = np.full((count, len(self._keys)), np.nan)
        self._in_episode = np.zeros(self._values.shape, bool)
        self._unseen = set(self._keys)
        self._names: set[str] = set()
        self._warned: set[str] = set()

    def begin(self, which: np.ndarray) -> None:
        self._in_episode[which] = False

    def read(self, env: int, info: Mapping[Any, Any]) -> None:
        """Of the `info`s of a repeated action, the last that has a key counts."""
        for column, key in enumerate(self._keys):
            if (value := look_up(info, key)) is None:
                continue
            self._unseen.discard(key)
            if abs(number := _as_number(value)) <= _LARGEST:
                self._values[env, column] = number
            elif key not in self._warned:
                self._warn(
                    key, f"gave {reprlib.repr(value)} for {key!r}. What is not one finite number is left out."
                )
        if self._unseen - self._warned and len(self._names) < _MOST_NAMES:
            self._names.update(itertools.islice(names_in(info), _MOST_NAMES))

    def take(self, which: np.ndarray) -> np.ndarray:
        """What has been read since the last call, [K, keys]."""
        values = self._values[which]
        self._values[which] = np.nan
        self._in_episode[which] |= ~np.isnan(values)
        return values

    def note_finished(self, which: np.ndarray) -> None:
        for key, in_all in zip(self._keys, self._in_episode[which].all(0), strict=True):
            if in_all or key in self._warned:
                continue
            text = f"ended an episode with no {key!r} in any `info`. Means leave such episodes out."
            if key in self._unseen:
                there_are = ", ".join(map(repr, sorted(self._names))) or "none"
                text += f"{suggestion(key, self._names)} Its keys so far: {there_are}."
            self._warn(key, text)

    def _warn(self, key: str, text: str) -> None:
        self._warned.add(key)
        log.warning("env.info_keys: %s %s", self._id, text)


def look_up(info: Mapping[Any, Any], key: str) -> Any:
    """A dot may be part of a name, as in `TimeLimit.truncated`, or lead into a dictionary: `episode.r`."""
    if key in info:
        return info[key]
    dot = -1
    while (dot := key.find(".", dot + 1)) >= 0:
        inner = info.get(key[:dot])
        if isinstance(inner, Mapping) and (value := look_up(inner, key[dot + 1 :])) is not None:
            return value
    return None


def _as_number(value: Any) -> float:
    try:
        if isinstance(value, numbers.Real) and not isinstance(value, np.float32):
            return float(value)
        array = np.asarray(value)
        number = float(array.item()) if array.dtype.kind in "biuf" else math.nan
        if array.dtype == np.float32 and not number.is_integer():
            return float(str(np.float32(number)))  # As 0.30000001, it would pass no filter for 0.3.
        return number
    except Exception:  # It is the environment's own object, whose conversion may raise anything.
        return math.nan


def names_in(info: Mapping[Any, Any], depth: int = 0) -> Iterator[str]:
    for name, value in info.items():
        if isinstance(value, Mapping) and depth < _DEEPEST:
            yield from (f"{name}.{inner}" for inner in names_in(value, depth + 1))
        elif isinstance(name, str):
            yield name
