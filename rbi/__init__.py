"""Distributed reinforcement learning in which the run is a folder."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rbi.api import Episode, StoredRun, open_run
    from rbi.errors import RunError, UsageError
    from rbi.policy import Policy, load_policy
    from rbi.training import train
    from rbi.writing import write_run

__version__ = "0.1.0"

__all__ = [
    "Episode",
    "Policy",
    "RunError",
    "StoredRun",
    "UsageError",
    "__version__",
    "load_policy",
    "open_run",
    "train",
    "write_run",
]

_MODULES = {
    "RunError": "errors",
    "UsageError": "errors",
    "Policy": "policy",
    "load_policy": "policy",
    "train": "training",
    "write_run": "writing",
}


def __getattr__(name: str) -> Any:
    """Imported on first use, so that `rbi --help` stays quick, and reading a run needs no torch."""
    if name not in __all__:
        raise AttributeError(f"module 'rbi' has no attribute '{name}'")
    return getattr(importlib.import_module(f"rbi.{_MODULES.get(name, 'api')}"), name)
