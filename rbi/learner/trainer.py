"""One agent learning from one replay, on one rank or several."""

import logging
import math
import statistics
import time

import numpy as np

from rbi.agents.settings import AgentSettings
from rbi.errors import RunError
from rbi.learner.background_writer import PendingWrite
from rbi.learner.checkpointing import Checkpoints
from rbi.learner.data.ingestion import Ingestion
from rbi.learner.data.offline_source import OfflineSource, OfflineState
from rbi.learner.data.stored_runs import StoredRuns
from rbi.learner.distributed.process_group import ProcessGroup, TorchGroup
from rbi.learner.distributed.split_replay import SplitReplay, one_ranks_settings
from rbi.learner.rank import Rank, UpdateReport
from rbi.learner.rate_limiter import choose_rate_limiter
from rbi.learner.recovery import complete_arrays, recover
from rbi.machine.shutdown import Shutdown
from rbi.replay.huge_rewards import without_huge_rewards
from rbi.replay.view import ReplayView
from rbi.rl.schedules import linear
from rbi.store import snapshots
from rbi.store.lease import Lease
from rbi.store.retry import retry
from rbi.store.run import Run
from rbi.store.shard import Shard
from rbi.store.tensor_file import Arrays

log = logging.getLogger(__name__)


class NotFiniteError(RunError):
    def __init__(self, what: str, updates: int) -> None:
        super().__init__(
            f"Training diverged: {what} not finite by update {updates}. Nothing was published from it. "
            "Try a lower lr, or reward_clip, in a new --run folder."
        )


