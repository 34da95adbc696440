"""The rules that an Atari id stands for in Gymnasium, beside those that rbi plays by."""

from collections.abc import Mapping
from typing import Any

import gymnasium

from rbi.config.settings import STANDARD_STICKINESS, EnvSettings
from rbi.envs.atari import UNPROCESSED_PREFIX, AtariId, official_id, parse_id
from rbi.envs.atari_game import FRAME_SKIP
from rbi.errors import UsageError
from rbi.machine.identity import is_supervised
from rbi.notes import note_once

_STICKINESS = {"0": STANDARD_STICKINESS, "4": 0.0, "5": STANDARD_STICKINESS}


def stickiness_from_id(config: Mapping[str, Any]) -> float | None:
    """That of a -v0 id, of which it is the whole meaning, unless the config sets `env.sticky_actions`.

    A -v5 id gives none: it is also the name under which every run stores its game.
    """
    env = config.get("env")
    if not isinstance(env, dict) or "sticky_actions" in env:
        return None
    named = parse_id(str(env.get("id")))
    return STANDARD_STICKINESS if named and named.version == "0" and not named.ram else None


def note_departures(env_id: str, settings: EnvSettings) -> None:
    """Say how the game that `settings` play differs from Gymnasium's game of this id."""
    named = parse_id(env_id)
    if not named or named.ram or is_supervised():
        return
    differences = []
    if (asked := _STICKINESS.get(named.version)) not in (None, settings.sticky_actions):
        differences.append(
            f"sticky actions of {asked:g}, but this has env.sticky_actions={settings.sticky_actions:g}"
        )
    if (skip := _frame_skip(named)) != FRAME_SKIP:
        frames = f"{skip} frame{'s' * (skip > 1)}" if skip else "2 to 4 frames at random"
        differences.append(f"steps of {frames}, but rbi's take {FRAME_SKIP}")
    if differences:
        note_once(
            f"Gymnasium's {env_id} has {'. It has '.join(differences)}. "
            f"For Gymnasium's game, without rbi's preprocessing, give {_unprocessed(named)}"
        )


def refuse_retired(env_id: str) -> None:
    """An id that ALE no longer registers, such as Pong-ram-v4, gets the settings that play its game."""
    name = env_id.removeprefix(UNPROCESSED_PREFIX)
    if name in gymnasium.registry or not (named := parse_id(name)):
        return
    advice = f"For that game, give {_unprocessed(named)}"
    if named.ram:
        advice = (
            f"For the game's 128 bytes of RAM, give {_unprocessed(named)} "
            "to a preset for vectors, such as apex-cartpole."
        )
    raise UsageError(f"env.id: ALE no longer has '{env_id}'. {advice}") from None


def _frame_skip(named: AtariId) -> int | None:
    """None if it is drawn at each step."""
    if named.skip == "noframeskip":
        return 1
    if named.skip == "deterministic":
        return 3 if named.rom == "space_invaders" else FRAME_SKIP
    return None if named.version in ("0", "4") else FRAME_SKIP


def _unprocessed(named: AtariId) -> str:
    """The overrides that give Gymnasium's own game with these rules."""
    latest = official_id(named.rom)
    skip = _frame_skip(named)
    old = latest.removeprefix("ALE/").replace("-v5", f"{'NoFrameskip' * (skip == 1)}-v{named.version}")
    name = old if old in gymnasium.registry else latest
    registered = gymnasium.registry[name].kwargs
    wanted = {"frameskip": skip, "repeat_action_probability": _STICKINESS.get(named.version)}
    kwargs = {key: value for key, value in wanted.items() if value not in (None, registered[key])}
    words = [f"env.kwargs.{key}={value}" for key, value in kwargs.items()]
    return " ".join([f"env.id={UNPROCESSED_PREFIX}{name}", *["env.kwargs.obs_type=ram"] * named.ram, *words])
