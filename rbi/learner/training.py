"""One agent learning from one replay, and its state across restarts."""

import logging
import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from torch import Tensor, nn

from rbi.agents.interface import build_agent
from rbi.agents.schedules import linear
from rbi.agents.settings import AgentSettings
from rbi.agents.state import choose_device, export_state, import_state
from rbi.errors import RunError
from rbi.learner.checkpointing import Checkpoints, Effort
from rbi.learner.intake import Intake
from rbi.learner.ledger import Ledger
from rbi.learner.reporting import Reporter
from rbi.machine import resources
from rbi.machine.shutdown import Shutdown
from rbi.replay.loader import Loader
from rbi.replay.queue import build_replay
from rbi.store import snapshots
from rbi.store.run import Run

log = logging.getLogger(__name__)

LEARNER_STREAM = 0


class NotFiniteError(RunError):
    def __init__(self, what: str, updates: int) -> None:
        super().__init__(
            f"Training diverged: {what} not finite at update {updates}. Nothing was published from it. "
            "Try a lower lr, or reward_clip, in a new --run folder."
        )


class Outcome(NamedTuple):
    loss: float
    metrics: Mapping[str, float]
    observations: Tensor


class Training:
    def __init__(self, run: Run, settings: AgentSettings, lease: int, shutdown: Shutdown) -> None:
        """Start afresh, or from the newest whole checkpoint with its replay and priorities."""
        self._run, self._settings = run, settings
        device = choose_device(settings.learner.device)
        self.agent = build_agent(settings, run.spaces, device)
        self.trainer = self.agent.trainer()
        self.replay = build_replay(
            self.agent, int(settings.learner.memory_share * resources.available_memory())
        )
        self.checkpoints = Checkpoints(run, settings, lease)
        self._rng = np.random.default_rng([settings.seed, LEARNER_STREAM])

        if checkpoint := self.checkpoints.newest():
            log.info("resuming from %s at update %d", checkpoint.path.name, checkpoint.info.effort.updates)
            self.effort = checkpoint.info.effort
            self.intake = Intake(run, settings, self.replay, checkpoint.info.ledger, checkpoint.info.cursors)
            checkpoint.restore_trainer(self.trainer, self._rng)
            checkpoint.restore_replay(self.replay, self.intake, shutdown)
        else:
            self.effort = self._salvage_snapshot()
            self.intake = Intake(run, settings, self.replay, Ledger(), {})
        self.loader = Loader(
            self.replay,
            settings.batch_size,
            settings.learner.workers,
            self._rng,
            device,
            self.intake.report_undecodable,
        )

    @property
    def samples_per_update(self) -> int:
        return self._settings.batch_size * self.agent.window.length

    @property
    def importance_exponent(self) -> float:
        replay = self._settings.replay
        end = (
            replay.importance_exponent
            if replay.importance_exponent_end is None
            else replay.importance_exponent_end
        )
        return linear(replay.importance_exponent, end, self.effort.updates, replay.importance_updates)

    def update(self, reporter: Reporter, diagnose: bool) -> Outcome | None:
        """Learn from one batch. None if the loader had none to give."""
        with reporter.timing("sample_share"):
            loaded = self.loader.next(self.importance_exponent)
        if loaded is None:
            return None
        draw, batch = loaded
        update = self.trainer.update(batch, self.effort.updates, diagnose)
        loss, priorities = update.loss.item(), update.priorities.cpu().numpy()
        if not (math.isfinite(loss) and np.isfinite(priorities).all()):
            raise NotFiniteError("the loss is", self.effort.updates + 1)
        if self._settings.replay.update_priorities:
            self.replay.update_priorities(draw.starts, priorities)
        self.effort.updates += 1
        self.effort.samples += self.samples_per_update
        return Outcome(loss, update.metrics, batch.observations)

    def snapshot(self, version: int, lease: int) -> snapshots.Snapshot:
        weights = self._finite_state(self.agent.networks)
        return snapshots.Snapshot(version, lease, self.effort.updates, self.intake.ledger.env_steps, weights)

    def save(self) -> None:
        self._finite_state(self.trainer)
        self.checkpoints.save(self.trainer, self.effort, self.replay, self.intake, self._rng)

    def _finite_state(self, module: nn.Module) -> dict[str, np.ndarray]:
        arrays = export_state(module)
        if not all(np.isfinite(array).all() for array in arrays.values()):
            raise NotFiniteError("the weights are", self.effort.updates)
        return arrays

    def _salvage_snapshot(self) -> Effort:
        """With no checkpoint, the newest weights are still a better start than none."""
        snapshot = snapshots.first_readable(self._run, reversed(snapshots.stored_versions(self._run)))
        if snapshot is None:
            return Effort()
        log.info("there is no checkpoint; resuming from snapshot %d with a new optimiser", snapshot.version)
        import_state(self.agent.networks, snapshot.weights)
        self.trainer = self.agent.trainer()
        return Effort(updates=snapshot.updates, samples=snapshot.updates * self.samples_per_update)
