"""Finds the snapshot that a user names."""

from rbi.errors import RunError, UsageError
from rbi.machine.shutdown import Shutdown
from rbi.store import snapshots
from rbi.store.progress import read_progress
from rbi.store.run import Run


def choose_snapshot(run: Run, weights: str, option: str = "--weights") -> snapshots.Snapshot:
    """`weights` is "best" (else the latest), "latest", or a version."""
    stored = snapshots.valid_versions(run)
    if run.manifest.imported:
        raise UsageError(f"{run.path} holds imported episodes, and has no weights. --data learns from them.")
    if not stored:
        raise UsageError(f"{run.path} has no weights yet: its learner has published no snapshot.")
    if weights not in ("best", "latest"):
        if weights not in map(str, stored):
            raise UsageError(
                f"{option} takes best, latest or a stored version: {', '.join(map(str, stored))}."
            )
        return snapshots.read_snapshot(run, int(weights))
    progress = read_progress(run)
    best = (
        [progress.best_evaluation.weights_version] if weights == "best" and progress.best_evaluation else []
    )
    preferred = dict.fromkeys([*best, progress.weights_version])
    if (snapshot := snapshots.first_readable(run, preferred, Shutdown())) is None:
        raise RunError(f"Every snapshot in {run.weights} is damaged.")
    return snapshot
