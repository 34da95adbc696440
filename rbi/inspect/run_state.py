"""The one word for where a run stands, with its reason. A run alone and a study's run get the same."""

from collections.abc import Sequence
from typing import Literal

from rbi.config.settings import StopSettings
from rbi.inspect.status import Status
from rbi.slurm.queue import Job
from rbi.slurm.restarts import read_restarts
from rbi.store.completion import finished_by
from rbi.store.progress import REACHED_STOP, read_lease
from rbi.store.run import STOPPED_BY_FILE, STOPPED_BY_USER, Run
from rbi.store.study import Failure

State = Literal["running", "queued", "not started", "interrupted", "stopped", "failed", "finished"]


def run_state(run: Run, status: Status, jobs: Sequence[Job], noted: Failure | None) -> tuple[State, str]:
    """`noted` is the failure that the run's sweep saw, if any."""
    learner = status.learner
    if run.manifest.imported:
        return "finished", "its episodes were imported"
    if learner.alive:
        return "running", learner.reason
    if finished_by(run, StopSettings.model_construct(None, **run.manifest.config["stop"])):
        return "finished", learner.reason
    if job := next((job for job in jobs if job.has_learner and not job.held_by_requeue), None):
        return ("queued", job.reason) if job.state == "PENDING" else ("running", job.state.lower())
    if cause := _failure(run, status, noted):
        return "failed", cause
    if status.stop_reason in (STOPPED_BY_USER, STOPPED_BY_FILE):
        return "stopped", status.stop_reason
    if learner.host is None:
        return "not started", ""
    if learner.shown_state == "finished":
        return "interrupted", f"{learner.reason}, but lacks an evaluation, or has a later stop by now"
    return "interrupted", "" if learner.state == "finished" else learner.reason


def _failure(run: Run, status: Status, noted: Failure | None) -> str | None:
    lease = read_lease(run)
    if noted and noted.lease == (lease.lease if lease else 0):
        return noted.cause
    if status.learner.state == "failed":
        return status.learner.reason or "its learner failed"
    if (stop := status.stop_reason) is not None:  # A player that cannot play asks for one too.
        return None if stop in (STOPPED_BY_USER, STOPPED_BY_FILE) or REACHED_STOP in stop else stop
    learners = [job for job in read_restarts(run) if job.role in ("learner", "single")]
    return learners[-1].cause if learners and learners[-1].failed else None
