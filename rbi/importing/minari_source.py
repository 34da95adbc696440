"""Reads a Minari data set that is on this machine. It runs no code that the set names."""

import importlib
import json
import logging
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from gymnasium import spaces as gym_spaces
from gymnasium.envs.registration import EnvSpec

from rbi.config.home import expand_home
from rbi.config.own_code import describe
from rbi.config.sources import Tree
from rbi.envs.absent import OnlySpaces
from rbi.envs.spec import settings_from
from rbi.errors import UsageError, suggestion
from rbi.export.destination import import_extra
from rbi.export.minari_dataset import ESCAPED_SLASH, OWN_METADATA
from rbi.importing.writer import Source
from rbi.spaces.wrapper_state import WrapperState
from rbi.store.origin import Imported

log = logging.getLogger(__name__)

_METADATA = "metadata.json"
_CREDITS = ("description", "algorithm_name", "author", "code_permalink")


def read_minari(name: str) -> tuple[Source, int]:
    """`name` is an id or a folder. Returns the number of episodes too."""
    import_extra("minari", "minari", "A Minari data set")
    folder = _locate(name)
    try:
        metadata = json.loads((folder / _METADATA).read_text())
        _require_spaces(name, metadata)
        dataset = importlib.import_module("minari").MinariDataset(folder)
        own = metadata.get(OWN_METADATA, {})
        state = WrapperState.model_validate(own.get("wrapper_state", {}))
        env = dict(own["env"]) if own else env_settings(dataset.env_spec)
        evaluation_env = _evaluation_env(metadata)
    except UsageError:
        raise
    except Exception as error:  # Minari meets a damaged file with any kind of error.
        raise UsageError(f"Minari cannot read {folder}: {describe(error)}") from None
    about = {key: _text(metadata[key]) for key in _CREDITS if metadata.get(key)}
    spaces = OnlySpaces(_unescaped(dataset.observation_space), dataset.action_space)
    record = Imported(source=dataset.id, about=about, evaluation_env=evaluation_env)
    return Source(record, _episodes(dataset), spaces, env, state), dataset.total_episodes


def _evaluation_env(metadata: Mapping[str, Any]) -> Tree:
    if OWN_METADATA in metadata:
        return dict(metadata[OWN_METADATA].get("evaluation_env", {}))
    spec = metadata.get("eval_env_spec")
    return env_settings(EnvSpec.from_json(spec)) if spec else {}


def env_settings(spec: EnvSpec | None) -> Tree:
    try:
        return settings_from(spec) if spec else {}
    except UsageError as error:
        log.warning("note: the environment cannot be recorded, since %s", error)
        return {}


def _locate(name: str) -> Path:
    """The folder with the metadata."""
    given = expand_home(Path(name))
    root = Path(os.environ.get("MINARI_DATASETS_PATH") or Path.home() / ".minari" / "datasets")
    for folder in (given / "data", given, root / name / "data"):
        if (folder / _METADATA).is_file():
            return folder
    if given.is_dir():
        inside = [str(given / each) for each in _ids_under(given)]
        advice = f" It holds {', '.join(inside[:10])}." if inside else ""
        raise UsageError(f"{given} is no Minari data set: it has no data/{_METADATA}.{advice}")
    raise UsageError(
        f"'{name}' is no folder, and no Minari data set in {root} (MINARI_DATASETS_PATH)."
        f"{suggestion(name, _ids_under(root))} rbi downloads none: `minari download ID` does."
    )


def _ids_under(root: Path) -> list[str]:
    found = (path for depth in (1, 2, 3) for path in root.glob(f"{'*/' * depth}data/{_METADATA}"))
    return sorted(str(path.parents[1].relative_to(root)) for path in found)


def _require_spaces(name: str, metadata: Mapping[str, Any]) -> None:
    """Where they are not recorded, Minari builds whatever the spec names, to ask it."""
    if "observation_space" in metadata and "action_space" in metadata:
        return
    spec = json.loads(metadata["env_spec"])
    if not str(spec["entry_point"]).startswith("gymnasium.envs.") or spec.get("additional_wrappers"):
        raise UsageError(
            f"{name} does not record its spaces, so Minari would run {spec['entry_point']} to find them. If "
            "you trust that, load the set in Python, and give it to rbi.write_run with its environment."
        )


def _episodes(dataset: Any) -> Iterator[dict[str, Any]]:
    storage, numbers = dataset.storage, range(dataset.total_episodes)
    done = 0
    try:
        for episode, about in zip(
            storage.get_episodes(numbers), storage.get_episode_metadata(numbers), strict=True
        ):
            yield {**_unescaped(episode), "seed": about.get("seed"), "options": about.get("options")}
            done += 1
    except Exception as error:
        raise UsageError(f"Minari cannot read episode {done} of {dataset.id}: {describe(error)}") from None


def _unescaped(nested: Any) -> Any:
    """Observations, infos or a space, with the slashes in their names that an export had to escape."""
    if isinstance(nested, dict | gym_spaces.Dict):
        return type(nested)(
            [(key.replace(ESCAPED_SLASH, "/"), _unescaped(each)) for key, each in nested.items()]
        )
    return type(nested)(map(_unescaped, nested)) if isinstance(nested, tuple | gym_spaces.Tuple) else nested


def _text(value: Any) -> str:
    return ", ".join(map(str, value)) if isinstance(value, list) else str(value)
