"""The folders that ship with the package. In a checkout they lie beside it."""

from pathlib import Path

from rbi.config.home import expand_home

_PACKAGE = Path(__file__).parents[1]


def _bundled(installed: str, in_checkout: str) -> Path:
    return _PACKAGE / installed if (_PACKAGE / installed).is_dir() else _PACKAGE.parent / in_checkout


PRESETS = _bundled("presets", "configs")
DATA = _bundled("data", "data")


def is_bundled(path: Path) -> bool:
    return path.resolve() == (DATA / "sample").resolve()


def locate_run(path: Path) -> Path:
    """`sample` is the run that comes with rbi, unless there is a folder of that name."""
    return DATA / "sample" if str(path) == "sample" and not path.exists() else expand_home(path)
