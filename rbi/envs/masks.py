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
from rbi.envs.normalisers import layers
from rbi.envs.results import UnfitValueError, brief
from rbi.errors import suggestion
from rbi.spaces.description import Spaces

_ATTRIBUTE = re.compile(r"(?!_)\w*action_masks?")
_LIKE_A_MASK = re.compile(r"mask|legal|(valid|avail|allow).*act", re.IGNORECASE)


class NoActionError(UnfitValueError):
    """A mask is missing or allows nothing, as is usual where an episode has ended."""


def given_mask(key: str, observation: Any, info: Mapping[Any, Any]) -> Any:
    """A part of the observation, or else a key of `info`. None if it is neither."""
    if isinstance(observation, dict) and (found := look_up(observation, key)) is not None:
        return found
    return look_up(info, key)


def find_mask(key: str, env: gymnasium.Env, observation: Any, info: Mapping[Any, Any]) -> Any:
    """The `given_mask`, or else the environment's attribute, or what its method returns."""
    if (found := given_mask(key, observation, info)) is not None:
        return found
    if (found := _attribute(env, key)) is not None:
        return found() if callable(found) else found
    names = list(_names(env, observation, info))
    raise NoActionError(
        f"no action mask: '{key}' is no part of the observation, key of `info`, method or attribute."
        f"{suggestion(key, names)} There are: {', '.join(map(repr, names[:20])) or 'none'}"
    )


def as_mask(value: Any, spaces: Spaces) -> np.ndarray:
    """[spaces.mask_size] bool. The parts of an action each have their own, in a sequence or end to end."""
    parts = spaces.action_parts
    sizes = parts or (spaces.action_size,)
    try:
        pieces = _pieces(value) if parts else [np.asarray(value).ravel()]
        values = np.concatenate(pieces) if parts else pieces[0]
        if values.dtype.kind not in "biuf":
            raise TypeError
    except Exception:  # It is the environment's own object, whose conversion may raise anything.
        raise UnfitValueError(f"the action mask {brief(value)}, which is no array of numbers") from None
    if len(pieces) == len(parts) > 1 and (lengths := tuple(map(len, pieces))) != parts:
        raise UnfitValueError(f"action masks of {list(lengths)} values, where the parts need {list(parts)}")
    if len(values) != sum(sizes):
        each = f": one for each choice of each part, {list(sizes)}" * bool(parts)
        raise UnfitValueError(f"an action mask of {len(values)} values, where it needs {sum(sizes)}{each}")
    mask = values.astype(bool)
    if np.count_nonzero(mask != values):  # Such as a list of the legal actions, or -inf to add to logits.
        raise UnfitValueError(f"an action mask with {values[mask != values][0]:g}, where it needs 0 or 1")
    if not parts:
        if not np.count_nonzero(mask):
            raise NoActionError("an action mask that is all false")
        return mask
    starts = [0, *accumulate(parts[:-1])]
    if not (has_choice := np.logical_or.reduceat(mask, starts)).all():
        raise NoActionError(f"an action mask that is all false for part {has_choice.argmin()} of the action")
    if not spaces.discrete:
        return mask
    return functools.reduce(np.logical_and.outer, np.split(mask, starts[1:])).ravel()


def likely_masks(
    env: gymnasium.Env, observation: Any, info: Mapping[Any, Any], spaces: Spaces
) -> Iterator[str]:
    """The values of `env.action_mask` that would work, and are named like a mask."""
    for key in filter(_LIKE_A_MASK.search, _names(env, observation, info)):
        with contextlib.suppress(Exception):  # The environment's own code may raise anything.
            as_mask(found := find_mask(key, env, observation, info), spaces)
            if "mask" in key.lower() or str(np.asarray(found)) != "[0 1]":  # That may list two legal actions.
                yield key


def _pieces(value: Any) -> list[np.ndarray]:
    if isinstance(value, tuple | list) and not np.isscalar(value[0]):
        return [piece for each in value for piece in _pieces(each)]
    return [np.asarray(value).ravel()]


def _names(env: gymnasium.Env, observation: Any, info: Mapping[Any, Any]) -> Iterator[str]:
    for source in (observation, info):
        yield from names_in(source) if isinstance(source, Mapping) else ()
    yield from sorted({name for layer in layers(env) for name in dir(layer) if _ATTRIBUTE.fullmatch(name)})


def _attribute(env: gymnasium.Env, key: str) -> Any:
    try:
        return env.get_wrapper_attr(key.removesuffix("()"))
    except AttributeError:
        return None
