"""What an environment shows and accepts, in the form that run.json stores."""

import math
from typing import Annotated, Literal

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, PositiveInt

from rbi.spaces.env_space import EnvSpace
from rbi.spaces.wrapper_state import UNTOUCHED, WrapperState

Dtype = Literal["uint8", "float32"]
Shape = Annotated[tuple[PositiveInt, ...], Field(min_length=1, max_length=3)]
Bounds = tuple[float | None, ...]
"""One bound per element of a vector, one in all for an image. None is unbounded."""

NETWORKS_VERSION = 1
"""That of new runs. In version 0, DDPG has plain normalisers of its own, and no residual in its critic."""

ACTION_MASK = "action_mask"
"""With `env.action_mask`, the field that says which actions a row's observation allows."""

MOST_COMBINATIONS = 1024
"""An action of several parts is stored as one choice among their combinations, if they are no more."""

CHOSEN_BY_RUN = {"input_scaling", "networks_version"}
"""The fields of `Spaces` that no environment gives."""

_FIXED_BY_WEIGHTS = (
    *("observation_shape", "observation_dtype", "frame_stack"),
    *("action_kind", "action_size", "action_parts", "action_low", "action_high"),
)


class Part(BaseModel):
    """One vector or image of an observation."""

    model_config = ConfigDict(frozen=True)

    name: str
    shape: Shape
    """(size,) for a vector, (height, width, channels) for an image."""
    dtype: Dtype
    low: Bounds
    high: Bounds

    @property
    def is_image(self) -> bool:
        return len(self.shape) == 3

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def bytes(self) -> int:
        return self.size * np.dtype(self.dtype).itemsize


