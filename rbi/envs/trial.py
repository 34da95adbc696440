"""One reset and one step before a run is made, to refuse an environment that does not follow the API.

They also show whether `env.action_mask` names a mask, or could.

They take place in a fork, so that a crash or a hang there is left to the players, which cope with both.
"""

import contextlib
import logging
import re
from typing import Any, NamedTuple

import gymnasium
import numpy as np

from rbi.config.settings import EnvSettings
from rbi.envs.gym import GymEnv
from rbi.envs.masks import as_mask, find_mask, likely_masks
from rbi.envs.old_gym import ADVICE
from rbi.envs.results import UnfitValueError, WrongApiError, checked_reset, checked_step
from rbi.errors import UsageError
from rbi.machine.forked import call_forked

log = logging.getLogger(__name__)

PATIENCE_SECONDS = 20
_SEED = 1


class _Findings(NamedTuple):
    refusal: str = ""
    unused_mask: str = ""


def check_api(settings: EnvSettings) -> None:
    found = call_forked(lambda: _try(settings), PATIENCE_SECONDS) or _Findings()
    if found.refusal:
        raise UsageError(found.refusal)
    if found.unused_mask:
        log.warning(
            "%s seems to have an action mask, which this run does not use, so it may take illegal actions. "
            "To use it, give env.action_mask=%s",
            *(settings.id, found.unused_mask),
        )


def _try(settings: EnvSettings) -> _Findings:
    with contextlib.closing(GymEnv(settings.model_copy(update={"step_timeout_seconds": None}))) as built:
        found, action = _Findings(), None
        with contextlib.suppress(Exception):  # `_fault_of` says what is wrong with a reset.
            found, action = _look_for_mask(built, settings)
        if not found.refusal and (fault := _fault_of(built.env, action)):
            return _Findings(f"env.id: in '{settings.id}', {fault}. {ADVICE}")
        return found


def _look_for_mask(built: GymEnv, settings: EnvSettings) -> tuple[_Findings, Any]:
    """Also an action that it allows, since another may harm the environment."""
    spaces = built.translator.spaces
    if spaces.continuous:
        return _Findings(), None
    first = checked_reset(built.env.reset(seed=_SEED))
    if not (key := settings.action_mask or next(likely_masks(built.env, *first, spaces), "")):
        return _Findings(), None
    try:
        mask = as_mask(find_mask(key, built.env, *first), spaces)
    except UnfitValueError as error:
        return _Findings(f"env.action_mask: at its first reset, {settings.id} returned {error}."), None
    parts = np.split(mask, np.cumsum(spaces.action_parts)[:-1])
    allowed = mask.argmax() if spaces.discrete else [part.argmax() for part in parts]
    return _Findings(unused_mask="" if settings.action_mask else key), built.translator.action(
        np.array(allowed)
    )


def _fault_of(env: gymnasium.Env[Any, Any], action: Any = None) -> str:
    """A wrapper that unpacks a result hides what was wrong with it, so the one within is asked then."""
    try:
        checked_reset(env.reset(seed=_SEED))
        checked_step(env.step(env.action_space.sample() if action is None else action))
    except Exception as error:  # The environment's own code may raise anything.
        if isinstance(env, gymnasium.Wrapper) and (inner := _fault_of(env.env)):
            return inner
        if isinstance(error, WrongApiError):
            return f"{type(env).__name__} returns {error}"
        if found := re.search(r"(\w+\.reset\(\)) got an unexpected keyword argument '(\w+)'", str(error)):
            return (
                f"{found[1]} takes no {found[2]}, as in the old gym API. "
                "Gymnasium's is reset(self, *, seed=None, options=None), and returns (observation, info)"
            )
    return ""
