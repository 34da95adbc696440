"""Finds the user's own source files behind some modules, by reading their imports. It runs none of them."""

import ast
import functools
import importlib.util
import logging
import re
import sys
import warnings
from collections import deque
from collections.abc import Iterable, Iterator
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from typing import NamedTuple

from rbi.config.own_code import SCRIPT
from rbi.notes import note_once

log = logging.getLogger(__name__)

MOST_FILES = 500

_INSTALLED = {"site-packages", "dist-packages"}
_IMPORT_PATH = re.compile(r"([^\W\d][\w.]*):[^\W\d][\w.]*")  # As `gymnasium.register` takes.

_last_read: dict[str, tuple[object, bytes]] = {}


class Source(NamedTuple):
    origin: Path
    content: bytes


def find_sources(modules: Iterable[str]) -> dict[str, Source]:
    """Each under its path from the folder that it is imported from, the nearest to `modules` first."""
    sources: dict[str, Source] = {}
    specs: dict[str, ModuleSpec | None] = {}
    pending = deque(modules)
    while pending and len(sources) < MOST_FILES:
        for name in _with_packages(pending.popleft()):
            if name in specs:
                continue
            spec = specs[name] = _own_spec(name, specs)
            if spec is None or (content := _read(spec)) is None:
                continue
            is_package = spec.submodule_search_locations is not None
            path = name.replace(".", "/") + ("/__init__.py" if is_package else ".py")
            sources[path] = Source(Path(str(spec.origin)), content)
            _warn_if_stale(name, *sources[path])
            imported = _imports(content, name if is_package else name.rpartition(".")[0])
            pending += (
                each for each in imported if each.partition(".")[0] != SCRIPT
            )  # Each job has another.
    if len(sources) >= MOST_FILES:
        note_once(f"a run keeps and compares only the first {MOST_FILES} files of your code")
    return sources


def _with_packages(module: str) -> list[str]:
    """Importing a.b runs a too."""
    parts = module.split(".")
    return [".".join(parts[: depth + 1]) for depth in range(len(parts))] if all(parts) else []


def _own_spec(name: str, known: dict[str, ModuleSpec | None]) -> ModuleSpec | None:
    """None for a library, for rbi, and for a name that is no module."""
    package, _, last = name.rpartition(".")
    try:
        if package:
            folders = getattr(known[package], "submodule_search_locations", None)
            spec = PathFinder.find_spec(last, list(folders)) if folders else None
        elif name == "rbi" or name in sys.stdlib_module_names:
            return None
        elif name == SCRIPT:  # A script has no spec.
            script = getattr(sys.modules[name], "__file__", None)
            spec = importlib.util.spec_from_file_location(name, script) if script else None
        else:
            spec = importlib.util.find_spec(name)
    except (ImportError, ValueError, SyntaxError):
        return None
    return None if spec is None or _is_installed(spec) else spec


def _is_installed(spec: ModuleSpec) -> bool:
    if spec.origin is None:  # A package with no __init__.py may lie in several places.
        return False
    place = Path(spec.origin).parent if spec.submodule_search_locations else Path(spec.origin)
    by_pip_target = place.parent.glob(f"{spec.name}-*.dist-info/RECORD")
    return bool(_INSTALLED & set(place.parts)) or any(by_pip_target)


def _read(spec: ModuleSpec) -> bytes | None:
    """Through the loader, since the file may lie in a zip."""
    if not (spec.origin or "").endswith(".py") or not (read := getattr(spec.loader, "get_data", None)):
        return None
    try:
        return read(spec.origin)
    except OSError:
        return None


@functools.lru_cache(2 * MOST_FILES)
def _imports(content: bytes, package: str) -> tuple[str, ...]:
    """Every name that may be a module, also within functions."""
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(content)
    except (SyntaxError, ValueError):
        return ()
    return tuple(dict.fromkeys(name for node in ast.walk(tree) for name in _named_by(node, package)))


def _named_by(node: ast.AST, package: str) -> Iterator[str]:
    match node:
        case ast.Import(names):
            yield from (each.name for each in names)
        case ast.ImportFrom(module, names, level):
            above = package.rsplit(".", level - 1)[0] if level else None
            base = ".".join(filter(None, [above, module]))
            yield from (base if each.name == "*" else f"{base}.{each.name}" for each in names)
        case ast.Constant(str(text)) if found := _IMPORT_PATH.fullmatch(text):
            yield found[1]
        case ast.Call(
            ast.Attribute(attr="import_module") | ast.Name("import_module"), [ast.Constant(str(name)), *_]
        ):
            yield package + name if name.startswith(".") else name


def _warn_if_stale(name: str, origin: Path, content: bytes) -> None:
    """A notebook goes on running a module as it was when it was imported. A reload gives it a new spec."""
    if module := sys.modules.get(name):
        loaded = getattr(module, "__spec__", None) or module
        earlier_loaded, earlier = _last_read.get(name, (None, content))
        _last_read[name] = loaded, content
        if earlier_loaded is loaded and earlier != content:
            log.warning(
                "note: %s has changed since this process imported it. Reload it, or what runs here "
                "is not the code that is recorded",
                origin,
            )
