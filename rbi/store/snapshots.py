"""weights/<version>.safetensors: immutable snapshots of what players act with."""

import logging
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from pathlib import Path

from rbi.errors import DamagedFileError
from rbi.store import files
from rbi.store.run import Run
from rbi.store.tensor_file import Arrays, read_tensors, write_tensors

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Snapshot:
    version: int
    lease: int
    updates: int
    env_steps: int
    weights: Arrays


def snapshot_path(run: Run, version: int) -> Path:
    return run.weights / f"{version}.safetensors"


def stored_versions(run: Run) -> list[int]:
    return files.numbers_in(run.weights, ".safetensors")


def write_snapshot(run: Run, snapshot: Snapshot) -> None:
    info = {name: value for name, value in vars(snapshot).items() if name != "weights"}
    write_tensors(snapshot_path(run, snapshot.version), snapshot.weights, info)


def read_snapshot(run: Run, version: int) -> Snapshot:
    weights, info = read_tensors(snapshot_path(run, version))
    return Snapshot(weights=weights, **info)


def first_readable(run: Run, versions: Iterable[int]) -> Snapshot | None:
    """Read the first of these snapshots that is still there and whole, naming the damaged ones."""
    for version in versions:
        try:
            return read_snapshot(run, version)
        except DamagedFileError as error:
            log.warning("%s; it is skipped", error)
        except FileNotFoundError:
            continue
    return None


def prune_snapshots(run: Run, newest: int, pinned: Collection[int]) -> None:
    """Keep the newest, the pinned, and a history that thins out: 1, 2, 3, 4, 6, 8, 12, 16, 24, ..."""
    for version in stored_versions(run)[:-newest]:
        historic = len(f"{version:b}".rstrip("0")) <= 2
        if not historic and version not in pinned:
            snapshot_path(run, version).unlink(missing_ok=True)
