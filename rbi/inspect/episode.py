"""One stored episode. Its arrays are read on first use, and its frames only as they are asked for."""

import bisect
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from rbi.config.plain import RewardRule
from rbi.inspect import losses
from rbi.inspect.declared import declared_spaces
from rbi.inspect.pictures import Pictures
from rbi.inspect.shards import ShardReader
from rbi.spaces.description import Spaces
from rbi.spaces.packing import Packing
from rbi.store.run import Run


class Summary(NamedTuple):
    id: int
    score: float
    length: int
    player: int
    weights_version: int  # At its last step, as is epsilon.
    epsilon: float
    ending: str  # terminated, truncated, abandoned, or playing.
    seed: int | None
    kind: str
    whole: bool  # False if retention or damage took some of its steps.


class Part(NamedTuple):
    path: Path
    first_step: int
    rows: int


class Episode:
    """Entry i of every array is step `first_step + i`, and `first_step` is 0 unless its start was deleted."""

    def __init__(
        self, summary: Summary, info: dict[str, float], parts: Sequence[Part], run: Run, reader: ShardReader
    ) -> None:
        self.summary = summary
        self.info = info
        """The last value of each of `env.info_keys` that it had. `fields["info/KEY"]` has every step's."""
        self.id, self.score, self.length, self.player = summary[:4]
        self.weights_version, self.epsilon, self.ending, self.seed, self.kind, self.whole = summary[4:]
        self.first_step = parts[0].first_step
        self.observations = Observations(self.id, parts, run, reader)
        """One more than there are steps, unless its player was killed or is still playing."""
        self._parts = parts
        self._run = run
        self._reader = reader

    def __len__(self) -> int:
        """The steps that are stored."""
        return self.length - self.first_step

    def __repr__(self) -> str:
        return f"<Episode {self.id}: score {self.score:g}, {self.length} steps, {self.ending}>"

    @cached_property
    def fields(self) -> dict[str, np.ndarray]:
        """Everything but the observations, with one entry a step."""
        parts = [self._reader.fields(part.path, self.id, part.first_step) for part in self._parts]
        return {name: np.concatenate([part[name] for part in parts])[: len(self)] for name in _shared(parts)}

    @property
    def spaces(self) -> Spaces:
        return self._run.spaces

    @property
    def shard_paths(self) -> list[Path]:
        """The shards that hold it, in order. They may lie in packs."""
        return [part.path for part in self._parts]

    @property
    def actions(self) -> np.ndarray:
        """As agents have them: counted from 0, or within [-1, 1]."""
        return self.fields["action"]

    @property
    def env_actions(self) -> np.ndarray:
        """As the environment got them, to be given to its `step`."""
        return self.spaces.env_actions(self.actions, shaped=True)

    def env_observations(self, index: Any = slice(None)) -> Any:
        """`observations[index]` as the environment gave them. A Dict or Tuple gives one of arrays."""
        return Packing(declared_spaces(self._run)).restore(self.observations.packed(index))

    @property
    def rewards(self) -> np.ndarray:
        return self.fields["reward"]

    @property
    def terminated(self) -> np.ndarray:
        return self.fields["terminated"]

    @property
    def truncated(self) -> np.ndarray:
        return self.fields["truncated"]

    @cached_property
    def scores(self) -> np.ndarray:
        """The score as each observation was seen, and the last one."""
        earned = np.concatenate([[0], self.rewards.cumsum(dtype=np.float64)])
        return earned if self.whole else earned + self.score - earned[-1]

    @cached_property
    def returns(self) -> np.ndarray:
        """What `value` tries to predict: discounted, clipped and cut as the run's settings say."""
        from rbi.rl.rewards import monte_carlo_returns  # A plain listing need not load every agent.

        rule = RewardRule.model_validate(self._run.manifest.config)
        return monte_carlo_returns(self.fields, self._run.spaces.wrapper_state.with_reward_scaling(rule))

    @property
    def first_weights_version(self) -> int:
        """At its first stored step. A player takes new weights in the middle of an episode."""
        if not len(self):
            return self.weights_version
        return self._reader.weights_version(self._parts[0].path, self.id, self.first_step)

    @property
    def damage(self) -> str | None:
        """What is wrong with a shard that held more of it. What the disk budget deletes is no damage."""
        return self._damage_before or self._damage_after

    @property
    def caveat(self) -> str | None:
        """What a person should know before they rely on it."""
        notes = []
        if not self.whole:
            cause = f"since {self._damage_before}" if self._damage_before else "by the disk budget"
            notes.append(
                f"Episode {self.id} has been removed in part, {cause}. "
                f"Only its steps from {self.first_step} on are stored."
            )
        if self._damage_after:
            notes.append(
                f"Episode {self.id} breaks off after {self.length} steps, since {self._damage_after}."
            )
        elif self.ending == "playing":
            notes.append(f"Episode {self.id} is still being played: {self.length} steps are stored so far.")
        elif self.ending == "abandoned":
            notes.append(f"Episode {self.id} was abandoned after {self.length} steps, when its player ended.")
        return " ".join(notes) or None

    @cached_property
    def _damage_before(self) -> str | None:
        return None if self.whole else losses.damage_before(self._run, self._parts[0].path)

    @cached_property
    def _damage_after(self) -> str | None:
        has_ending = len(self.observations) > len(self)
        return None if has_ending else losses.damage_after(self._run, self._parts[-1].path)

    def window(self, start: int, stop: int) -> dict[str, np.ndarray]:
        """`fields` from entry `start` to `stop`, without reading the rest of the episode."""
        begin, end = self.first_step + start, self.first_step + stop
        found = [
            (self._reader.fields(part.path, self.id, part.first_step, cached=True), part.first_step)
            for part in self._parts
            if part.first_step < end and begin < part.first_step + part.rows
        ]
        return {
            name: np.concatenate(
                [fields[name][max(0, begin - first) : end - first] for fields, first in found]
            )
            for name in _shared([fields for fields, _ in found])
        }


