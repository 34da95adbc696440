"""Imports what a config names. Nothing else does, so commands that only read a run never come here."""

import importlib
import importlib.util
import os
import re
import sys
import sysconfig
import traceback
import typing
from collections.abc import Iterable, Iterator, Mapping
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

from rbi.config.sources import flatten
from rbi.errors import UsageError, suggestion
from rbi.machine.identity import is_supervised
from rbi.notes import note_once

FIRST_COPY = "code"
LATER_COPIES = "later-code"
"""The folders of a run that hold copies of the user's code."""

SCRIPT = "__main__"
SCRIPT_FILE = f"{SCRIPT}.py"
"""What a copy calls the script whose classes a run names."""

_NAMING_KEYS = ("agent", "env.id", "env.wrappers", "network.encoder")
_NOT_USERS = ("<", str(Path(__file__).parents[1]) + os.sep, os.path.dirname(importlib.__file__))
_LIBRARIES = (sysconfig.get_path("purelib"), sysconfig.get_path("stdlib"))
_TOP_MODULE = re.compile(r"[^\W\d]\w*(?=[.:])")
_DOTTED = re.compile(r"[^\W\d]\w*(\.[^\W\d]\w*)*")


def extend_import_path(tree: Mapping[str, Any], nearby: Iterable[Path] = ()) -> list[str]:
    """Add `python_path`, and those of `nearby` that hold a module which the settings name. Returns both."""
    given = tree.get("python_path") or []
    folders = [
        os.path.abspath(os.path.expanduser(str(f))) for f in (given if isinstance(given, list) else [given])
    ]
    if copies := [copy for folder in folders if (copy := _as_runs_copy(Path(folder)))]:
        sys.path[:] = [*copies, *(folder for folder in sys.path if folder not in copies)]
        sys.dont_write_bytecode = True  # It would be written into the run.
    sys.path += [folder for folder in folders if folder not in sys.path]
    modules = {match[0] for name in names_in(tree) if (match := _TOP_MODULE.match(name))} - {"rbi"}
    for folder in [os.path.abspath(each) for each in (*nearby, Path())]:
        if folder not in folders and any(_is_only_in(folder, module) for module in modules):
            folders.append(folder)
            sys.path.append(folder)
    return folders


def _as_runs_copy(path: Path) -> str | None:
    """A run's copy of the code must win over the original. Any other folder must hide no library."""
    if path.name in (FIRST_COPY, f"{FIRST_COPY}.zip") and (path.parent / "run.json").is_file():
        path = packed if (packed := path.with_suffix(".zip")).is_file() else path
    elif path.parent.name != LATER_COPIES or path.suffix != ".zip":
        return None
    if not path.exists():
        note_once(f"there is no copy of the code at {path}, so python_path does not choose what runs")
        return None
    return str(path)


def module_of(name: str) -> str:
    """Of `module:Name`, or `module.Name`."""
    return name.partition(":")[0] if ":" in name else name.rpartition(".")[0]


def names_in(tree: Mapping[str, Any]) -> Iterator[str]:
    """Every word of the settings that may be an import path."""
    pending = [value for key, value in flatten(tree).items() if key in _NAMING_KEYS]
    while pending:
        if isinstance(value := pending.pop(), str):
            yield value
        elif isinstance(value, list):
            pending += value
        elif isinstance(value, dict):
            pending += [*value, value.get("id")]


def _is_only_in(folder: str, module: str) -> bool:
    """An installed module wins over one that lies nearby."""
    here = PathFinder.find_spec(module, [folder])
    try:
        anywhere = here and importlib.util.find_spec(module)
    except ValueError:
        return False
    return here is not None and (anywhere is None or anywhere.origin == here.origin)


def import_module(module: str, name: str, key: str) -> Any:
    """`name` is what the setting `key` says."""
    if module.endswith(".py") or not _DOTTED.fullmatch(module):
        raise UsageError(
            f"{key}: {name!r} is no import path. Write module:Name, and give its folder as python_path."
        )
    if module == SCRIPT and _is_command():
        raise UsageError(
            f"{key}: {name!r} belongs to a script or a notebook, so only that can run it, with serial=True. "
            "Commands can run what is in a module of its own."
        )
    if not is_supervised():  # A parent has said it already.
        note_once(f"this runs the code of {name!r}, which {key} names")
    try:
        return importlib.import_module(module)
    except (Exception, SystemExit) as error:  # The module's own code may raise anything.
        missing = isinstance(error, ModuleNotFoundError) and f"{module}.".startswith(f"{error.name}.")
        cause = f"{error}. Install it, or give its folder as python_path" if missing else describe(error)
        if isinstance(error, ModuleNotFoundError) and error.name == "gym":
            cause += ". That is the old gym package, and rbi takes environments of Gymnasium"
        raise UsageError(f"{key}: cannot import '{name}': {cause}.") from None


def _is_command() -> bool:
    """`rbi` and `python -m rbi` both import this function."""
    return getattr(getattr(sys.modules[SCRIPT], "main", None), "__module__", None) == "rbi.cli"


def import_named(name: str, key: str) -> Any:
    """Import `module:Name`, or `module.Name`."""
    module_name, _, attributes = name.partition(":") if ":" in name else name.rpartition(".")
    found = import_module(module_name, name, key)
    for attribute in attributes.split("."):
        if not hasattr(found, attribute):
            hint = suggestion(attribute, [known for known in dir(found) if not known.startswith("_")])
            raise UsageError(f"{key}: {module_name} has no '{attributes}'.{hint}")
        found = getattr(found, attribute)
    return found


def entry_points(group: str) -> dict[str, str]:
    """Name -> import path, of what installed packages offer."""
    from importlib import metadata

    return {
        point.name.lower(): f"{point.module}:{point.attr}" for point in metadata.entry_points(group=group)
    }


def import_path_of(name: str, group: str) -> str | None:
    """`name` is an import path itself, or an entry point of this group."""
    return name if ":" in name else entry_points(group).get(name.lower()) or (name if "." in name else None)


def settings_type_of(owner: type, key: str) -> Any:
    """A class states it by the annotation `settings: ItsSettings`. None if it does not."""
    stating = next(
        (base for base in owner.__mro__ if "settings" in getattr(base, "__annotations__", {})), None
    )
    if stating is None:
        return None
    only = type("only", (), {"__annotations__": {"settings": stating.__annotations__["settings"]}})
    try:
        return typing.get_type_hints(only, vars(sys.modules[stating.__module__]), dict(vars(stating)))[
            "settings"
        ]
    except NameError as error:
        raise UsageError(f"{key}: the type of {owner.__name__}.settings is unknown: {error}.") from None


def describe(error: BaseException) -> str:
    """One line, with the last place on its way that is in no library, if there is one."""
    frames = [f for f in traceback.extract_tb(error.__traceback__) if not f.filename.startswith(_NOT_USERS)]
    frames = [f for f in frames if not f.filename.startswith(_LIBRARIES)] or frames
    place = f" ({frames[-1].filename}, line {frames[-1].lineno})" if frames else ""
    return f"{type(error).__name__}: {error}{place}"