class Spaces(BaseModel):
    model_config = ConfigDict(frozen=True)

    observation_shape: Shape
    observation_dtype: Dtype
    observation_low: Bounds
    observation_high: Bounds
    observation_parts: tuple[Part, ...] = ()
    """Those of a Dict or Tuple. The observation is then one vector that holds them end to end."""
    png: bool
    """Whether its uint8 images are stored as PNG filmstrips."""
    frame_stack: PositiveInt
    action_kind: Literal["discrete", "multi_discrete", "continuous"]
    """One choice; a choice for each part, where they have too many combinations for that; or numbers."""
    action_size: PositiveInt
    """The number of choices, of parts, or of continuous dimensions."""
    action_parts: tuple[PositiveInt, ...] = ()
    """For a MultiDiscrete or MultiBinary, each part's number of choices."""
    action_names: tuple[str, ...] = ()
    action_low: tuple[float, ...] = ()
    """What a continuous action of -1 is to the environment."""
    action_high: tuple[float, ...] = ()
    env_observation_space: EnvSpace | None = None
    """As the environment declares it. None for an Atari game, and in a run that is older than this record."""
    env_action_space: EnvSpace | None = None
    wrapper_state: WrapperState = UNTOUCHED
    input_scaling: Literal["statistics", "bounds"] = "bounds"
    """Of float32 parts. This and the next are fixed as a run begins, and default to the first release's."""
    networks_version: int = 0

    @property
    def parts(self) -> tuple[Part, ...]:
        """A plain observation is one part."""
        return self.observation_parts or (
            Part(
                name="observation",
                shape=self.observation_shape,
                dtype=self.observation_dtype,
                low=self.observation_low,
                high=self.observation_high,
            ),
        )

    @property
    def has_images(self) -> bool:
        return any(part.is_image for part in self.parts)

    @property
    def observation_size(self) -> int:
        return sum(part.size for part in self.parts)

    @property
    def discrete(self) -> bool:
        return self.action_kind == "discrete"

    @property
    def continuous(self) -> bool:
        return self.action_kind == "continuous"

    @property
    def mask_size(self) -> int:
        """A mask has a value for each choice. Those of a multi_discrete action's parts lie end to end."""
        return self.action_size if self.discrete else sum(self.action_parts)

    @property
    def part_choices(self) -> list[list[int]]:
        """For each of `action_parts`, the environment's numbers."""
        starts = self.action_parts and (self.action_form.starts or [0] * len(self.action_parts))
        return [
            list(range(start, start + size)) for start, size in zip(starts, self.action_parts, strict=True)
        ]

    @property
    def action_start(self) -> int:
        """The environment's number for choice 0. Where it is not 0, the numbers are the choices' names."""
        first = self.action_names[0] if self.action_names else ""
        return int(first) if first.removeprefix("-").isdecimal() else 0

    @property
    def action_shape(self) -> tuple[int, ...]:
        return () if self.discrete else (self.action_size,)

    @property
    def observation_form(self) -> EnvSpace:
        """The environment's own or, where that is not recorded, the stored one."""
        if self.env_observation_space:
            return self.env_observation_space
        boxes = {part.name: EnvSpace(kind="Box", shape=part.shape, dtype=part.dtype) for part in self.parts}
        return (
            EnvSpace(kind="Dict", inner=tuple(boxes.items()))
            if self.observation_parts
            else boxes.popitem()[1]
        )

    @property
    def action_form(self) -> EnvSpace:
        """Not for a Discrete. Where it is not recorded, a vector of a type that holds its bounds."""
        if self.env_action_space:
            return self.env_action_space
        bounds = np.array([*self.action_low, *self.action_high])
        dtype = "float32" if (bounds.astype(np.float32) == bounds).all() else "float64"
        return EnvSpace(kind="Box", shape=(self.action_size,), dtype=dtype)

    def undeclared(self) -> "Spaces":
        """As if the environment had declared the stored form. The parts of an action stay as they are."""
        actions = self.env_action_space if self.action_parts else None
        return self.model_copy(update={"env_observation_space": None, "env_action_space": actions})

    def differences(self, other: "Spaces") -> dict[str, tuple[object, object]]:
        """What keeps weights for these spaces from acting in `other`. They carry their own scaling."""
        ours, theirs = (
            {key: getattr(each, key) for key in _FIXED_BY_WEIGHTS}
            | {"observation_parts": [(part.name, part.shape, part.dtype) for part in each.observation_parts]}
            for each in (self, other)
        )
        return {key: (ours[key], theirs[key]) for key in ours if ours[key] != theirs[key]}

    def no_actions(self, count: int) -> np.ndarray:
        """What stands for the previous action at the start of an episode."""
        shape = (count, *self.action_shape)
        return np.zeros(shape, np.float32) if self.continuous else np.full(shape, -1)

    def allows(self, actions: np.ndarray) -> bool:
        """Whether [N, ...] are actions as rbi stores them: counted from 0, or within [-1, 1]."""
        kinds = "f" if self.continuous else "iu"
        if actions.dtype.kind not in kinds or actions.shape[1:] != self.action_shape:
            return False
        if self.continuous:
            return bool(-1 <= actions.min() <= actions.max() <= 1)
        sizes = self.action_size if self.discrete else self.action_parts
        return bool(actions.min() >= 0 and (actions.max(0) < sizes).all())

    def masked_out(self, actions: np.ndarray, masks: np.ndarray) -> np.ndarray:
        """[N]: which stored actions [N, ...] their masks [N, mask_size] forbid."""
        places = actions[:, None] if self.discrete else actions + np.cumsum([0, *self.action_parts[:-1]])
        return np.asarray(~np.take_along_axis(masks, places, 1).all(1))

    def to_parts(self, stored: np.ndarray) -> np.ndarray:
        """Each part's choice [..., parts], counted from 0. Combinations count the last part fastest."""
        return np.stack(np.unravel_index(stored, self.action_parts), -1) if self.discrete else stored

    def from_parts(self, choices: np.ndarray) -> np.ndarray:
        """The inverse of `to_parts`."""
        if not self.discrete:
            return choices
        return np.asarray(np.ravel_multi_index(tuple(np.moveaxis(choices, -1, 0)), self.action_parts))

    def action_name(self, action: int | list[float]) -> str:
        """A stored action in words: the environment's name or number for it, or its values in its units."""
        if self.action_parts:
            return " ".join(str(int(choice)) for choice in self.env_actions(np.array(action)))
        if isinstance(action, list):
            return " ".join(f"{value:+.4g}" for value in self.env_actions(np.array(action)).flat)
        return self.action_names[action] if action < len(self.action_names) else str(action)

    def env_actions(self, stored: np.ndarray, *, shaped: bool = False) -> np.ndarray:
        """Stored actions [..., *action_shape] as the environment got them, in its numbering or units.

        With `shaped`, one of several values has the shape of the environment's space, and is no flat vector.
        """
        if self.action_parts:
            actions = self.to_parts(np.asarray(stored, np.int64)) + (self.action_form.starts or 0)
        elif self.discrete:
            return np.asarray(stored, np.int64) + self.action_start
        else:
            actions = self.to_bounds(stored)
        actions = actions.astype(self.action_form.dtype)
        return self.action_form.arranged(actions, actions.shape[:-1]) if shaped else actions

    def to_bounds(self, actions: np.ndarray) -> np.ndarray:
        """Continuous actions [..., action_size], from [-1, 1] to the environment's units."""
        low, high = np.array(self.action_low), np.array(self.action_high)
        return ((high + low) / 2 + actions * ((high - low) / 2)).clip(low, high)

    def from_bounds(self, actions: np.ndarray) -> np.ndarray:
        """The inverse of `to_bounds`, with no clip."""
        low, high = np.array(self.action_low), np.array(self.action_high)
        return (actions - (high + low) / 2) / np.where(high > low, (high - low) / 2, 1)


def real_time_fps(env_id: str) -> float:
    """Steps a second, without building the environment. An Atari step is 4 frames at 60 Hz."""
    return 15.0 if env_id.startswith("ALE/") else 30.0
