"""Describes Gymnasium's spaces in rbi's terms, and converts observations and actions between the two."""

import math
from collections.abc import Iterator
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces as gym_spaces

from rbi.config.settings import EnvSettings
from rbi.envs import declared
from rbi.envs.channels import channels_come_first, is_ambiguous
from rbi.envs.leaves import (
    Leaf,
    NoSuchStateError,
    Numbers,
    OneHot,
    bounds,
    brief_space,
    is_image,
    look_up,
)
from rbi.errors import UsageError
from rbi.spaces.description import MOST_COMBINATIONS, Part, Spaces
from rbi.spaces.env_space import Keys, part_name
from rbi.spaces.packing import Packing

MOST_VECTOR_VALUES = 1 << 16

_VECTORS = (gym_spaces.Box, gym_spaces.Discrete, gym_spaces.MultiDiscrete, gym_spaces.MultiBinary)


class Translator:
    def __init__(self, env: gymnasium.Env, settings: EnvSettings, stored: Spaces | None = None) -> None:
        """Images are read the same way round as in `stored`, the spaces of a run."""
        self._actions = env.action_space
        self._settings = settings
        self._stored_shapes = {part.name: part.shape for part in stored.parts} if stored else {}
        self.remarks: dict[str, str] = {}
        """By topic, what was odd in the observations so far, though they were stored faithfully."""
        self.guesses: list[str] = []
        """How it reads the images whose shape leaves a doubt."""
        nodes = list(_walk(env.observation_space, ()))
        self._groups = [(keys, space) for keys, space in nodes if _is_group(space)]
        found = [(keys, space) for keys, space in nodes if not _is_group(space)]
        # Such as MiniGrid's mission. No network here reads text, and the rest is often enough.
        kept = [(keys, space) for keys, space in found if not _is_text(space)] or found
        self.left_out = [part_name(keys) for keys, _ in found if keys not in dict(kept)]
        leaves = (self._leaf(keys, space) for keys, space in kept)
        self._leaves = sorted(leaves, key=lambda leaf: (leaf.part.dtype == "uint8", leaf.part.is_image))
        parts = tuple(leaf.part for leaf in self._leaves)
        if len({part.name for part in parts}) < len(parts):
            raise UsageError(f"env.id: two parts of {settings.id}'s observation have the same dotted name.")
        observations = _joined(parts) if kept[0][0] else _plain(parts[0], env.observation_space)
        self.spaces = Spaces(
            **observations,
            frame_stack=settings.frame_stack or (4 if observations["png"] else 1),
            **_describe_actions(env.action_space, settings.id),
            **declared.record(env, parts, settings.channels_first),
        )
        self._packing = Packing(self.spaces)
        if settings.action_mask and self.spaces.continuous:
            raise UsageError(f"env.action_mask: {settings.id} has continuous actions, which take no mask.")

    def observation(self, observation: Any, terminal: bool = False) -> np.ndarray:
        """Always a copy, because an environment may reuse its buffer."""
        packed = np.zeros(self.spaces.observation_shape, self.spaces.observation_dtype)
        for leaf, view in zip(self._leaves, self._packing.views(packed), strict=True):
            try:
                leaf.copy(observation, view)
            except NoSuchStateError as error:
                if not terminal:  # Many tasks end in a state of their own, and no value is learned for it.
                    raise
                self.remark("terminal", f"{error}. It ends the episode, and is stored as no state, all zeros")
        for keys, space in self._groups:
            if isinstance(group := look_up(observation, keys), dict | tuple | list) and len(group) > len(
                space
            ):
                self._remark_on_extra_parts(keys, space, group)
        return packed

    def remark(self, topic: str, text: str) -> None:
        self.remarks.setdefault(topic, text)

    def _remark_on_extra_parts(self, keys: Keys, space: gymnasium.Space, group: Any) -> None:
        known = dict(_inner(space))
        given = group if isinstance(group, dict) else range(len(group))
        extra = ", ".join(f"'{part_name((*keys, key))}'" for key in given if key not in known)
        self.remark(
            f"parts of {keys}", f"an observation with {extra}, which its space lacks. That is left out"
        )

    def _leaf(self, keys: Keys, space: gymnasium.Space) -> Leaf:
        if is_image(space):
            return Numbers(keys, space, self.remark, self._channels_first(part_name(keys), space.shape or ()))
        where = f"{self._settings.id} has the observation space {brief_space(space)}"
        where += f" under '{part_name(keys)}'" if keys else ""
        if not isinstance(space, _VECTORS):
            raise UsageError(
                f"env.id: {where}, which rbi cannot store. env.wrappers can change or remove it."
            )
        if not 0 < (size := gym_spaces.flatdim(space)) <= MOST_VECTOR_VALUES:
            raise UsageError(
                f"env.id: {where}. A vector may have 1 to {MOST_VECTOR_VALUES:,} values, not {size:,}."
            )
        if isinstance(space, gym_spaces.Discrete | gym_spaces.MultiDiscrete):
            return OneHot(keys, space, self.remark)
        return Numbers(keys, space, self.remark)

    def _channels_first(self, name: str, shape: tuple[int, ...]) -> bool:
        if len(shape) < 3:
            return False
        if self._settings.channels_first is not None:
            return self._settings.channels_first
        turned = (*shape[1:], shape[0])
        if (stored := self._stored_shapes.get(name)) in (shape, turned):
            return stored != shape
        first = channels_come_first(shape)
        if is_ambiguous(shape):
            height, width, channels = turned if first else shape
            self.guesses.append(
                f"the image '{name}' of shape {shape} is read as {channels} channels of {height}x{width}. "
                f"If that is wrong, set env.channels_first={str(not first).lower()}"
            )
        return first

    def action(self, action: np.ndarray) -> Any:
        space = self._actions
        if isinstance(space, gym_spaces.Discrete):
            return int(action) + int(space.start)
        if self.spaces.action_parts:
            return self.spaces.env_actions(action, shaped=True)
        return self.spaces.to_bounds(action).astype(space.dtype).reshape(space.shape or ())


