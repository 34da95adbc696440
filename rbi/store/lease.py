"""The right to be a run's one learner."""

import logging
import time
from types import TracebackType
from typing import Any, Self

from rbi.errors import RunError, UsageError
from rbi.machine.identity import ProcessIdentity
from rbi.machine.shutdown import Shutdown
from rbi.store import checkpoints, files
from rbi.store.progress import LeaseRecord, Progress, read_lease, read_progress
from rbi.store.pulse import BEATS_PER_TIMEOUT, Pulse
from rbi.store.run import Run

log = logging.getLogger(__name__)

_ONLY_SHOWN = ("updates", "seconds", "metrics")


class LeaseLostError(RunError):
    pass


class Lease:
    """A numbered claim, with a counter that a thread advances."""

    def __init__(self, run: Run, silence_seconds: float, shutdown: Shutdown) -> None:
        """Take the lease, once its holder has released it, died or been silent for long enough."""
        self._folder = run.control / "learner"
        while True:
            previous = max(files.numbers_in(self._folder, ".claim"), default=0)
            if previous:
                _await_vacancy(run, previous, silence_seconds, shutdown)
            self.number = previous + 1
            if files.claim(self._folder / f"{self.number}.claim"):
                break
        self._beats = 0
        self._record = LeaseRecord(
            lease=self.number,
            holder=ProcessIdentity.current(),
            inherited_checkpoints=[path.name for path in checkpoints.valid_checkpoints(run)],
            progress=read_progress(run).model_copy(update={"state": "starting", "reason": ""}),
        )
        self._beat()
        self._pulse = Pulse(self._beat, silence_seconds)

    @property
    def progress(self) -> Progress:
        return self._record.progress

    def publish(self, progress: Progress) -> None:
        """Have the thread write this: soon if players act on what changed, else with its next beat."""
        before, self._record = self.progress, self._record.model_copy(update={"progress": progress})
        if any(value != getattr(before, name) for name, value in progress if name not in _ONLY_SHOWN):
            self._pulse.beat_soon()

    def amend(self, **changes: Any) -> None:
        self.publish(self.progress.model_copy(update=changes))

    def check(self) -> None:
        files.refresh(self._folder)
        if (self._folder / f"{self.number + 1}.claim").exists():
            raise LeaseLostError("Another learner has taken over this run, so this one ends.")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        if error is not None:
            self.amend(state="failed", reason=str(error))
        self._record = self._record.model_copy(update={"released": True})
        self._pulse.close()

    def _beat(self) -> None:
        self._beats += 1
        record = self._record.model_copy(update={"beat": self._beats})
        files.write_record(self._folder / f"{self.number}.json", record)


def _await_vacancy(run: Run, lease: int, silence_seconds: float, shutdown: Shutdown) -> None:
    def look() -> LeaseRecord | None:
        record = read_lease(run)
        return record if record and record.lease >= lease else None

    first = record = look()
    deadline = time.monotonic() + silence_seconds
    told = False
    while not (record and (record.released or record.holder.known_dead())):
        if record and record != first:
            raise UsageError(f"{run.path} already has a learner: {record.holder}. `rbi stop` ends it.")
        if time.monotonic() > deadline:
            return
        if shutdown.requested:
            raise RunError("Interrupted while waiting for the previous learner's lease.")
        if not told:
            log.info("watching the previous learner's lease for up to %g s", silence_seconds)
            told = True
        shutdown.sleep(min(0.25, silence_seconds / BEATS_PER_TIMEOUT))
        record = look()