def _shared(parts: Sequence[dict[str, np.ndarray]]) -> list[str]:
    """The fields that every part has, in one shape."""
    return [
        name
        for name, first in parts[0].items()
        if name != "observation"
        and all(name in part and part[name].shape[1:] == first.shape[1:] for part in parts)
    ]


class Observations:
    """Indexes like an array [rows, ...], and decodes only what is asked for. Frames are not stacked.

    Those of a Dict or Tuple space are structured arrays: `observations[5]["image"]`.
    """

    def __init__(self, episode: int, parts: Sequence[Part], run: Run, reader: ShardReader) -> None:
        self._spaces = run.spaces
        self._named = bool(run.spaces.observation_parts)
        self.shape = (
            sum(part.rows for part in parts),
            *(() if self._named else run.spaces.observation_shape),
        )
        self.dtype = reader.packing.record if self._named else np.dtype(run.spaces.observation_dtype)
        self._episode = episode
        self._parts = parts
        self._reader = reader
        self._starts = [part.first_step for part in parts]

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, index: Any) -> np.ndarray:
        if isinstance(index, str):
            return self[:][index]
        if isinstance(index, tuple):
            chosen = self[index[0]]
            return chosen[(slice(None),) * (chosen.ndim - len(self.shape) + 1) + index[1:]]
        packed = self.packed(index)
        return packed.view(self.dtype)[..., 0] if self._named else packed

    def __iter__(self) -> Iterator[np.ndarray]:
        return map(self.__getitem__, range(len(self)))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return self[:].astype(dtype or self.dtype, copy=False)

    def packed(self, index: Any) -> np.ndarray:
        """As agents get them: [..., *spaces.observation_shape]."""
        rows = np.array(range(len(self))[index]) if isinstance(index, int) else np.arange(len(self))[index]
        found = np.empty((rows.size, *self._spaces.observation_shape), self._spaces.observation_dtype)
        for place, row in enumerate(rows.reshape(-1).tolist()):
            step = self._starts[0] + row
            part = self._parts[bisect.bisect(self._starts, step) - 1]
            found[place] = self._reader.observation(part.path, self._episode, step)
        return found.reshape(*rows.shape, *self._spaces.observation_shape)

    def arrays(self) -> Iterator[np.ndarray]:
        """What no PNG holds of them, a shard's worth at a time, and without reading the frames."""
        for part in self._parts:
            yield self._reader.fields(part.path, self._episode, part.first_step)["observation"]

    def pictures(self, index: Any) -> np.ndarray:
        """`frames`, with the planes of an image whose channels the first release took for its height."""
        return Pictures(self._spaces).of(self.packed(index))

    def frames(self, index: Any) -> np.ndarray:
        """As the PNGs hold them."""
        return self._reader.packing.frames_of(self.packed(index))
