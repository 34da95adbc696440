"""Writes a user's output file whole or not at all."""

import contextlib
import importlib
import secrets
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType

from rbi.errors import UsageError


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary path with the same suffix, which becomes `path` if all goes well."""
    if path.is_dir():
        raise UsageError(f"{path} is a folder. Name a file.")
    temporary = path.absolute().with_name(f".{secrets.token_hex(4)}.tmp{path.suffix}")
    make_folder(path.parent)
    try:
        temporary.touch()
    except OSError as error:
        raise UsageError(f"Cannot write {path}: {error.strerror}.") from None
    try:
        yield temporary
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def make_folder(path: Path) -> None:
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UsageError(f"Cannot create the folder {path}: {error.strerror}.") from None


def import_extra(module: str, extra: str, purpose: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise UsageError(
            f"{purpose} needs {error.name or module}. Install it: pip install 'rbi[{extra}]'"
        ) from None
