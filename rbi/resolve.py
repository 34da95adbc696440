"""Turns a config, or that of a stored run, into its agent's checked settings."""

import os
from collections.abc import Sequence
from pathlib import Path

from rbi.agents import parse_settings
from rbi.agents.settings import AgentSettings
from rbi.config.bundled import locate_run
from rbi.config.own_code import extend_import_path
from rbi.config.resume import changes, refuse, shapes_learning
from rbi.config.section import Section
from rbi.config.settings import split_start
from rbi.config.sources import Tree, flatten, merge, read_overrides
from rbi.envs.atari_rules import note_departures, stickiness_from_id
from rbi.envs.make import canonical_id
from rbi.errors import UsageError
from rbi.provenance import offering_copy
from rbi.store.run import Run


def stored_settings(run: Run, overrides: Sequence[str] = ()) -> AgentSettings:
    """The run's settings, with overrides that may only touch the keys that a resume may change."""
    with offering_copy(run):
        settings = resolve_settings(run.manifest.config, overrides)
    check_agrees(run, settings)
    return settings


def resolve_settings(tree: Tree, overrides: Sequence[str], *nearby: Path) -> AgentSettings:
    tree = merge(tree, given := read_overrides(overrides))
    if sticky := stickiness_from_id(tree):
        tree = merge(tree, {"env": {"sticky_actions": sticky}})
    settings = parse_settings({**tree, "python_path": extend_import_path(tree, nearby)})
    _refuse_unset_sections(settings, given)
    env = settings.env.model_copy(update={"id": canonical_id(settings.env.id)})
    if env.id != settings.env.id:  # The id as it was given is not stored.
        note_departures(settings.env.id, env)
    runs = dict.fromkeys(os.path.abspath(locate_run(Path(name))) for name in settings.offline.runs)
    offline = settings.offline.model_copy(update={"runs": tuple(runs)})
    start_from = settings.start_from and _in_full(settings.start_from)
    evaluation = settings.eval.model_copy(update={"cpu_share": 0.0}) if env.is_absent else settings.eval
    return settings.model_copy(
        update={"env": env, "offline": offline, "start_from": start_from, "eval": evaluation}
    )


def _in_full(start_from: str) -> str:
    """So that it means the same from any folder, and two spellings give one run."""
    run, version = split_start(start_from)
    return f"{os.path.abspath(locate_run(Path(run)))}:{version}"


def _refuse_unset_sections(settings: AgentSettings, given: Tree) -> None:
    """In a file, an empty section changes nothing. Whoever types `stop=null` expects more."""
    for key, value in flatten(given).items():
        section: object = settings
        for name in key.split("."):
            section = getattr(section, name, None)
        if value is None and isinstance(section, Section):
            keys = ", ".join(f"{key}.{name}" for name in type(section).model_fields)
            raise UsageError(f"'{key}' is a section, and cannot be unset. Its keys are {keys}.")


def check_agrees(run: Run, settings: AgentSettings) -> None:
    refuse(contradictions(run, settings))


def contradictions(run: Run, settings: AgentSettings) -> dict[str, tuple[str, str]]:
    """The keys that differ from the run's and that a resume may not change, with both values."""
    config = run.manifest.config
    if config["agent"] == settings.agent:  # Else the stored agent's code need not run.
        config = parse_settings(config).model_dump(mode="json")  # Newer keys take their defaults.
    changed = changes(config, settings.model_dump(mode="json"))
    return {key: values for key, values in changed.items() if shapes_learning(key)}
