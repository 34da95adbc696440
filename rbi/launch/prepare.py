"""From what the user gave to a run that jobs can use. All of it is checked before anything is written."""

import contextlib
import functools
import json
import logging
import os
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from rbi.agents import AGENTS
from rbi.agents.settings import AgentSettings
from rbi.config.bundled import is_bundled
from rbi.config.corrections import DEFAULTS_VERSION, as_first_released, uncorrected
from rbi.config.own_code import describe
from rbi.config.settings import EnvSettings
from rbi.config.sources import (
    Tree,
    config_path,
    flatten,
    merge,
    parse_file,
    preset_paths,
    read_config,
    read_overrides,
)
from rbi.config.validation import InvalidSettingsError, validate
from rbi.envs.atari_rules import note_departures, stickiness_from_id
from rbi.envs.make import check_unchanged, probe
from rbi.errors import UsageError
from rbi.launch import data_env, other_env, resizing
from rbi.launch.offline import check_sources
from rbi.launch.parent import check_fits, read_start
from rbi.launch.presets import preset_of
from rbi.launch.scaling import suited_to_own_agent, with_scaling
from rbi.launch.wrapper_state import with_wrapper_state
from rbi.machine.git import read_checkout
from rbi.machine.identity import is_supervised
from rbi.machine.shutdown import Shutdown
from rbi.provenance import offering_copy, present_code, record_changes
from rbi.resolve import check_agrees, resolve_settings
from rbi.resolve import stored_settings as stored_settings
from rbi.spaces.description import Spaces
from rbi.store.lease import Lease
from rbi.store.origin import Origin
from rbi.store.retry import retry_or_give_up
from rbi.store.run import Run
from rbi.store.snapshots import encode_first

log = logging.getLogger(__name__)

CheckMemory = Callable[[AgentSettings, Spaces], None]


def load_settings(
    config: str, overrides: Sequence[str] = (), nearby: Path | None = None, runs: Sequence[Tree] = ()
) -> AgentSettings:
    """`nearby` is one more folder in which the user's modules may lie. `runs` are a study's old configs."""
    tree = read_config(config)
    settings = _settings_of(tree, config, overrides, nearby)
    if adopted := data_env.overrides_for(settings, config, overrides):
        overrides = [*adopted, *overrides]
        settings = _settings_of(tree, config, overrides, nearby)
    runs = [*runs, *other_env.source_configs(settings).values()]
    if more := other_env.overrides_for(settings, config, tree, overrides, runs):
        settings = _settings_of(tree, config, [*overrides, *more], nearby)
    chosen = flatten(
        merge({} if config_path(config) in preset_paths().values() else tree, read_overrides(overrides))
    )
    if chosen.get("env.id") == settings.env.id and "env.sticky_actions" not in chosen:
        note_departures(settings.env.id, settings.env)
    return settings


def without_sticky_id(config: str, overrides: Sequence[str]) -> list[str]:
    """These overrides as the first release took them: a -v0 id had no sticky actions."""
    from_id = stickiness_from_id(merge(read_config(config), read_overrides(overrides)))
    return [*overrides, *["env.sticky_actions=0"] * bool(from_id)]


def settings_for(path: Path, config: str | None, overrides: Sequence[str]) -> AgentSettings:
    """Those of `config`, or with none, of the run."""
    if not Run.exists(path):
        if not config:
            raise UsageError(f"{path} is not a run yet, so give a CONFIG. `rbi configs` lists the presets.")
        return load_settings(config, overrides)
    run = Run.open(path)
    with offering_copy(run):
        if config:
            return _settings_to_resume(run, config, overrides)
        settings = resolve_settings(run.manifest.config, overrides)
    if not resizing.new_sizes(run, settings):
        check_agrees(run, settings)
    return settings


def _settings_to_resume(run: Run, config: str, overrides: Sequence[str]) -> AgentSettings:
    """Where rbi has corrected a value that the user did not choose, the run keeps its own."""
    tree = read_config(config)
    manifest = run.manifest
    if manifest.defaults_version == 0:
        overrides = without_sticky_id(config, overrides)
    settings = _settings_of(tree, config, overrides)
    if adopted := data_env.overrides_for(settings, config, overrides, manifest.config):
        overrides = [*adopted, *overrides]
        settings = _settings_of(tree, config, overrides)
    if more := other_env.overrides_for(settings, config, tree, overrides, [manifest.config]):
        overrides = [*overrides, *more]
        settings = _settings_of(tree, config, overrides)
    if settings.agent != manifest.config["agent"] or manifest.defaults_version >= DEFAULTS_VERSION:
        return settings
    released = as_first_released(tree, config_path(config).stem, settings.agent)
    former = flatten(_settings_of(released, config, overrides).model_dump(mode="json"))
    now = flatten(settings.model_dump(mode="json"))
    stored = flatten(manifest.config)  # It lacks the keys that are newer than the run.
    kept = [
        f"{key}={json.dumps(value)}"
        for key, value in sorted(former.items())
        if now[key] != value and stored.get(key, value) == value
    ]
    if not kept:
        return settings
    log.warning("note: %s began with an earlier rbi's values, and keeps them: %s", run.path, " ".join(kept))
    return _settings_of(tree, config, [*overrides, *kept])


