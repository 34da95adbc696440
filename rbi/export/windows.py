"""Stored episodes as a torch Dataset."""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch.utils.data import Dataset

from rbi.errors import UsageError
from rbi.inspect.episode import Episode
from rbi.spaces.description import ACTION_MASK
from rbi.store.shard import INFO_PREFIX


class Windows(Dataset[dict[str, Any]]):
    """Each item has `observation` [length + 1, ...], every stored field [length, ...], `episode` and `step`.

    A window never crosses an episode. At its end, `valid` [length] turns false, fields are 0, and the last
    observation repeats. For a Dict or Tuple space, `observation` is a dictionary of its parts. A field
    `info/KEY` is NaN wherever it has no value, also in an episode that was played without that key.
    An `action_mask` goes with the observations, so it has length + 1 rows too.

    With `env_terms`, `action` and `observation` are as in `Episode.env_actions` and `env_observations`.
    """

    def __init__(
        self,
        episodes: Sequence[Episode],
        length: int,
        period: int,
        env_terms: bool = False,
        masked: bool = False,
    ) -> None:
        if length < 1 or period < 1:
            raise UsageError(f"A window's length and period must be at least 1, not {length} and {period}.")
        self._episodes = episodes
        self._length = length
        self._period = period
        self._env_terms = env_terms
        each_kind = {episode.kind: episode for episode in episodes}.values()  # A demo has more fields.
        names = [set(episode.window(0, 1)) for episode in each_kind]
        self._shared = set.intersection(*names) if names else set()
        self._info = {name for each in names for name in each if name.startswith(INFO_PREFIX)}
        self._info |= {INFO_PREFIX + key for episode in episodes for key in episode.info}
        self._masked = masked
        self._ends = np.cumsum(
            [-(-_followed_steps(episode) // period) for episode in episodes], dtype=np.int64
        )

    def __len__(self) -> int:
        return int(self._ends[-1]) if len(self._ends) else 0

    def __getitem__(self, index: int) -> dict[str, Any]:
        index = range(len(self))[operator.index(index)]
        which = int(np.searchsorted(self._ends, index, side="right"))
        episode = self._episodes[which]
        start = (index - int(self._ends[which - 1] if which else 0)) * self._period
        steps = min(self._length, _followed_steps(episode) - start)
        fields = episode.window(start, start + steps)
        if self._env_terms:
            fields["action"] = episode.spaces.env_actions(fields["action"], shaped=True)
        item = {
            name: np.concatenate([values, np.zeros((self._length - steps, *values.shape[1:]), values.dtype)])
            for name, values in fields.items()
            if name in self._shared
        }
        for name in sorted(self._info):
            item[name] = np.full(self._length, np.nan, np.float32)
            item[name][:steps] = fields.get(name, np.nan)
        if item["action"].dtype.kind == "i":
            item["action"] = item["action"].astype(np.int64)  # What gather and cross_entropy take.
        rows = start + np.arange(self._length + 1).clip(max=steps)
        if self._masked:
            item[ACTION_MASK] = episode.window(start, start + steps + 1)[ACTION_MASK][rows - start]
        seen = episode.env_observations(rows) if self._env_terms else episode.observations[rows]
        item["valid"] = np.arange(self._length) < steps
        item["episode"] = np.array(episode.id)
        item["step"] = np.array(episode.first_step + start)
        return _tensors({**item, "observation": seen})


def _tensors(values: Any) -> Any:
    if isinstance(values, tuple):
        return tuple(map(_tensors, values))
    if names := values.keys() if isinstance(values, dict) else values.dtype.names:
        return {name: _tensors(values[name]) for name in names}
    return torch.from_numpy(np.asarray(values, order="C"))


def _followed_steps(episode: Episode) -> int:
    return len(episode.observations) - 1
