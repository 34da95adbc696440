"""checkpoints/<lease>-<n>.safetensors: all that a learner needs to go on."""

import re
from pathlib import Path

from rbi.store import files
from rbi.store.progress import read_lease
from rbi.store.run import Run

_NAME = re.compile(r"([0-9]+)-([0-9]+)\.safetensors")


def checkpoint_path(run: Run, lease: int, number: int) -> Path:
    return run.checkpoints / f"{lease}-{number}.safetensors"


def stored_checkpoints(run: Run) -> list[Path]:
    return [run.checkpoints / name for name in files.names_in(run.checkpoints) if _NAME.fullmatch(name)]


def valid_checkpoints(run: Run) -> list[Path]:
    """Newest first, without those that a replaced learner wrote after its successor began."""
    record = read_lease(run)
    found = []
    for name in files.names_in(run.checkpoints):
        match = _NAME.fullmatch(name)
        if match and (not record or int(match[1]) >= record.lease or name in record.inherited_checkpoints):
            found.append((int(match[1]), int(match[2]), name))
    return [run.checkpoints / name for *_, name in sorted(found, reverse=True)]
