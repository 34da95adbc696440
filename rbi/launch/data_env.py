"""Gives a run the environment in which its data was played, in place of a preset's."""

import json
from collections.abc import Sequence
from pathlib import Path

from rbi.agents.settings import AgentSettings
from rbi.config.settings import NO_ENV, EnvSettings
from rbi.config.sources import Tree, config_path, flatten, merge, preset_paths, read_overrides
from rbi.config.validation import validate_section
from rbi.envs.make import probe_spaces
from rbi.envs.spec import code_named_by, evaluation_env
from rbi.errors import UsageError
from rbi.launch.offline import disagreement
from rbi.notes import note_once
from rbi.store.run import Run

_OF_ONE_ID = (
    *("id", "kwargs", "wrappers", "sticky_actions", "noop_max", "full_action_space", "frame_size", "crop"),
    *("max_frames", "score_cap"),
)
_OF_THE_DATA = ("action_repeat", "channels_first", "action_mask")


def overrides_for(
    settings: AgentSettings, config: str, overrides: Sequence[str], resumed: Tree | None = None
) -> list[str]:
    """They go before the user's own. `resumed` is the config of the run, if that has begun.

    Only where the data is imported or the agent is an offline one, whose presets suit any task.
    """
    runs = settings.offline.runs
    if not (runs and Run.exists(Path(runs[0])) and config_path(config) in preset_paths().values()):
        return []
    source = Run.open(Path(runs[0]))
    if not (settings.needs_data or source.manifest.imported):
        return []
    theirs = validate_section(source.manifest.config["env"], EnvSettings, "env.", runs[0])
    if source.manifest.imported:
        theirs = evaluation_env(theirs, source.manifest.imported.evaluation_env)
    given = read_overrides(overrides)
    if "env.id" in flatten(given):
        keys = _OF_THE_DATA + _OF_ONE_ID * (settings.env.id == theirs.id)
        return _words(theirs, keys)
    if resumed:  # Its environment was settled as it began, perhaps on another machine.
        theirs = validate_section(resumed["env"], EnvSettings, "env.", "the run")
    elif why := _why_not_playable(source, theirs, given):
        note_once(f"{why}. So this run has no environment and is not evaluated, unless you give env.id")
        return [*_words(theirs, _OF_THE_DATA), f"env.id={NO_ENV}", "stop.score=null"]
    words = _words(theirs, _OF_THE_DATA + _OF_ONE_ID)
    if theirs.id == settings.env.id or settings.stop.score is None or "stop.score" in flatten(given):
        return words
    endless = settings.stop.model_dump(exclude_none=True).keys() == {"score"}
    note_once(
        f"{config} is written for {settings.env.id}, so the data's {theirs.id} gets stop.score=null"
        + ". Nothing else ends this run: stop.updates=N would" * endless
    )
    return [*words, "stop.score=null"]


def _why_not_playable(source: Run, theirs: EnvSettings, given: Tree) -> str | None:
    if theirs.is_absent:
        return f"{source.path} names no environment"
    if names := code_named_by(theirs):
        return f"{source.path} was played in {theirs.id}, and data may not make rbi run {', '.join(names)}"
    try:
        wanted = merge(theirs.model_dump(mode="json"), given.get("env") or {})
        spaces = probe_spaces(validate_section(wanted, EnvSettings, "env.", "the run"), source.spaces)
    except UsageError as error:
        if given.get("env"):  # The mistake may be the user's.
            raise
        return f"{theirs.id}, in which {source.path} was played, cannot be built ({str(error).rstrip('.')})"
    if found := disagreement(source.spaces, spaces):
        return f"{source.path} has the {found[0]} {found[1]}, but {theirs.id} has {found[2]}"
    return None


def _words(env: EnvSettings, keys: Sequence[str]) -> list[str]:
    values = env.model_dump(mode="json")
    return [f"env.{key}={json.dumps(values[key], ensure_ascii=False)}" for key in keys]
