"""`rbi import`, for episodes that a script or a notebook holds."""

import contextlib
import functools
import logging
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import gymnasium

from rbi.api import StoredRun
from rbi.config.home import expand_home
from rbi.config.own_code import extend_import_path
from rbi.config.settings import NO_ENV, EnvSettings
from rbi.config.sources import Tree, merge, read_overrides
from rbi.config.validation import validate_section
from rbi.envs.absent import OnlySpaces
from rbi.envs.single import make_env
from rbi.errors import UsageError
from rbi.importing.minari_source import env_settings
from rbi.importing.writer import Source, Written, write_episodes
from rbi.machine.interval import Interval
from rbi.store.origin import Imported
from rbi.store.run import Run
from rbi.training import LOG_SECONDS, logging_to_stderr, override_words

log = logging.getLogger(__name__)


def write_run(
    run: str | os.PathLike[str],
    episodes: Iterable[Any],
    env: str | gymnasium.Env | None = None,
    *,
    observation_space: gymnasium.Space | None = None,
    action_space: gymnasium.Space | None = None,
    overrides: Mapping[str, Any] | None = None,
    verbose: bool = True,
) -> StoredRun:
    """Make a new run of episodes, one at a time, and return it. After any error there is no run.

    An episode of T steps is a dictionary, or has attributes, with Minari's names: T + 1 `observations`, and T
    `actions`, `rewards` and `terminations`. It may have `truncations`, `infos` and a `seed`.
    `env`, an id or an environment, says where they were played. With both spaces given, it is not built.
    """
    if isinstance(episodes, Mapping | str) or not isinstance(episodes, Iterable):
        raise UsageError("episodes is a list or a generator, with a dictionary for each episode.")
    if not isinstance(env, str | gymnasium.Env | None) or not isinstance(overrides, Mapping | None):
        raise UsageError("env is an id or a gymnasium.Env, and overrides is a dictionary of settings.")
    path = expand_home(Path(run))
    given = read_overrides(override_words(overrides, serial=True))
    with logging_to_stderr(verbose):
        known = {"id": env} if isinstance(env, str) else env_settings(None if env is None else env.spec)
        if observation_space is None or action_space is None:
            built = env if isinstance(env, gymnasium.Env) else _built(merge({"env": known}, given))
            observation_space = built.observation_space if observation_space is None else observation_space
            action_space = built.action_space if action_space is None else action_space
        if not all(isinstance(space, gymnasium.Space) for space in (observation_space, action_space)):
            raise UsageError("observation_space and action_space are spaces of Gymnasium, such as a Box.")
        spaces = OnlySpaces(observation_space, action_space)
        source = Source(Imported(source="the call of rbi.write_run"), episodes, spaces, known)
        write_episodes(path, source, given, functools.partial(_log_progress, Interval(LOG_SECONDS)))
    return StoredRun(Run.open(path))


def _built(tree: Tree) -> gymnasium.Env:
    settings = validate_section(merge({"id": NO_ENV}, tree["env"]), EnvSettings, "env.", "an import")
    if settings.is_absent:
        raise UsageError("Give the episodes' env, or else their observation_space and action_space.")
    extend_import_path(tree)
    with contextlib.closing(make_env(settings)) as env:
        return env


def _log_progress(line: Interval, written: Written) -> None:
    if line.has_passed():
        log.info("writing: %s episodes, %s steps", f"{written.episodes:,}", f"{written.steps:,}")
