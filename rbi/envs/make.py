"""Builds environments from their settings."""

import contextlib
import logging
import math
from typing import NamedTuple

import gymnasium

from rbi.config.settings import EnvSettings
from rbi.envs import absent, atari, atari_rules, declared, gym, minatar, trial
from rbi.envs.atari_envs import AtariEnvs
from rbi.envs.atari_game import FRAME_SKIP
from rbi.envs.atari_workers import ParallelAtariEnvs
from rbi.envs.interface import Envs
from rbi.envs.normalisers import layers
from rbi.envs.watchdog import Watchdog
from rbi.envs.wrapper_warnings import warn_of_wrappers
from rbi.envs.wrappers import Capped, Standardised, Watched
from rbi.errors import UsageError
from rbi.machine.identity import is_supervised
from rbi.spaces.description import CHOSEN_BY_RUN, Spaces
from rbi.spaces.wrapper_state import UNTOUCHED

log = logging.getLogger(__name__)


class Probed(NamedTuple):
    spaces: Spaces
    layers: list[gymnasium.Env]
    """The environment and its wrappers, closed."""


def canonical_id(env_id: str) -> str:
    rom = atari.find_rom(env_id)
    return atari.official_id(rom) if rom else env_id


def stickiness(settings: EnvSettings) -> float:
    """The chance that the game repeats the last action, which every reported score states."""
    if settings.id.startswith(minatar.PREFIX):
        return float(str(settings.kwargs.get("sticky_action_prob", minatar.DEFAULT_STICKINESS)))
    if settings.id.startswith(atari.UNPROCESSED_PREFIX):
        return atari.unprocessed_stickiness(settings)
    return settings.sticky_actions


def probe_spaces(settings: EnvSettings, stored: Spaces | None = None, *, for_new_run: bool = False) -> Spaces:
    return probe(settings, stored, for_new_run=for_new_run).spaces


def probe(settings: EnvSettings, stored: Spaces | None = None, *, for_new_run: bool = False) -> Probed:
    """Build the environment once, to find its spaces or to say why it cannot be built.

    Images are read the same way round as in `stored`, the spaces of a run.
    """
    if settings.is_absent:
        return Probed(absent.spaces_of_data(settings, stored), [])
    if rom := atari.find_rom(settings.id):
        return Probed(atari.atari_spaces(rom, settings), [])
    if key := settings.first_changed("sticky_actions", "noop_max", "full_action_space", "frame_size", "crop"):
        atari_rules.refuse_retired(settings.id)
        raise UsageError(atari.why_not_preprocessed(key, settings))
    state = stored.wrapper_state if stored and not for_new_run else UNTOUCHED
    stored = stored and stored.model_copy(update={"wrapper_state": state})
    with contextlib.closing(gym.GymEnv(settings, stored=stored)) as env:
        if env.translator.left_out and not is_supervised():
            log.warning("note: the observation's text is left out: %s", ", ".join(env.translator.left_out))
    if for_new_run:
        trial.check_api(settings)
        for guess in env.translator.guesses:
            log.warning("note: %s", guess)
    elif stored and not is_supervised():
        warn_of_wrappers(state, layers(env.env))
    return Probed(env.translator.spaces.model_copy(update={"wrapper_state": state}), layers(env.env))


def check_unchanged(settings: EnvSettings, spaces: Spaces) -> Spaces:
    """This machine may lack the environment's package, or have another version than gave `spaces`.

    Returns them with the spaces that the environment declares, which an old run does not record.
    """
    probed = probe_spaces(settings, spaces)
    stored, found = (each.undeclared().model_dump(exclude=CHOSEN_BY_RUN) for each in (spaces, probed))
    if differences := [
        f"{key} was {stored[key]} and is {found[key]}" for key in stored if stored[key] != found[key]
    ]:
        raise UsageError(f"{settings.id} has changed since the run began: {'; '.join(differences)}.")
    record = {key: getattr(probed, key) for key in ("env_observation_space", "env_action_space")}
    completed = spaces.model_copy(update=record)
    if spaces.env_observation_space and spaces != completed:
        raise UsageError(
            f"{settings.id} has changed since the run began: its spaces were {declared.describe(spaces)}, "
            f"and are {declared.describe(probed)}."
        )
    return completed


def make_envs(
    settings: EnvSettings,
    count: int,
    *,
    training: bool,
    threads: int = 1,
    watchdog: Watchdog | None = None,
    stored: Spaces | None = None,
) -> Envs:
    """`threads` is the number of cores over which Atari games are spread."""
    rom = atari.find_rom(settings.id)
    watchdog = watchdog or Watchdog(settings)
    envs: Envs
    if rom is None:
        envs = gym.GymEnvs(settings, count, watchdog, stored)
        if stored and (scaling := stored.wrapper_state.observation_scaling):
            envs = Standardised(envs, scaling)
    elif (processes := min(threads, count)) > 1:
        envs = Watched(ParallelAtariEnvs(rom, settings, count, processes), watchdog)
    else:
        envs = Watched(AtariEnvs(rom, settings, count), watchdog)

    max_frames = settings.max_frames
    if training and settings.training_max_frames:
        max_frames = min(max_frames, settings.training_max_frames)
    max_steps = math.ceil(max_frames / (FRAME_SKIP if rom else settings.action_repeat))
    score_cap = atari.SCORE_CAPS.get(rom or "") if settings.score_cap == "auto" else settings.score_cap
    return Capped(envs, count, max_steps, score_cap)
