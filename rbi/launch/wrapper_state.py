"""Settles what a new run keeps of its environment's wrappers."""

import contextlib
import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import gymnasium

from rbi.agents.settings import AgentSettings
from rbi.config.settings import split_start
from rbi.envs.gym import GymEnv, guest_for
from rbi.envs.normalisers import KINDS, layers, normalisers_among
from rbi.envs.wrapper_trials.normalising import measure_normalisers
from rbi.envs.wrapper_trials.stateful import find_stateful, may_have_state
from rbi.envs.wrapper_warnings import note_normalisers, warn_of_untried, warn_of_wrappers
from rbi.machine.forked import call_forked
from rbi.spaces.description import Spaces
from rbi.spaces.wrapper_state import UNTOUCHED, WrapperState
from rbi.store.run import Run

log = logging.getLogger(__name__)

Result = TypeVar("Result")

_WITH_BOUNDS = ("observation_low", "observation_high", "observation_parts")
_MEASURING_SECONDS = 180
_SEARCHING_SECONDS = 30


def with_wrapper_state(spaces: Spaces, settings: AgentSettings, found: list[gymnasium.Env]) -> Spaces:
    """`found` are the layers of the environment that gave `spaces`."""
    if settings.env.is_absent:  # Its spaces are its data's, with their state.
        return spaces
    state = UNTOUCHED
    if any(normalisers_among(found, kind) for kind in KINDS):
        state = _of_normalisers(settings, spaces)
    if suspects := [type(layer).__name__ for layer in found if may_have_state(layer)]:
        if (names := _try(settings, _SEARCHING_SECONDS, find_stateful, state)) is None:
            warn_of_untried(suspects)
        state = state.model_copy(update={"not_carried": names or ()})
    for source in _sources(settings):
        if _scaling(source.spaces.wrapper_state) != _scaling(state):
            log.warning(
                "%s has its observations scaled otherwise than this run, since their wrappers differ",
                source.path,
            )
    spaces = spaces.model_copy(update={"wrapper_state": state})
    if state.observation.carried or state.reward.carried:
        with contextlib.closing(GymEnv(settings.env, stored=spaces)) as env:
            found = layers(env.env)
        spaces = spaces.model_copy(update={key: getattr(env.translator.spaces, key) for key in _WITH_BOUNDS})
    note_normalisers(state)
    warn_of_wrappers(state, found)
    return spaces


def _of_normalisers(settings: AgentSettings, spaces: Spaces) -> WrapperState:
    """Weights and data from another run fit only the scaling that they were made with."""
    ours = settings.env.model_dump(mode="json", include={"id", "wrappers"})
    for source in _sources(settings):
        same_shape = source.spaces.observation_shape == spaces.observation_shape
        if same_shape and ours.items() <= source.manifest.config["env"].items():
            return source.spaces.wrapper_state
    return (
        _try(settings, _MEASURING_SECONDS, measure_normalisers, spaces, _normalises(settings, spaces))
        or UNTOUCHED
    )


def _try(
    settings: AgentSettings, seconds: float, trial: Callable[..., Result], *arguments: Any
) -> Result | None:
    """A crash or a hang is left to the players, which cope with both."""
    return call_forked(lambda: guest_for(settings.env).call(trial, settings.env, *arguments), seconds)


def _sources(settings: AgentSettings) -> list[Run]:
    parent = [split_start(settings.start_from)[0]] if settings.start_from else []
    return [Run.open(Path(path)) for path in (*parent, *settings.offline.runs)]


def _scaling(state: WrapperState) -> object:
    return state.observation_scaling, state.observation.frozen


def _normalises(settings: AgentSettings, spaces: Spaces) -> bool:
    """Whether the agent's networks keep running statistics of every value, or channel, of an observation."""
    from rbi.launch.sketch import sketch_agent
    from rbi.nn.normaliser import Normaliser

    kept = [
        each for each in sketch_agent(settings, spaces).networks.modules() if isinstance(each, Normaliser)
    ]
    needed = sum(part.shape[-1] for part in spaces.parts if part.dtype == "float32")
    return sum(each.mean.numel() for each in kept if each.mean.ndim) >= needed
