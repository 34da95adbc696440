"""The player: plays a shard, publishes it, and waits when it must."""

import logging
import time
from collections.abc import Callable
from typing import TypeVar

import numpy as np

from rbi.agents.interface import Seat, Standing, build_agent
from rbi.agents.settings import AgentSettings
from rbi.agents.state import choose_device, import_state
from rbi.envs.make import make_envs
from rbi.machine import resources
from rbi.machine.shutdown import Shutdown
from rbi.player.allowance import Allowance
from rbi.player.rollout import Rollout
from rbi.store import snapshots
from rbi.store.counters import Counter
from rbi.store.heartbeat import HeartbeatWriter
from rbi.store.metrics import MetricsLog
from rbi.store.patience import persist
from rbi.store.progress import Progress, read_progress
from rbi.store.run import Run
from rbi.store.trajectories import ShardWriter

log = logging.getLogger(__name__)

Result = TypeVar("Result")

PLAYER_STREAM = 1  # Sets players' random streams apart from the learner's and the evaluator's.


class Player:
    def __init__(
        self, run: Run, settings: AgentSettings, index: int, players: int, threads: int, shutdown: Shutdown
    ) -> None:
        self._run, self._settings, self._shutdown = run, settings, shutdown
        self._agent = build_agent(settings, run.spaces, choose_device(settings.player.device))
        self._envs = make_envs(settings.env, settings.player.envs, training=True, threads=threads)
        self._writer = persist(lambda: ShardWriter(run, run.trajectories), shutdown)
        self.id = self._writer.player
        self._heartbeat = HeartbeatWriter(run, self._writer, index, settings.store.lost_seconds)
        self._allowance = Allowance(settings, self.id, players)
        self._metrics = MetricsLog(run, f"player-{self.id}")
        self._progress = Progress()
        self._tried_version = 0
        self._steps_since_reload = settings.player.reload_steps
        self.published_steps = 0
        rng = np.random.default_rng([settings.seed, PLAYER_STREAM, self.id])
        episodes = Counter(run.counters, "episode")
        seat = Seat(index, players, settings.player.envs, rng)
        self._rollout = Rollout(self._agent, self._envs, seat, lambda: self._persist(episodes.take))

    def run(self) -> str:
        """Play until the run is stopped or a signal comes, and return the reason."""
        reason = "failed"
        try:
            while self.take_turn():
                pass
            self._rollout.abandon()
            self._publish()
            reason = str(self._shutdown.reason)
        except Exception as error:
            reason = f"failed: {type(error).__name__}: {error}"
            raise
        finally:
            self._heartbeat.close(reason)
            self._envs.close()
        return reason

    def take_turn(self) -> bool:
        """Wait until allowed, then play and publish one shard. Returns False once it is time to end."""
        if self._await_turn():
            self._play_shard()
        if self._shutdown.requested:
            return False
        self._publish()
        return True

    def _await_turn(self) -> bool:
        """Pause while there is a reason to. Returns False once it is time to end."""
        told = None
        while True:
            self._look()
            if self._shutdown.requested:
                return False
            short_of_memory = self._memory_shortage()
            if short_of_memory and not told:
                log.warning("paused: %s", short_of_memory)
            told = short_of_memory
            reason = short_of_memory or self._allowance.reason_to_wait(self._progress)
            self._heartbeat.update(state="paused" if reason else "playing", reason=reason or "")
            if reason is None:
                return True
            self._shutdown.sleep(self._settings.store.poll_seconds)

    def _memory_shortage(self) -> str | None:
        least = self._settings.player.min_free_memory_mb
        if least and (free := resources.available_memory() >> 20) < least:
            return f"{free} MB of memory is free, which is below player.min_free_memory_mb ({least})"
        return None

    def _play_shard(self) -> None:
        settings = self._settings.player
        self._catch_up()
        deadline = time.monotonic() + settings.shard_seconds
        while not self._shutdown.requested:
            self._rollout.step()
            self._steps_since_reload += 1
            if self._rollout.recorder.steps >= settings.shard_steps or time.monotonic() >= deadline:
                return
            if self._steps_since_reload % settings.reload_steps == 0:
                self._look()
                self._catch_up()

    def _look(self) -> None:
        self._progress = read_progress(self._run)
        self._check_stop()

    def _check_stop(self) -> None:
        if (reason := self._run.stop_reason()) is not None:
            self._shutdown.request(reason)

    def _catch_up(self) -> None:
        """Bring the rollout up to date with the learner's progress and, when due, its newest weights."""
        progress, updates = self._progress, self._rollout.standing.updates
        due = self._steps_since_reload >= self._settings.player.reload_steps
        if due and progress.weights_version > self._tried_version:
            older = range(progress.weights_version, self._tried_version, -1)
            self._tried_version, self._steps_since_reload = progress.weights_version, 0
            if snapshot := snapshots.first_readable(self._run, older[: self._settings.store.keep_snapshots]):
                import_state(self._agent.networks, snapshot.weights)
                self._rollout.weights_version, updates = snapshot.version, snapshot.updates
                self._heartbeat.update(weights_version=snapshot.version)
        env_steps = progress.env_steps + self._allowance.unseen_steps(progress) + self._rollout.recorder.steps
        scores = progress.latest_evaluation.scores if progress.latest_evaluation else ()
        self._rollout.standing = Standing(updates, env_steps, tuple(scores))

    def _publish(self) -> None:
        if not self._rollout.recorder:
            return
        shard = self._rollout.recorder.take_shard()
        self._persist(lambda: self._writer.publish(shard))
        self.published_steps += shard.meta.steps
        self._allowance.note_published(shard.meta.number, shard.meta.steps)
        self._heartbeat.update(steps=self.published_steps, shards=self._writer.published)
        self._metrics.append(
            {"length": piece.first_step + piece.steps}
            | piece.model_dump(include={"episode", "score", "epsilon", "weights_version"})
            for piece in shard.meta.pieces
            if piece.finished
        )

    def _persist(self, write: Callable[[], Result]) -> Result:
        def on_pause(reason: str) -> None:
            self._heartbeat.update(state="paused", reason=reason)
            self._check_stop()

        return persist(write, self._shutdown, on_pause)