def _settings_of(
    tree: Tree, config: str, overrides: Sequence[str], nearby: Path | None = None
) -> AgentSettings:
    path = config_path(config)
    folders = [path.parent, *filter(None, [nearby])]
    try:
        if (plain := uncorrected(tree, path.stem)) != tree:
            settings = resolve_settings(plain, overrides, *folders)
            if not isinstance(settings, AGENTS[tree["agent"]]):  # An override has named another agent.
                return settings
        return resolve_settings(tree, overrides, *folders)
    except InvalidSettingsError as error:
        if path in preset_paths().values() or not path.is_file():  # A pipe cannot be read again.
            raise
        overridden = flatten(read_overrides(overrides))
        lines = {key: line for key, line in parse_file(config).lines.items() if key not in overridden}
        raise error.with_lines(str(path), lines) from None


def create_run(path: Path, settings: AgentSettings, checked: Spaces | None = None) -> Run:
    """`checked` is what `check_new_run` has given."""
    return create_runs([(path, settings, checked)])[0]


def create_runs(planned: Iterable[tuple[Path, AgentSettings, Spaces | None]]) -> list[Run]:
    """Git is asked once for all of them, and a parent that is still training gives each the same weights."""
    ask_git = functools.cache(read_checkout)
    start_of = functools.cache(read_start)
    runs = []
    for path, settings, checked in planned:
        spaces = checked or check_new_run(path, settings)
        origin = Origin.of(*present_code(settings.model_dump(mode="json"), ask_git))
        if settings.start_from:
            start = start_of(settings.start_from)
            origin = origin.with_parent(start.record, encode_first(start.snapshot.weights))
        runs.append(Run.create(path, settings, spaces, origin._replace(preset=preset_of(settings))))
    return runs


def check_new_run(path: Path, settings: AgentSettings, check_memory: CheckMemory | None = None) -> Spaces:
    spaces = _check_settings(path, settings, check_memory)
    Run.require_unused(path)
    return spaces


def _check_settings(path: Path, settings: AgentSettings, check_memory: CheckMemory | None) -> Spaces:
    spaces, layers = probe(settings.env, inherited_spaces(settings), for_new_run=True)
    settings.check_spaces(spaces)
    start = read_start(settings.start_from) if settings.start_from else None
    spaces = with_scaling(spaces, settings, start.run.spaces if start else None)
    if check_memory:
        check_memory(settings, spaces)
    _check_own_networks(settings, spaces)
    if start:
        check_fits(start, settings, spaces)
    elif settings.agent not in AGENTS:
        spaces = suited_to_own_agent(spaces, settings)
    spaces = with_wrapper_state(spaces, settings, layers)
    check_sources(path, settings, spaces)
    other_env.warn_of_other_crops(settings)
    return spaces


def inherited_spaces(settings: AgentSettings) -> Spaces | None:
    """Those of the run whose weights or data it takes, and whose images it must read the same way round."""
    if settings.start_from:
        return read_start(settings.start_from).run.spaces
    return Run.open(Path(settings.offline.runs[0])).spaces if settings.offline.runs else None


def _check_own_networks(settings: AgentSettings, spaces: Spaces) -> None:
    """A folder that is made for an agent which cannot be built would refuse the corrected settings."""
    if settings.agent in AGENTS and not getattr(getattr(settings, "network", None), "encoder", None):
        return
    from rbi.agents.interface import build_agent
    from rbi.launch.sketch import is_large

    validate(settings.model_dump(mode="json"), type(settings), {})  # Its defaults must survive being stored.
    try:
        if not is_large(settings, spaces):  # This machine need not be the one that will hold it.
            build_agent(settings, spaces)
    except UsageError:
        raise
    except Exception as error:  # The agent's own code may raise anything.
        raise UsageError(f"agent: cannot build '{settings.agent}': {describe(error)}") from None


def open_to_resume(
    path: Path, settings: AgentSettings, check_memory: CheckMemory | None = None, *, dry_run: bool = False
) -> Run:
    """A run that has learned nothing takes new sizes here."""
    run = Run.open(path)
    if not (changed := resizing.new_sizes(run, settings)):
        check_agrees(run, settings)
    if resizing.keeps_files(changed):
        spaces = run.spaces
        check_environment(run, settings.env)
        check_sources(path, settings, spaces)
        if check_memory:
            check_memory(settings, spaces)
    else:
        with offering_copy(run):
            spaces = _check_settings(path, settings, check_memory)
    if changed:
        resizing.require_idle(run, settings, changed)
    if dry_run or not changed:
        return run
    require_writable(run)
    return resizing.resize(run, settings, spaces, changed)


def check_environment(run: Run, env: EnvSettings) -> None:
    with offering_copy(run):
        check_unchanged(env, run.spaces)


def take_over(run: Run, settings: AgentSettings, shutdown: Shutdown, *, reopen: bool) -> Lease:
    """Take the learner's lease. Unless a parent has, store the settings. With `reopen`, clear an old stop."""
    seconds = settings.learner.give_up_seconds
    if is_supervised():  # It waits for players without limit, but not for a disk.
        seconds = run.manifest.config["learner"]["give_up_seconds"]
    retry_or_give_up(lambda: require_writable(run), shutdown, seconds)
    lease = Lease(run, settings.store.lease_seconds, shutdown, seconds)

    def settle_in() -> None:
        lease.check()
        run.replace_settings(settings)
        if reopen:
            run.clear_stop()

    if not is_supervised():
        lease.retry(settle_in)
    lease.retry(lambda: record_changes(run))
    with contextlib.suppress(OSError):
        run.reserve_stop()
    return lease


def require_writable(run: Run) -> None:
    run.hold()  # It raises the error of a failing server, to which os.access would only say no.
    if is_bundled(run.path):
        raise UsageError(f"{run.path} is the sample that comes with rbi, so it is only read. Use a copy.")
    if not os.access(run.path, os.W_OK):
        raise UsageError(f"{run.path} is read-only.")
    run.make_folders()
