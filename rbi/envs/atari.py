"""Which ids name an Atari game, and its spaces."""

import functools
import re
from typing import NamedTuple

import ale_py
import gymnasium
from ale_py import roms

from rbi.config.settings import STANDARD_STICKINESS, EnvSettings
from rbi.envs.atari_game import action_set, load_emulator
from rbi.errors import UsageError, suggestion
from rbi.spaces.description import Spaces

UNPROCESSED_PREFIX = "ale_py:"  # Gymnasium's own games, with none of the preprocessing here.
SCORE_CAPS = {"breakout": 864.0}
INFO_READERS = {
    "lives": ale_py.ALEInterface.lives,
    "episode_frame_number": ale_py.ALEInterface.getEpisodeFrameNumber,
    "frame_number": ale_py.ALEInterface.getFrameNumber,
}
KEYS_OF_ARGUMENTS = {
    "repeat_action_probability": "sticky_actions",
    "full_action_space": "full_action_space",
    "max_num_frames_per_episode": "max_frames",
}
"""The settings that do for a preprocessed game what these arguments do for Gymnasium's."""

_SPELLINGS = re.compile(
    r"(ALE/)?(?P<game>\w+?)(?P<ram>-ram)?(?P<skip>NoFrameskip|Deterministic)?(-v(?P<version>[045]))?",
    re.IGNORECASE,
)
_NO_SINGLE_PLAYER_MODE = {"combat", "joust", "maze_craze", "warlords"}


class AtariId(NamedTuple):
    rom: str
    ram: bool
    skip: str  # "noframeskip", "deterministic" or empty.
    version: str


def official_id(rom: str) -> str:
    return f"ALE/{rom.title().replace('_', '')}-v5"


def game_ids() -> dict[str, str]:
    """Gymnasium id -> ROM name."""
    return {official_id(rom): rom for rom in roms.get_all_rom_ids() if rom not in _NO_SINGLE_PLAYER_MODE}


def parse_id(env_id: str) -> AtariId | None:
    if match := _SPELLINGS.fullmatch(env_id):
        for rom in game_ids().values():
            if rom.replace("_", "") == match["game"].replace("_", "").lower():
                return AtariId(rom, bool(match["ram"]), (match["skip"] or "").lower(), match["version"] or "")
    return None


def find_rom(env_id: str) -> str | None:
    """The ROM whose screen `ALE/Pong-v5`, `pong` or `PongNoFrameskip-v4` names. None if it is no such id."""
    if named := parse_id(env_id):
        return None if named.ram else named.rom
    if env_id.upper().startswith("ALE/"):
        raise UsageError(f"env.id: unknown Atari game '{env_id}'.{suggestion(env_id, game_ids())}")
    return None


def atari_spaces(rom: str, settings: EnvSettings) -> Spaces:
    if key := settings.first_changed(
        "kwargs", "wrappers", "action_repeat", "action_mask", "rebuild_episodes"
    ):
        instead = "".join(
            f" For {argument}, set env.{own}."
            for argument, own in KEYS_OF_ARGUMENTS.items()
            if argument in settings.kwargs
        )
        raise UsageError(
            f"env.{key} does not apply to Atari games as rbi preprocesses them.{instead} "
            f"env.id={UNPROCESSED_PREFIX}{official_id(rom)} is Gymnasium's own game, which takes "
            "wrappers and any of ALE's arguments, such as mode, difficulty, frameskip and obs_type."
        )
    for key in settings.info_keys:
        if key not in INFO_READERS:
            raise UsageError(
                f"env.info_keys: an Atari game's `info` has no '{key}'.{suggestion(key, INFO_READERS)} "
                f"There are: {', '.join(INFO_READERS)}."
            )
    names = _action_names(rom, settings.full_action_space)
    return Spaces(
        observation_shape=(*settings.frame_size, 1),
        observation_dtype="uint8",
        observation_low=(0,),
        observation_high=(255,),
        png=True,
        frame_stack=settings.frame_stack or 4,
        action_kind="discrete",
        action_size=len(names),
        action_names=names,
    )


def why_not_preprocessed(key: str, settings: EnvSettings) -> str:
    """For a setting of the preprocessed games that another environment was given."""
    if not settings.id.startswith(UNPROCESSED_PREFIX):
        return f"env.{key} applies to Atari games only, and {settings.id} is not one."
    instead = "".join(
        f" Set env.kwargs.{argument}." for argument, own in KEYS_OF_ARGUMENTS.items() if own == key
    )
    return (
        f"env.{key} applies to Atari games only as rbi preprocesses them, "
        f"and {settings.id} is Gymnasium's own.{instead}"
    )


def unprocessed_stickiness(settings: EnvSettings) -> float:
    registered = gymnasium.registry.get(settings.id.removeprefix(UNPROCESSED_PREFIX))
    arguments = (registered.kwargs if registered else {}) | settings.kwargs
    return float(str(arguments.get("repeat_action_probability", STANDARD_STICKINESS)))


@functools.cache
def _action_names(rom: str, full: bool) -> tuple[str, ...]:
    return tuple(action.name for action in action_set(load_emulator(rom), full))
