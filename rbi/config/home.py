"""`~` in a path."""

from pathlib import Path

from rbi.errors import UsageError


def expand_home(path: Path) -> Path:
    try:
        return path.expanduser()
    except RuntimeError:
        raise UsageError(f"{path}: there is no home folder {path.parts[0]}.") from None
