"""The learner's loop: read new shards, update when the rate limiter allows, and publish the results."""

import contextlib
import logging
import math
import time
from collections.abc import Iterator

from rbi.agents.settings import AgentSettings
from rbi.learner.background_writer import BackgroundWriter
from rbi.learner.data.packer import Packer
from rbi.learner.data.retention import Retention
from rbi.learner.distributed.process_group import ProcessGroup, SingleProcess
from rbi.learner.evaluation_steps import EvaluationSteps
from rbi.learner.evaluations import EvaluationSchedule
from rbi.learner.host import Host
from rbi.learner.metrics import Metrics
from rbi.learner.publisher import Publisher
from rbi.learner.status import StatusPublisher
from rbi.learner.stopping import Conclusion, StopConditions
from rbi.learner.threads import ExtraThreads
from rbi.learner.trainer import NotFiniteError, Training
from rbi.machine.shutdown import Shutdown
from rbi.store import files
from rbi.store.lease import Lease
from rbi.store.retry import describe_fault
from rbi.store.run import Run

log = logging.getLogger(__name__)


class Learner:
    def __init__(
        self,
        run: Run,
        settings: AgentSettings,
        lease: Lease,
        shutdown: Shutdown,
        host: Host | None = None,
        group: ProcessGroup | None = None,
    ) -> None:
        self._run = run
        self._settings = settings
        self._lease = lease
        self._shutdown = shutdown
        self._group = group or SingleProcess()
        self.host = host or Host()
        self.training = training = Training(run, settings, lease, shutdown, self._group)
        self.evaluations = self._schedule_evaluations()
        self._evaluation_steps = EvaluationSteps(settings, training)
        self._writer = BackgroundWriter(lease, self._pause, threaded=training.overlaps)
        self.publisher = Publisher(run, settings, lease, training, self.evaluations, self._writer)
        self._retention = Retention(run, settings.store, training.replay, training.ingestion, lease)
        self._packer = Packer(run, settings.store, lease)
        self._metrics = Metrics(run, lease.number, training)
        self._status = StatusPublisher(lease, training, self.publisher, self.evaluations, self._metrics)
        self._stopping = StopConditions(run, settings, training, self.evaluations, shutdown)
        self._extra_threads = ExtraThreads()
        self._last_allowance: int | None = None  # As the last update began.
        self._fault: str | None = None  # Why the last poll could not use the run folder.
        self._polled_at = -math.inf

    def run(self) -> Conclusion:
        try:
            if self._shutdown.requested:  # The replay may be half restored, and must not be saved.
                early = Conclusion("interrupted", str(self._shutdown.reason))
                self._lease.amend(state=early.state, reason=early.reason)
                return early
            self.publisher.snapshot()
            self.publisher.flush()
            while (conclusion := self.step()) is None:
                pass
            self.finish(conclusion)
            return conclusion
        except NotFiniteError as error:
            with contextlib.suppress(OSError):
                self._lease.check()
                self._run.request_stop(str(error))
            raise
        finally:
            self.close()

    def step(self) -> Conclusion | None:
        """Make one update, or wait a moment for data. Returns why the run ends, if it does."""
        poll_seconds = self._settings.store.poll_seconds
        self._writer.tend()
        if time.monotonic() - self._polled_at >= poll_seconds:
            self.poll()
        if conclusion := self._stopping.conclusion():
            return conclusion
        if self.training.can_update:
            self.update()
        elif not (self.training.ingestion.caught_up or self._fault):
            self.poll()
        elif self._writer.busy:  # Players may be waiting for these weights.
            self.publisher.flush()
        else:
            self._last_allowance = None  # The players needed longer than the update.
            with self._metrics.timing("wait_share"):
                self._shutdown.sleep(self._polled_at + poll_seconds - time.monotonic())
        return None

    def update(self) -> None:
        diagnose = self.training.updates % self._settings.learner.log_updates == 0
        with self._extra_threads.for_update(self._idle_cores()):
            report = self.training.update(diagnose)
        if report:
            self._metrics.note_update(report, write=diagnose)
            self.publisher.snapshot_if_due()
            self._note_due_evaluations()

    def poll(self) -> None:
        """Read what the others have written, and tell them how far the run has come."""
        self._group.collect_signals()
        try:
            self._use_folder()
            fault = self.training.ingestion.discovery.fault
        except OSError as error:
            if not files.may_pass(error):
                raise
            fault = error
        if fault and not self._fault:
            log.warning("%s; training goes on as far as it can", describe_fault(fault))
        self._fault = describe_fault(fault) if fault else None
        cannot_tell = bool(fault) or self._lease.failing  # On a full disk, live players are silent too.
        self._stopping.watch_players(expected=cannot_tell)
        self._status.publish_activity(self._fault)
        self._polled_at = time.monotonic()

    def finish(self, conclusion: Conclusion) -> None:
        self._status.forget_rates()
        self.publisher.checkpoint()
        self.publisher.snapshot()
        self.publisher.flush()
        if conclusion.state == "finished":
            self._writer.write_now(lambda: self._run.request_stop(conclusion.reason))
        if conclusion.evaluate:
            self._lease.retry(lambda: self._evaluate_last_weights(conclusion))
        if conclusion.state == "finished":  # Else the next learner collects the answer.
            self.evaluations.requested = None
            self._packer.finish(self.training.ingestion, self._shutdown)
        self._status.publish(conclusion.state, conclusion.reason)
        self._lease.amend(step_limit=self._settings.stop.env_steps)

    def close(self) -> None:
        self._packer.close()
        self._writer.close()
        self.training.close()

    def _idle_cores(self) -> int:
        """Players pause once they have published all that they were allowed.

        If that took them less than the last update, they will be idle for much of this one too.
        """
        told = self._lease.progress
        earlier, self._last_allowance = self._last_allowance, told.allowance
        if told.allowance is None or not self.training.rank.on_cpu:
            return 0
        if told.env_steps < min(told.allowance, earlier or math.inf):
            return 0
        evaluating_here = self.evaluations.requested is not None and not self.evaluations.job.alive
        return max(0, self.host.player_cores - evaluating_here)

    def _schedule_evaluations(self) -> EvaluationSchedule:
        return EvaluationSchedule(self._run, self._settings, self._lease.progress)

    @contextlib.contextmanager
    def _saving_on_failure(self) -> Iterator[None]:
        """For the work of other roles. If that fails, the training so far is still good."""
        try:
            yield
        except Exception as error:
            if not (isinstance(error, OSError) and files.may_pass(error)):
                self.publisher.checkpoint()
                self.publisher.flush()
            raise

    def _use_folder(self) -> None:
        self._lease.check()
        self._stopping.read_request()
        self.evaluations.job.look(refreshed=True)
        with self._saving_on_failure():
            self.host.tend(self.evaluations.job.alive)
        with self._metrics.timing("sample_share"):
            self.training.ingest(self.publisher.version)
        self._note_due_evaluations()
        self._retention.limit_replay()
        checkpoints = self.training.checkpoints
        if checkpoints.due or self._retention.wants_checkpoint(checkpoints.bytes_at_last):
            self.publisher.checkpoint()
        if self._retention.over_budget():
            self._retention.delete_oldest(checkpoints.needed_from())
        with self._saving_on_failure():
            self._packer.tend(self.training.ingestion)
        self._collect_evaluation()
        self.evaluations.request_if_due(self.publisher.version, self.training.env_steps)

    def _note_due_evaluations(self) -> None:
        for steps in self._evaluation_steps.take_reached():
            self.publisher.snapshot()
            self.publisher.flush()
            self.evaluations.add_due(steps, self.publisher.version)
            # At once, since a learner that resumes from a later checkpoint does not pass this step again.
            self._lease.amend(
                due_evaluations=list(self.evaluations.due), evaluate_version=self.evaluations.requested
            )

    def _collect_evaluation(self) -> None:
        kept_before = self.evaluations.kept
        if evaluation := self.evaluations.collect():
            self._metrics.note_evaluation(evaluation)
            kept = {each.folder for each in self.evaluations.kept}
            for earlier in kept_before:
                if earlier.folder not in kept:
                    self._retention.drop_superseded(earlier)

    def _evaluate_last_weights(self, conclusion: Conclusion) -> None:
        """Otherwise "the best weights" could be early ones, only because no later ones were tried."""
        evaluations = self.evaluations

        def lacks_any() -> bool:
            has_last = evaluations.latest and evaluations.latest.updates == self.training.updates
            return bool(evaluations.due) or (self._settings.eval.at_end and not has_last)

        while lacks_any() and not self._shutdown.requested and self._run.stop_reason() == conclusion.reason:
            self._lease.check()
            self._group.collect_signals()
            evaluations.job.look()
            self.host.tend(evaluations.job.alive)
            self._collect_evaluation()
            if evaluations.requested is None and lacks_any():
                evaluations.request(self.publisher.version)
            if evaluations.requested is None or not evaluations.has_evaluator:
                return
            self._status.publish("waiting", "evaluating the last weights")
            self._shutdown.sleep(self._settings.store.poll_seconds)

    def _pause(self, reason: str) -> None:
        """Called while a write waits for the disk."""
        self._status.publish("waiting", reason)
        with contextlib.suppress(OSError):
            if (stop := self._run.stop_reason()) is not None:
                self._shutdown.request(stop)
