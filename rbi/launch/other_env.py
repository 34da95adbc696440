"""What becomes of a config's values that suit only its own Atari game, when an override names another."""

import json
import logging
from collections.abc import Sequence
from pathlib import Path

from rbi.config.settings import Settings, split_start
from rbi.config.sources import Tree, config_path, flatten, preset_paths, read_overrides
from rbi.envs.atari import UNPROCESSED_PREFIX, parse_id
from rbi.notes import note_once
from rbi.store.run import Run

log = logging.getLogger(__name__)

_UNSET = {"env.crop": [0, 0], "stop.score": None}


def overrides_for(
    settings: Settings, config: str, tree: Tree, overrides: Sequence[str], runs: Sequence[Tree]
) -> list[str]:
    """Those that take a preset's crop and winning score away from another Atari game, with a note.

    The values stay, also with a note, in a user's own file, or if one of the `runs` of that game has them.
    The score also stays if nothing else would end the run.
    """
    env = settings.env
    written, given = flatten(tree), flatten(read_overrides(overrides))
    own = str(written.get("env.id", env.id))
    own_game, game = (parse_id(name.removeprefix(UNPROCESSED_PREFIX)) for name in (own, env.id))
    if not (own_game and game) or own_game.rom == game.rom:
        return []
    values = {
        key: written[key]
        for key, unset in _UNSET.items()
        if key not in given and written.get(key, unset) != unset
    }
    begun = [run for run in map(flatten, runs) if run["env.id"] == env.id]
    may_drop = config_path(config) in preset_paths().values()
    kept = {key: x for key, x in values.items() if not may_drop or any(run.get(key) == x for run in begun)}
    if "stop.score" in values and settings.stop.model_dump(exclude_none=True).keys() == {"score"}:
        kept["stop.score"] = values["stop.score"]
    dropped = {key: _UNSET[key] for key in values if key not in kept}
    if kept:
        note_once(f"{config} is written for {own}, and {env.id} gets its {' and '.join(_words(kept))}")
    if dropped:
        note_once(f"{config} is written for {own}, so other games get {' and '.join(_words(dropped))}")
    return _words(dropped)


def source_configs(settings: Settings) -> dict[str, Tree]:
    """Those of the runs whose weights or data a run takes, by their paths."""
    parent = [split_start(settings.start_from)[0]] if settings.start_from else []
    paths = [path for path in (*parent, *settings.offline.runs) if Run.exists(Path(path))]
    return {path: Run.open(Path(path)).manifest.config for path in paths}


def warn_of_other_crops(settings: Settings) -> None:
    """Frames have the same shape with any crop, so no check of the spaces sees it."""
    crop = list(settings.env.crop)
    for path, config in source_configs(settings).items():
        if (theirs := config["env"].get("crop", _UNSET["env.crop"])) != crop:
            log.warning("%s has env.crop=%s, so it saw other frames than this run's %s", path, theirs, crop)


def _words(values: Tree) -> list[str]:
    return [f"{key}={json.dumps(value, separators=(',', ':'))}" for key, value in values.items()]