def _walk(space: gymnasium.Space, keys: Keys) -> Iterator[tuple[Keys, Any]]:
    yield keys, space
    for key, inner in _inner(space):
        yield from _walk(inner, (*keys, key))


def _inner(space: gymnasium.Space) -> list[tuple[Any, gymnasium.Space]]:
    if isinstance(space, gym_spaces.Dict):
        return list(space.items())
    return list(enumerate(space)) if isinstance(space, gym_spaces.Tuple) else []


def _is_group(space: gymnasium.Space) -> bool:
    return bool(_inner(space))


def _is_text(space: gymnasium.Space) -> bool:
    return space.dtype is not None and np.dtype(space.dtype).kind == "U"


def _plain(part: Part, space: gymnasium.Space) -> dict[str, Any]:
    described = {f"observation_{key}": value for key, value in part.model_dump(exclude={"name"}).items()}
    return {**described, "png": part.is_image and space.dtype == np.uint8}


def _joined(parts: tuple[Part, ...]) -> dict[str, Any]:
    png = any(part.dtype == "uint8" for part in parts)
    words = math.ceil(sum(part.bytes for part in parts) / 4)
    return {
        "observation_shape": (4 * words if png else words,),
        "observation_dtype": "uint8" if png else "float32",
        "observation_low": (),
        "observation_high": (),
        "observation_parts": parts,
        "png": png,
    }


def _describe_actions(space: gymnasium.Space, env_id: str) -> dict[str, Any]:
    if isinstance(space, gym_spaces.Discrete):
        names = tuple(str(space.start + action) for action in range(space.n)) if space.start else ()
        return {"action_kind": "discrete", "action_size": int(space.n), "action_names": names}
    if isinstance(space, gym_spaces.MultiDiscrete | gym_spaces.MultiBinary) and 0 not in space.shape:
        sizes = space.nvec if isinstance(space, gym_spaces.MultiDiscrete) else np.full(space.shape, 2)
        parts = tuple(sizes.ravel().tolist())
        if (combinations := math.prod(parts)) <= MOST_COMBINATIONS:
            return {"action_kind": "discrete", "action_size": combinations, "action_parts": parts}
        return {"action_kind": "multi_discrete", "action_size": len(parts), "action_parts": parts}
    if isinstance(space, gym_spaces.Box) and space.low.dtype.kind == "f" and space.low.size:
        low, high = bounds(space.low), bounds(space.high)
        if None not in low + high:
            return {
                "action_kind": "continuous",
                "action_size": len(low),
                "action_low": low,
                "action_high": high,
            }
    raise UsageError(
        f"env.id: {env_id} has the action space {brief_space(space)}. "
        "rbi takes Discrete, MultiDiscrete, MultiBinary, and a bounded Box of floats. "
        "env.wrappers can change it."
    )
