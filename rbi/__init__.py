"""Distributed reinforcement learning in which the run is a folder."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rbi.api import Episode, StoredRun, open_run
    from rbi.errors import RunError, UsageError

__version__ = "0.1.0"

__all__ = ["Episode", "RunError", "StoredRun", "UsageError", "__version__", "open_run"]


def __getattr__(name: str) -> Any:
    """Imported on first use, so that `rbi --help` stays quick."""
    if name not in __all__:
        raise AttributeError(f"module 'rbi' has no attribute '{name}'")
    return getattr(importlib.import_module("rbi.errors" if name.endswith("Error") else "rbi.api"), name)
