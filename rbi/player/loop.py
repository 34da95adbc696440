"""The player: plays a shard, publishes it, and waits when it must."""

import contextlib
import functools
import time
from collections.abc import Iterator

import numpy as np
import torch

from rbi.agents.interface import Seat, Standing, build_agent
from rbi.agents.settings import AgentSettings
from rbi.envs.make import make_envs
from rbi.envs.watchdog import HungAtExitError, Watchdog
from rbi.errors import BrokenEnvironmentError
from rbi.machine.shutdown import Shutdown
from rbi.nn.devices import choose_device
from rbi.nn.state import import_state
from rbi.player.client import RunClient
from rbi.player.last_heartbeat import end_heartbeat
from rbi.player.rollout import Rollout
from rbi.store.retry import retry
from rbi.store.run import Run
from rbi.store.snapshots import starting_weights

PLAYER_STREAM = 1  # Sets players' random streams apart from the learner's and the evaluator's.
TORCH_STREAM = 3


class Player:
    def __init__(
        self, run: Run, settings: AgentSettings, index: int, players: int, threads: int, shutdown: Shutdown
    ) -> None:
        self._settings = settings.player
        self._shutdown = shutdown
        self._agent = build_agent(settings, run.spaces, choose_device(settings.player.device))
        if start := retry(lambda: starting_weights(run, shutdown), shutdown):
            import_state(self._agent.networks, start.weights)
        watchdog = Watchdog(settings.env, settings.store.lost_seconds, shutdown)
        self._envs = make_envs(
            settings.env,
            settings.player.envs,
            training=True,
            threads=threads,
            watchdog=watchdog,
            stored=run.spaces,
        )
        self.client = RunClient(run, settings, index, players, shutdown)
        watchdog.on_kill = functools.partial(end_heartbeat, run, self.client.player)
        self._steps_since_reload = settings.player.reload_steps
        rng = np.random.default_rng([settings.seed, PLAYER_STREAM, self.client.player])
        # For agents that draw from torch's own stream, which so far is the same in every player.
        torch.manual_seed(
            int(np.random.default_rng([settings.seed, TORCH_STREAM, self.client.player]).integers(2**63))
        )
        seat = Seat(index, players, settings.player.envs, rng)
        try:
            self._rollout = Rollout(self._agent, self._envs, seat, self.client.take_episode_number)
        except Exception as error:
            self._close(_failure(error))
            raise
        self.client.note_precision(self._rollout.precision)

    def run(self) -> str:
        """Play until the run is stopped or a signal comes, and return the reason."""
        with self.playing():
            while self.take_turn():
                pass
        return str(self._shutdown.reason)

    @contextlib.contextmanager
    def playing(self) -> Iterator[None]:
        """On leaving, publish what is left, and say in the heartbeat why the player has ended."""
        reason = "failed"
        try:
            yield
            self._rollout.abandon()
            self._publish()
            reason = str(self._shutdown.reason)
        except Exception as error:
            reason = _failure(error)
            if isinstance(error, BrokenEnvironmentError | HungAtExitError):  # The steps before it are good.
                self._publish()
            raise
        finally:
            self._close(reason)

    def take_turn(self) -> bool:
        """Wait until allowed, then play and publish one shard. Returns False once it is time to end."""
        if self.client.await_turn():
            self.play_shard()
        return not self._shutdown.requested

    def play_shard(self) -> None:
        self._fill_recorder()
        if not self._shutdown.requested:  # Else the episodes' final observations join this shard.
            self._publish()

    def _close(self, reason: str) -> None:
        self.client.close(reason)
        self._envs.close()

    def _fill_recorder(self) -> None:
        settings = self._settings
        self._catch_up()
        deadline = time.monotonic() + settings.shard_seconds
        while not self._shutdown.requested:
            self._rollout.step()
            self._steps_since_reload += 1
            if self._rollout.recorder.holds(settings.shard_steps) or time.monotonic() >= deadline:
                return
            if self._steps_since_reload % settings.reload_steps == 0:
                self.client.look()
                self._catch_up()

    def _catch_up(self) -> None:
        """Bring the rollout up to date with the learner's progress and, when due, its newest weights."""
        client = self.client
        rollout = self._rollout
        updates = rollout.standing.updates
        if self._steps_since_reload >= self._settings.reload_steps and (snapshot := client.newer_weights()):
            import_state(self._agent.networks, snapshot.weights)
            rollout.weights_version = snapshot.version
            updates = snapshot.updates
            self._steps_since_reload = 0
        latest = client.progress.latest_evaluation
        scores = tuple(latest.scores) if latest else ()
        rollout.standing = Standing(
            updates, client.env_steps + rollout.recorder.steps, scores, client.place, client.progress.episodes
        )

    def _publish(self) -> None:
        if self._rollout.recorder:
            self.client.publish(self._rollout.recorder.take_shard())


def _failure(error: Exception) -> str:
    return f"failed: {type(error).__name__}: {error}".partition("\n")[0]
