"""control/learner-<lease>.json: all that the learner tells the others."""

from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from rbi.machine.identity import ProcessIdentity
from rbi.store import files
from rbi.store.evaluations import Evaluation
from rbi.store.identity import check_held
from rbi.store.run import STOP_FILE, Run

LEASE_PREFIX = "learner-"
REACHED_STOP = "reached stop."  # In the reason, before the key, where one of `stop` ended the run.

LearnerState = Literal["starting", "learning", "waiting", "finished", "interrupted", "failed"]


def shown_state(state: str, reason: str) -> str:
    """A learner stores "finished" also when it was told to stop, and programs wait for that word."""
    return "stopped" if state == "finished" and REACHED_STOP not in reason else state


class DueEvaluation(BaseModel):
    env_steps: int
    weights_version: int


class Progress(BaseModel):
    state: LearnerState = "starting"
    reason: str = ""
    device: str | None = None
    """What the learner trains on, once it has chosen."""
    precision: str | None = None
    env_steps: int = 0
    episodes: int = 0
    updates: int = 0
    seconds: float = 0.0
    weights_version: int = 0
    """The newest snapshot. 0 is a parent's weights, or else those that `seed` gives, which have no file."""
    allowance: int | None = None
    """Players pause at this many published steps in all. None before any learner, or with no limiter."""
    step_limit: int | None = None
    """The `stop.env_steps` that the learner had, once it has ended."""
    cursors: dict[int, int] = {}
    """For each player, how many of its shards the counts above include."""
    live_players: list[int] = []
    """In the order of their places on the epsilon ladder."""
    admitted: list[int] | None = None
    """If set, these share the allowance, and the other live players stand by."""
    lost_players: list[int] = []
    checkpoints: list[str] = []
    """The names of those that are written and kept."""
    evaluate_version: int | None = None
    due_evaluations: list[DueEvaluation] = []
    """Of `eval.every_steps`, oldest first. Their snapshots are kept until they have been played."""
    latest_evaluation: Evaluation | None = None
    best_evaluation: Evaluation | None = None
    shard_bytes: int = 0
    """Of the training shards that it has read and not deleted."""
    steps_per_second: float = 0.0
    updates_per_second: float = 0.0
    metrics: dict[str, float] = {}

    @property
    def summary(self) -> str:
        parts = [f"steps {self.env_steps:,}", f"updates {self.updates:,}"]
        formats = {"score": "score {:.4g}", "loss": "loss {:.3g}"}
        parts += [text.format(self.metrics[name]) for name, text in formats.items() if name in self.metrics]
        if self.steps_per_second:  # Not that of the metrics, which stands still once the updates do.
            parts.append(f"{self.steps_per_second:,.0f} steps/s")
        if self.latest_evaluation:
            parts.append(f"eval {self.latest_evaluation.mean:.4g}")
        return "  ".join(parts)

    @property
    def is_stalled(self) -> bool:
        return self.state == "waiting" and not (self.steps_per_second or self.updates_per_second)

    @property
    def log_line(self) -> str:
        """The summary, and why it does not change, if it does not."""
        return self.summary + f"  waiting: {self.reason}" * self.is_stalled


class LeaseRecord(BaseModel):
    lease: int
    holder: ProcessIdentity
    beat: int = 0
    released: bool = False
    inherited_checkpoints: list[str] = []
    """Those of older leases that existed when this one began. Any other of theirs is void."""
    void_versions: list[int] = []
    """Snapshots that a replaced learner may write when it wakes."""
    progress: Progress = Progress()


def lease_path(run: Run, lease: int, suffix: str = ".json") -> Path:
    return run.control / f"{LEASE_PREFIX}{lease}{suffix}"


def read_lease(run: Run) -> LeaseRecord | None:
    """Read the newest lease's record. What older leases still write is never seen."""
    return _newest_record(run, files.names_in(run.control))


def read_orders(run: Run) -> tuple[LeaseRecord | None, str | None]:
    """The newest lease's record and the reason to stop, with as few requests as can be."""
    names = files.names_in(run.control)
    orders = _newest_record(run, names), run.stop_reason() if STOP_FILE in names else None
    check_held(run.path)  # Afterwards, so that another run's orders are never obeyed.
    return orders


def _newest_record(run: Run, names: list[str]) -> LeaseRecord | None:
    for lease in reversed(files.numbers_among(names, ".json", LEASE_PREFIX)):
        if record := files.read_status(lease_path(run, lease), LeaseRecord, refreshed=True):
            return record
    return None


def read_progress(run: Run) -> Progress:
    record = read_lease(run)
    return record.progress if record else Progress()
