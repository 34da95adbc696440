"""Fills the learner's status file, which players obey and `rbi status` shows."""

from rbi.learner.evaluations import EvaluationSchedule
from rbi.learner.metrics import Metrics, Rates
from rbi.learner.publisher import Publisher
from rbi.learner.trainer import Training
from rbi.store.lease import Lease
from rbi.store.progress import LearnerState, Progress


class StatusPublisher:
    def __init__(
        self,
        lease: Lease,
        training: Training,
        publisher: Publisher,
        evaluations: EvaluationSchedule,
        metrics: Metrics,
    ) -> None:
        self._lease = lease
        self._training = training
        self._publisher = publisher
        self._evaluations = evaluations
        self._metrics = metrics
        self._rates = Rates()

    def forget_rates(self) -> None:
        """Once training has ended, or the last minute's rates would go on to fall slowly."""
        self._rates = Rates()

    def publish_activity(self, fault: str | None) -> None:
        """Say that the learner is learning, or else what it waits for."""
        if self._training.can_update:
            self.publish("learning")
        else:
            self.publish("waiting", fault or self._reason_to_wait())

    def publish(self, state: LearnerState, reason: str = "") -> None:
        training = self._training
        counts = training.step_counts
        discovery = training.ingestion.discovery
        live = discovery.players("live")
        admitted = training.rate_limiter.admitted(live)
        sharing = len(live if admitted is None else admitted)
        steps_per_second, updates_per_second = self._rates.measure(counts.env_steps, training.updates)
        progress = Progress(
            state=state,
            reason=reason,
            device=training.device_name,
            precision=training.rank.precision,
            env_steps=counts.env_steps,
            episodes=counts.episodes,
            updates=training.updates,
            seconds=round(training.seconds, 1),
            weights_version=self._publisher.version,
            allowance=training.rate_limiter.allowance(
                counts.env_steps, training.update_counts.samples, sharing
            ),
            cursors=discovery.cursors,
            live_players=live,
            admitted=admitted,
            lost_players=discovery.players("lost"),
            checkpoints=self._lease.progress.checkpoints,
            evaluate_version=self._evaluations.requested,
            due_evaluations=list(self._evaluations.due),
            latest_evaluation=self._evaluations.latest,
            best_evaluation=self._evaluations.best,
            shard_bytes=counts.stored_bytes,
            steps_per_second=steps_per_second,
            updates_per_second=updates_per_second,
            metrics=self._metrics.latest or self._lease.progress.metrics,
        )
        self._lease.publish(progress)

    def _reason_to_wait(self) -> str:
        training = self._training
        if not training.ingestion.discovery.players("live"):
            return "no player is running"
        if training.env_steps < training.warm_up_steps:
            return f"the replay needs {training.warm_up_steps:,} steps"
        return "ahead of the players" if training.replay.can_draw else "too few steps for a batch"
