"""The right to be a run's one learner."""

import itertools
import logging
import math
from collections.abc import Callable
from types import TracebackType
from typing import Any, Self

from rbi.errors import RunError, UsageError
from rbi.machine.identity import ProcessIdentity
from rbi.machine.shutdown import Shutdown
from rbi.store import checkpoints, files, snapshots
from rbi.store.liveness import BEATS_PER_TIMEOUT, HeartbeatThread, Timeout
from rbi.store.progress import LEASE_PREFIX, LeaseRecord, Progress, lease_path, read_lease
from rbi.store.retry import GaveUpError, Result, retry_or_give_up
from rbi.store.run import Run

log = logging.getLogger(__name__)

_ONLY_SHOWN = ("updates", "seconds", "metrics", "steps_per_second", "updates_per_second")


class LeaseLostError(RunError):
    pass


class Lease:
    """A numbered claim, with a counter that a thread advances."""

    def __init__(
        self, run: Run, silence_seconds: float, shutdown: Shutdown, give_up_seconds: float | None = None
    ) -> None:
        """Take the lease, once its holder has released it, died or been silent for long enough.

        `give_up_seconds` is how long the holder waits for a folder that cannot be written.
        """
        self._run = run
        self._shutdown = shutdown
        self._give_up_seconds = give_up_seconds
        self._unwritable = Timeout(give_up_seconds or math.inf)
        self.retry(run.hold)
        self.number = self.retry(lambda: _claim(run, silence_seconds, shutdown))
        self._record, self.first_version = self.retry(lambda: _inherit(run, self.number))
        self._beats = 0
        self.retry(self._beat)
        self._heartbeat_thread = HeartbeatThread(self._beat, silence_seconds)

    @property
    def progress(self) -> Progress:
        return self._record.progress

    @property
    def failing(self) -> bool:
        """Whether the last beat could not be written."""
        return self._heartbeat_thread.failing

    def publish(self, progress: Progress) -> None:
        """Have the thread write this: soon if players act on what changed, else with its next beat."""
        before = self.progress
        self._record = self._record.model_copy(update={"progress": progress})
        if any(value != getattr(before, name) for name, value in progress if name not in _ONLY_SHOWN):
            self._heartbeat_thread.beat_soon()

    def amend(self, **changes: Any) -> None:
        self.publish(self.progress.model_copy(update=changes))

    def flush(self) -> None:
        """Write the progress before returning."""
        self._heartbeat_thread.beat_now()

    def retry(
        self, act: Callable[[], Result], on_pause: Callable[[str], object] = lambda reason: None
    ) -> Result:
        """Wait out a full or failing disk, until it is time to give up."""
        return retry_or_give_up(act, self._shutdown, self._give_up_seconds, on_pause)

    def check(self) -> None:
        """Raise if the holder has long been unable to beat, has lost its run, or has been replaced."""
        fault = self._heartbeat_thread.fault
        self._unwritable.note(fault is None)
        if fault and self._unwritable.expired:
            raise GaveUpError(fault)
        newest = _newest_claim(self._run)
        self._run.check()
        if newest > self.number:
            raise LeaseLostError("Another learner has taken over this run, so this one ends.")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        if error is not None:
            self.amend(state="failed", reason=str(error))
        self._record = self._record.model_copy(update={"released": True})
        self._heartbeat_thread.close()
        files.announce(self._run.control)

    def _beat(self) -> None:
        self._beats += 1
        record = self._record.model_copy(update={"beat": self._beats})
        files.write_record(lease_path(self._run, self.number), record)


def live_holder(run: Run, silence_seconds: float, shutdown: Shutdown) -> ProcessIdentity | None:
    """Watch the lease until it shows whether a learner is alive."""
    return _watch(run, _newest_claim(run), silence_seconds, shutdown)


def _newest_claim(run: Run) -> int:
    """A lease's record is rewritten at each beat, so it outlasts a purge that takes the claim."""
    names = files.names_in(run.control)
    leases = (files.numbers_among(names, suffix, LEASE_PREFIX) for suffix in (".claim", ".json"))
    return max(itertools.chain(*leases), default=0)


def _newest_trace(run: Run) -> int:
    """The highest lease that any other file is named after."""
    saved = (int(path.name.partition("-")[0]) for path in checkpoints.stored_checkpoints(run))
    logged = files.numbers_in(run.metrics, ".jsonl", LEASE_PREFIX)
    return max([*saved, *logged, *files.numbers_in(run.control / "deleted", ".json")], default=0)


def _claim(run: Run, silence_seconds: float, shutdown: Shutdown) -> int:
    while True:
        traced = _newest_trace(run)  # First, or it might be that of a learner which has just begun.
        previous = _newest_claim(run)
        if holder := _watch(run, previous, silence_seconds, shutdown):
            raise UsageError(f"{run.path} already has a learner: {holder}. `rbi stop` ends it.")
        number = max(previous, traced) + 1
        if files.claim(lease_path(run, number, ".claim")):
            return number


def _inherit(run: Run, number: int) -> tuple[LeaseRecord, int]:
    """Return a new lease's record, and the version of its first snapshot."""
    before = read_lease(run)
    progress, void = (before.progress, before.void_versions) if before else (Progress(), [])
    version = 1 + max([progress.weights_version, *void, *snapshots.stored_versions(run)])
    if before and not (before.released or before.holder.known_dead()):
        # It may be frozen between its last look at the lease and the write of one more snapshot.
        void = [*void, version]
        version += 1
    anew = {"state", "reason", "device", "steps_per_second", "updates_per_second"}
    record = LeaseRecord(
        lease=number,
        holder=ProcessIdentity.current(),
        inherited_checkpoints=[path.name for path in checkpoints.valid_checkpoints(run)],
        void_versions=void,
        progress=progress.model_copy(update=Progress().model_dump(include=anew)),
    )
    return record, version


def _watch(run: Run, lease: int, silence_seconds: float, shutdown: Shutdown) -> ProcessIdentity | None:
    def look() -> LeaseRecord | None:
        record = read_lease(run)
        return record if record and record.lease >= lease else None

    record = look()
    first = record
    silence = Timeout(silence_seconds)
    told = False
    while lease and not (record and (record.released or record.holder.known_dead())):
        if record and record != first:
            return record.holder
        silence.note(None)
        if silence.expired:
            break
        if shutdown.requested:
            raise RunError("Interrupted while waiting for the previous learner's lease.")
        if not told:
            log.info("watching the previous learner's lease for up to %g s", silence_seconds)
            told = True
        shutdown.sleep(min(0.25, silence_seconds / BEATS_PER_TIMEOUT))
        record = look()
    return None
