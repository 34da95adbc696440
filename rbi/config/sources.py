"""Reads presets, YAML files and KEY=VALUE overrides into nested dictionaries."""

import codecs
import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.events import AliasEvent, CollectionEndEvent, CollectionStartEvent

from rbi.config.bundled import PRESETS
from rbi.errors import UsageError, suggestion

Tree = dict[str, Any]

MAX_FILE_BYTES = 64 * 1024
MAX_DEPTH = 12
MAX_ALIASES = 10


def preset_paths() -> dict[str, Path]:
    return {path.stem: path for path in sorted(PRESETS.glob("*.yaml"))}


def config_path(source: str) -> Path:
    """The preset or the file that `source` names."""
    return preset_paths().get(source.lower()) or Path(source).expanduser()


def read_config(source: str) -> Tree:
    path = config_path(source)
    try:
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except (FileNotFoundError, IsADirectoryError):
        raise UsageError(
            f"'{source}' is neither a preset nor a file.{suggestion(source, preset_paths())} "
            "`rbi configs` lists the presets."
        ) from None
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from None
    if len(data) > MAX_FILE_BYTES:
        raise UsageError(f"{path} is larger than {MAX_FILE_BYTES // 1024} KiB, the limit for a config.")
    tree = _parse(_decode(data), str(path))
    if not isinstance(tree, dict):
        raise UsageError(f"{path} must hold settings, one `key: value` a line.")
    return _nest(tree, str(path))


def is_override(word: str) -> bool:
    return "=" in word and not os.path.isfile(os.path.expanduser(word))


def read_overrides(overrides: Iterable[str]) -> Tree:
    """Read KEY=VALUE words. A later one wins."""
    tree: Tree = {}
    for override in overrides:
        key, equals, text = override.partition("=")
        if not equals or not key.strip():
            raise UsageError(f"'{override}' is not an override. Write KEY=VALUE, as in stop.minutes=10.")
        if not text.strip():
            raise UsageError(f"'{override}' has no value. Write {key}=null to unset it.")
        tree = merge(tree, _nest({key.strip(): _parse(text, f"'{override}'")}, f"'{override}'"))
    return tree


def merge(base: Mapping[str, Any], top: Mapping[str, Any]) -> Tree:
    merged = dict(base)
    for key, value in top.items():
        below = merged.get(key)
        if isinstance(below, dict) and (value is None or isinstance(value, dict)):
            merged[key] = merge(below, value or {})
        else:
            merged[key] = value
    return merged


def flatten(tree: Mapping[str, Any], prefix: str = "") -> Tree:
    """Return the leaves under their dotted keys."""
    leaves: Tree = {}
    for key, value in tree.items():
        if isinstance(value, dict) and value:
            leaves |= flatten(value, f"{prefix}{key}.")
        else:
            leaves[f"{prefix}{key}"] = value
    return leaves


def _nest(tree: Mapping[Any, Any], origin: str) -> Tree:
    """Turn dotted keys, such as `env.id`, into sections."""
    nested: Tree = {}
    for (*sections, leaf), value in _leaves(tree, (), origin):
        node = nested
        for section in sections:
            if node.get(section) is None:
                node[section] = {}
            node = node[section]
            if not isinstance(node, dict):
                raise UsageError(f"{origin}: '{section}' is both a value and a section.")
        node.setdefault(leaf, value)
    if (twice := _set_twice(tree)) is not None:
        raise UsageError(f"{origin}: '{twice}' is set twice.")
    return nested


def _leaves(
    tree: Mapping[Any, Any], above: tuple[str, ...], origin: str
) -> Iterator[tuple[tuple[str, ...], Any]]:
    verbatim = above[:2] == ("env", "kwargs")  # Those keys are the environment's own.
    for key, value in tree.items():
        if verbatim and not isinstance(key, str):
            raise UsageError(f"{origin}: the key {key!r} in env.kwargs must be text, since run.json is JSON.")
        path = (*above, *([key] if verbatim else str(key).split(".")))
        yield from _leaves(value, path, origin) if isinstance(value, dict) and value else [(path, value)]


def _set_twice(tree: Mapping[Any, Any]) -> str | None:
    seen: set[str] = set()
    for key, value in tree.items():
        for dotted in flatten({key: value}):
            if dotted in seen:
                return dotted
            seen.add(dotted)
    return None


def _decode(data: bytes) -> str:
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return data.decode("utf-16", errors="replace")
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError:
        return data.decode("cp1252", errors="replace")


def _parse(text: str, origin: str) -> Any:
    """Parse YAML 1.2, in which 1e6 is a number."""
    try:
        _refuse_endless(text, origin)
        return YAML(typ="safe", pure=True).load(text)
    except MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise UsageError(f"{origin}{line}: {error.problem}.") from None
    except (YAMLError, ValueError, TypeError) as error:
        raise UsageError(f"{origin} is not valid YAML: {error}") from None


def _refuse_endless(text: str, origin: str) -> None:
    open_anchors: list[str | None] = []
    aliases = 0
    for event in YAML(typ="safe", pure=True).parse(text):
        if isinstance(event, CollectionStartEvent):
            open_anchors.append(event.anchor)
        elif isinstance(event, CollectionEndEvent):
            open_anchors.pop()
        aliases += isinstance(event, AliasEvent)
        contains_itself = isinstance(event, AliasEvent) and event.anchor in open_anchors
        if len(open_anchors) > MAX_DEPTH or aliases > MAX_ALIASES or contains_itself:
            raise UsageError(
                f"{origin}, line {event.start_mark.line + 1}: "
                f"a config may nest {MAX_DEPTH} deep and use {MAX_ALIASES} aliases."
            )
