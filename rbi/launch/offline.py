"""Checks that other runs' data suits a run, before anything starts."""

import contextlib
import logging
from pathlib import Path

from rbi.agents.settings import AgentSettings
from rbi.config.settings import NO_ENV
from rbi.config.sources import flatten
from rbi.errors import DamagedFileError, UsageError
from rbi.learner.data.chosen_episodes import choose_episodes
from rbi.spaces.description import Spaces
from rbi.store.run import Run
from rbi.store.shard_file import read_shard_meta
from rbi.store.trajectories import stored_shards

log = logging.getLogger(__name__)

_MUST_AGREE = (
    *("observation_shape", "observation_dtype", "observation_parts", "png"),
    *("action_kind", "action_size", "action_parts", "action_low", "action_high"),
)


def require_data(settings: AgentSettings) -> None:
    """As training starts. `rbi init` needs none, since `rbi learn` may name it."""
    if settings.needs_data and not settings.offline.runs and settings.offline.updates is None:
        raise UsageError(
            f"Agent {settings.agent} learns from stored episodes, so give --data RUN. Any run serves, and "
            "`rbi import` makes one of a Minari data set. For players alone, give offline.updates=0."
        )


def check_sources(path: Path, settings: AgentSettings, spaces: Spaces) -> None:
    stop = settings.stop
    if settings.offline.only and stop.env_steps and not (stop.updates or stop.minutes):
        raise UsageError(
            "With no players, stop.env_steps is never reached. Set stop.updates or stop.minutes."
        )
    if settings.offline.episodes and not settings.offline.runs:
        raise UsageError(
            "offline.episodes chooses among stored episodes, so it needs --data or --warm-start."
        )
    for name in settings.offline.runs:
        source = Run.open(Path(name))
        if path.resolve().is_relative_to(source.path.resolve()):
            raise UsageError(
                f"{name} is never changed, so the run that learns from it needs a folder of its own."
            )
        config = source.manifest.config
        full = config["env"].get("full_action_space", False)
        if (
            not settings.env.is_absent
            and full != settings.env.full_action_space
            and source.spaces.action_names != spaces.action_names
        ):
            raise UsageError(
                f"{name} was played with env.full_action_space={str(full).lower()}, "
                "so its actions mean something else in this run. Give the same value."
            )
        if found := disagreement(source.spaces, spaces):
            ours = settings.offline.runs[0] if settings.env.is_absent else settings.env.id
            raise UsageError(
                f"{name} ({config['env']['id']}) has the {found[0]} {found[1]}, but {ours} has {found[2]}."
            )
        both_known = NO_ENV not in (config["env"]["id"], settings.env.id)
        if both_known and (config["env"]["id"], config["env"]["kwargs"]) != (
            settings.env.id,
            settings.env.kwargs,
        ):
            log.warning(
                "%s was played on %s %s, which is not this run's environment",
                name,
                config["env"]["id"],
                config["env"]["kwargs"] or "",
            )
        if (masks := config["env"].get("action_mask")) and not settings.env.action_mask:
            log.warning("%s has action masks, which this run does not use: env.action_mask=%s", name, masks)
        if settings.env.action_mask and not masks:
            raise UsageError(
                f"{name} has no action masks, so a run with env.action_mask cannot learn from it."
            )
        if missing := set(settings.trained_fields) - _stored_fields(source):
            raise UsageError(
                f"Agent {settings.agent} trains on the field '{min(missing)}', "
                f"which {name} ({config['agent']}) did not store."
            )
        for key in settings.keys_behind_fields:
            if (theirs := flatten(config).get(key)) != (ours := flatten(settings.model_dump())[key]):
                raise UsageError(f"{name} was played with {key}={theirs}, so {key} cannot be {ours}.")
        if settings.offline.episodes:
            choose_episodes(source, settings.offline.episodes)
        if settings.replay.steps < 2 * source.most_shard_steps:
            raise UsageError(
                f"replay.steps must be at least {2 * source.most_shard_steps} to hold the shards of {name}."
            )


def disagreement(theirs: Spaces, ours: Spaces) -> tuple[str, object, object] | None:
    """The first key that keeps data from serving, with both values."""
    pairs = ((key, getattr(theirs, key), getattr(ours, key)) for key in _MUST_AGREE)
    return next((each for each in pairs if each[1] != each[2]), None)


def _stored_fields(source: Run) -> set[str]:
    for shard in stored_shards(source.trajectories):
        with contextlib.suppress(DamagedFileError, FileNotFoundError):
            return set(read_shard_meta(shard.path(source.trajectories)).fields)
    raise UsageError(f"{source.path} has no training shards to learn from.")
