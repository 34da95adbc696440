"""Finds the actions that an environment allows now, where `env.action_mask` says that they are."""

import contextlib
import functools
import re
from collections.abc import Iterator, Mapping
from itertools import accumulate
from typing import Any

import gymnasium
import numpy as np

from rbi.envs.info import look_up, names_in
from rbi.envs.results import UnfitValueError, brief
from rbi.errors import suggestion
from rbi.spaces.description import Spaces

METHOD = "action_masks"
"""As sb3-contrib names it."""

_LIKE_A_MASK = re.compile(r"mask|legal|(valid|avail|allow).*act", re.IGNORECASE)


class NoActionError(UnfitValueError):
    """A mask is missing or allows nothing, as is usual where an episode has ended."""


def find_mask(key: str, env: gymnasium.Env | None, observation: Any, info: Mapping[Any, Any]) -> Any:
    """A part of the observation comes first, then a key of `info`, then the environment's method."""
    for source in (observation, info):
        if isinstance(source, Mapping) and (found := look_up(source, key)) is not None:
            return found
    if env is not None and (method := _method(env, key)):
        return method()
    names = list(_names(env, observation, info))
    raise NoActionError(
        f"no action mask: '{key}' is no part of the observation, key of `info` or method."
        f"{suggestion(key, names)} There are: {', '.join(map(repr, names[:20])) or 'none'}"
    )


def as_mask(value: Any, spaces: Spaces) -> np.ndarray:
    """[spaces.mask_size] bool. The parts of an action each have their own, in a sequence or end to end."""
    sizes = spaces.action_parts or (spaces.action_size,)
    try:
        pieces = [np.ravel(each) for each in value] if spaces.action_parts else [np.ravel(value)]
        values = np.concatenate(pieces)
        if values.dtype.kind not in "biuf":
            raise TypeError
    except Exception:  # It is the environment's own object, whose conversion may raise anything.
        raise UnfitValueError(f"the action mask {brief(value)}, which is no array of numbers") from None
    lengths = tuple(map(len, pieces))
    if len(values) != sum(sizes) or (len(pieces) == len(sizes) and lengths != sizes):
        each = f": one for each choice of each part, {list(sizes)}" * bool(spaces.action_parts)
        raise UnfitValueError(f"an action mask of {len(values)} values, where it needs {sum(sizes)}{each}")
    mask = values.astype(bool)
    if (mask != values).any():  # Such as a list of the legal actions, or 0 and -inf to add to logits.
        raise UnfitValueError(f"an action mask with {values[mask != values][0]:g}, where it needs 0 or 1")
    parts = np.split(mask, list(accumulate(sizes))[:-1]) if spaces.action_parts else [mask]
    for place, part in enumerate(parts):
        if not part.any():
            raise NoActionError(
                "an action mask that is all false" + f" for part {place} of the action" * (len(parts) > 1)
            )
    return functools.reduce(np.logical_and.outer, parts).ravel() if spaces.discrete else mask


def likely_masks(
    env: gymnasium.Env, observation: Any, info: Mapping[Any, Any], spaces: Spaces
) -> Iterator[str]:
    """The values of `env.action_mask` that would work, and are named like a mask."""
    for key in filter(_LIKE_A_MASK.search, _names(env, observation, info)):
        with contextlib.suppress(Exception):  # The environment's own code may raise anything.
            as_mask(find_mask(key, env, observation, info), spaces)
            yield key


def _names(env: gymnasium.Env | None, observation: Any, info: Mapping[Any, Any]) -> Iterator[str]:
    for source in (observation, info):
        yield from names_in(source) if isinstance(source, Mapping) else ()
    if env is not None and _method(env, METHOD):
        yield METHOD


def _method(env: gymnasium.Env, key: str) -> Any:
    try:
        found = env.get_wrapper_attr(key.removesuffix("()"))
    except AttributeError:
        return None
    return found if callable(found) else None