class Training:
    def __init__(
        self, run: Run, settings: AgentSettings, lease: Lease, shutdown: Shutdown, group: ProcessGroup
    ) -> None:
        """Start afresh, or from the newest whole checkpoint with its replay and priorities."""
        self._settings = settings
        self._group = group
        self._zero_time = time.monotonic() - lease.progress.seconds
        self.checkpoints = Checkpoints(run, settings, lease)
        start = recover(run, settings, lease.progress, self.checkpoints, shutdown)
        self.step_counts = start.step_counts
        self.update_counts = start.update_counts
        self.summarised_steps = start.summarised_steps
        """With no checkpoint, the steps that the first weights have seen, and that are read again."""

        stored = retry(lambda: StoredRuns(settings, shutdown), shutdown)
        if start.offline and start.offline.choice != stored.choice:
            start.offline = None
        self.rank = group.start(
            run, one_ranks_settings(stored.with_room(settings), group.size), start.weights
        )
        """This process's networks and replay."""
        self.device_name = self.rank.device_name + f", {group.size} ranks" * (group.size > 1)
        log.info("learning on %s, in %s", self.device_name, self.rank.precision)
        lease.amend(device=self.device_name, precision=self.rank.precision)
        self._warn_of_unsaved_state()
        storage = self.rank.replay.storage
        self.replay: ReplayView = (
            SplitReplay(group, settings, storage) if isinstance(group, TorchGroup) else self.rank.replay
        )
        self.ingestion = Ingestion(
            run, settings, self.replay, self.step_counts, start.discovery, self._summarise
        )
        self._offline_source = OfflineSource(
            stored,
            self.ingestion,
            storage.layout,
            start.offline or OfflineState(runs=settings.offline.runs, choice=stored.choice),
        )
        if checkpoint := start.checkpoint:
            arrays = complete_arrays(run, checkpoint, self.rank.saved_state, shutdown)
            group.each(Rank.restore, arrays, checkpoint.header.rng)
            source = self._offline_source if start.offline else None
            checkpoint.restore_replay(self.replay, self.ingestion, source, shutdown)
        if not start.offline:
            self._offline_source.fill(shutdown)

        self.warm_up_steps = max(0, settings.replay.min_steps - self._offline_source.state.first_steps)
        """Those that players must publish before the first update."""
        self.rate_limiter = choose_rate_limiter(settings, self.replay, self.warm_up_steps)

    @property
    def updates(self) -> int:
        return self.update_counts.updates

    @property
    def env_steps(self) -> int:
        return self.step_counts.env_steps

    @property
    def seconds(self) -> float:
        """The learner's time, summed over restarts."""
        return time.monotonic() - self._zero_time

    @property
    def offline(self) -> bool:
        """Whether it trains on other runs' data now, and so waits for no player."""
        return self._settings.offline.goes_on_at(self.updates)

    @property
    def overlaps(self) -> bool:
        """Whether results are read one update late, and files are written from a thread."""
        return self.rank.overlaps

    @property
    def can_update(self) -> bool:
        allowed = self.offline or self.rate_limiter.may_update(self.env_steps, self.update_counts.samples)
        return allowed and self.replay.can_draw

    @property
    def samples_per_update(self) -> int:
        return self._settings.batch_size * self._settings.window.length

    @property
    def importance_exponent(self) -> float:
        replay = self._settings.replay
        first = replay.importance_exponent
        last = first if replay.importance_exponent_end is None else replay.importance_exponent_end
        return linear(first, last, self.updates, replay.importance_updates)

    def ingest(self, weights_version: int) -> None:
        """Put new shards into the replay: the players', and those of other runs that are due."""
        unlimited = self._settings.replay.samples_per_step is None  # So nothing else bounds a backlog.
        wait = not self.can_update or (unlimited and not self.ingestion.caught_up)
        self.ingestion.poll(weights_version, wait)
        self._offline_source.cycle()
        if self._settings.learner.workers and not (self.offline or self._offline_source.state.steps_due > 0):
            self.ingestion.read_in_background(keep_fields=self.rank.summarises)

    def update(self, diagnose: bool) -> UpdateReport | None:
        """Learn from one batch. The loss is that of all ranks, and the rest is rank 0's."""
        replies = self._group.each(Rank.update, self.updates, self.importance_exponent, diagnose)
        if not (reports := [report for report in replies if report]):
            return None
        losses = self._mean_losses([report.losses for report in reports], self.updates + 1)
        if self.offline:
            samples_per_step = self._settings.replay.samples_per_step or 1
            self._offline_source.state.steps_due += self.samples_per_update / samples_per_step
        else:
            self.update_counts.samples += self.samples_per_update
        self.update_counts.updates += 1
        return reports[0]._replace(losses=losses)

    def snapshot(self, version: int, lease: int) -> snapshots.Snapshot:
        self._settle()
        weights = self._finite_copy(self.rank.weights())
        return snapshots.Snapshot(version, lease, self.updates, self.env_steps, weights)

    def checkpoint(self) -> PendingWrite:
        """All as it is now, to be written while training may go on."""
        self._settle()
        arrays, sampler_state = self.rank.export()
        return self.checkpoints.prepare(
            self._finite_copy(arrays),
            sampler_state,
            self.update_counts,
            self.replay,
            self.ingestion,
            self._offline_source.state,
        )

    def save(self) -> None:
        """Write a checkpoint at once."""
        pending = self.checkpoint()
        pending.write()
        pending.when_written()

    def close(self) -> None:
        self.ingestion.close()
        self.rank.close()

    def _warn_of_unsaved_state(self) -> None:
        if names := self.rank.saved_state.unsaved():
            log.warning(
                "checkpoints will miss %s, which a resumed run would start afresh, and which a built-in "
                "agent does not train. Make each a part of "
                "agent.networks or an attribute of the trainer, with nn.ModuleList or nn.ModuleDict for a "
                "list or dict, and rbi.extend.Optimiser for an optimiser",
                ", ".join(names),
            )

    def _settle(self) -> None:
        if self.overlaps:
            self._mean_losses(self._group.each(Rank.settle), self.updates)

    def _mean_losses(self, by_rank: list[list[float]], updates: int) -> list[float]:
        losses = [statistics.fmean(each) for each in zip(*by_rank, strict=True)]
        if not all(map(math.isfinite, losses)):
            raise NotFiniteError("the loss is", updates)
        return losses

    def _summarise(self, shard: Shard) -> None:
        if self.rank.summarises and self.env_steps >= self.summarised_steps:
            shard = without_huge_rewards(shard, self.rank.agent.settings)
            self._group.each(Rank.absorb, *self.rank.summarise(shard))

    def _finite_copy(self, arrays: Arrays) -> Arrays:
        if not all(np.isfinite(array).all() for array in arrays.values()):
            raise NotFiniteError("the weights are", self.updates)
        return {name: array.copy() for name, array in arrays.items()}
