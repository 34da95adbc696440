"""An episode's steps as plain lists, for JSON and tables."""

from typing import Any

import numpy as np

from rbi.inspect.episode import Episode
from rbi.spaces.description import Spaces

_MOST_NAMED = 8


def step_columns(episode: Episode, spaces: Spaces, rows: slice = slice(None)) -> dict[str, list[Any]]:
    """Every stored field, with each step's number, its action's name, the score after it and its return."""
    arrays = {**episode.fields, "score": episode.scores[1:], "return": episode.returns}
    return {
        "step": list(range(episode.first_step, episode.length)[rows]),
        "action_name": [spaces.action_name(action) for action in episode.actions[rows].tolist()],
        **{name: plain_numbers(array[rows]) for name, array in arrays.items()},
    }


def env_step_columns(episode: Episode, spaces: Spaces, rows: slice) -> dict[str, list[Any]]:
    """`step_columns`, where `action` is the environment's own, to the last digit."""
    columns = step_columns(episode, spaces, rows)
    return {**columns, "action": exact_numbers(episode.env_actions[rows]), "stored_action": columns["action"]}


def allowed_actions(mask: list[bool], spaces: Spaces) -> str:
    """What a step's mask allows, in words that fit a column."""
    allowed = np.flatnonzero(mask).tolist()
    if spaces.action_parts or len(allowed) > _MOST_NAMED:
        return f"{len(allowed)} of {len(mask)}"
    return ",".join(map(spaces.action_name, allowed))


def exact_numbers(array: np.ndarray) -> list[Any]:
    """With the fewest digits that give the same values of the array's type again."""
    return (array.astype(str).astype(np.float64) if array.dtype.kind == "f" else array).tolist()


def plain_numbers(array: np.ndarray) -> list[Any]:
    """With no digits that the array does not have, and None where JSON has no number."""
    if array.dtype.kind != "f":
        return array.tolist()
    finite = np.isfinite(array)
    exact = np.where(finite, array, 0).astype(np.float64)
    scale = 10.0 ** (np.finfo(array.dtype).precision - np.floor(np.log10(np.abs(exact) + 1e-12))).clip(0, 15)
    rounded = np.round(exact * scale) / scale
    if not finite.all():
        rounded = rounded.astype(object)
        rounded[~finite] = None
    return rounded.tolist()
