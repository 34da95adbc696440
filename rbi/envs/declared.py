"""Records the spaces that an environment declares, and builds them again from that record."""

from collections.abc import Collection, Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces as gym_spaces

from rbi.spaces.description import Bounds, Part, Spaces
from rbi.spaces.env_space import EnvSpace, Keys, part_name


def record(env: gymnasium.Env, parts: Collection[Part], channels_first: bool | None) -> dict[str, Any]:
    """The fields of `Spaces` that say what `parts` and the actions are to the environment.

    `channels_first` is that setting, which alone tells how an image with three equal sides is stored.
    """
    shapes = {part.name: part.shape for part in parts}
    return {
        "env_observation_space": _recorded(env.observation_space, shapes, bool(channels_first)),
        "env_action_space": _recorded(env.action_space, {part_name(()): ()}, False),
    }


def _recorded(
    space: gymnasium.Space, stored: Mapping[str, tuple[int, ...]], turns_cubes: bool, keys: Keys = ()
) -> EnvSpace | None:
    """None where nothing of it is stored, as of text."""
    if isinstance(space, gym_spaces.Dict | gym_spaces.Tuple):
        is_dict = isinstance(space, gym_spaces.Dict)
        inner = tuple(
            (key if type(key) is int else str(key), found)
            for key, each in (space.items() if isinstance(space, gym_spaces.Dict) else enumerate(space))
            if (found := _recorded(each, stored, turns_cubes, (*keys, key)))
        )
        return EnvSpace(kind="Dict" if is_dict else "Tuple", inner=inner) if inner else None
    if part_name(keys) not in stored:
        return None
    form: dict[str, Any] = {"shape": space.shape, "dtype": np.dtype(space.dtype).name}
    if isinstance(space, gym_spaces.Discrete):
        return EnvSpace(kind="Discrete", sizes=(int(space.n),), starts=(int(space.start),), **form)
    if isinstance(space, gym_spaces.MultiDiscrete):
        sizes, starts = (tuple(each.ravel().tolist()) for each in (space.nvec, space.start))
        return EnvSpace(kind="MultiDiscrete", sizes=sizes, starts=starts, **form)
    if isinstance(space, gym_spaces.MultiBinary):
        return EnvSpace(kind="MultiBinary", **form)
    shape, own = stored[part_name(keys)], form["shape"]
    turned = len(shape) == len(own) == 3 and (shape != own or (turns_cubes and len(set(own)) == 1))
    return EnvSpace(kind="Box", channels_first=turned, **form)


def describe(spaces: Spaces) -> str:
    return " ".join(f"{observation_space(spaces)} with actions in {action_space(spaces)}".split())


def action_space(spaces: Spaces) -> gymnasium.Space:
    if spaces.action_parts:
        return _choices(spaces.action_form)
    if spaces.discrete:
        return gym_spaces.Discrete(spaces.action_size, start=spaces.action_start)
    form = spaces.action_form
    low, high = (
        form.arranged(np.array(bounds, form.dtype)) for bounds in (spaces.action_low, spaces.action_high)
    )
    return gym_spaces.Box(low, high, form.shape, low.dtype.type)


def observation_space(spaces: Spaces) -> gymnasium.Space:
    parts = {part.name: part for part in spaces.parts}
    return _joined(spaces.observation_form.map(lambda name, space: _leaf(space, parts[name])))


def _joined(nested: Any) -> gymnasium.Space:
    if isinstance(nested, dict):
        return gym_spaces.Dict([(key, _joined(each)) for key, each in nested.items()])
    return gym_spaces.Tuple(map(_joined, nested)) if isinstance(nested, tuple) else nested


def _choices(space: EnvSpace) -> gymnasium.Space:
    if space.kind == "Discrete":
        return gym_spaces.Discrete(space.sizes[0], start=space.starts[0])
    if space.kind == "MultiDiscrete":
        sizes, starts = (np.reshape(each, space.shape) for each in (space.sizes, space.starts))
        return gym_spaces.MultiDiscrete(sizes, np.dtype(space.dtype).type, start=starts)
    return gym_spaces.MultiBinary(space.shape[0] if len(space.shape) == 1 else space.shape)


def _leaf(space: EnvSpace, part: Part) -> gymnasium.Space:
    if space.kind != "Box":
        return _choices(space)
    dtype = np.dtype(space.dtype)
    low, high = (
        space.arranged(np.broadcast_to(_bounds(bounds, unbounded, dtype), part.shape)).copy()
        for bounds, unbounded in ((part.low, -np.inf), (part.high, np.inf))
    )
    return gym_spaces.Box(low, high, space.shape, dtype.type)


def _bounds(bounds: Bounds, unbounded: float, dtype: np.dtype) -> np.ndarray:
    values = [unbounded if bound is None else bound for bound in bounds]
    if dtype.kind in "iu":  # As a float, the largest int64 is one too large.
        limits = np.iinfo(dtype)
        values = [max(limits.min, min(limits.max, value)) for value in values]
        return np.array([int(value) for value in values], dtype)
    return np.array(values, dtype)
