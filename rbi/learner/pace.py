"""The learner's side of the limiter, which makes a run learn alike with 2 players and with 200."""

import logging

from rbi.agents.settings import AgentSettings
from rbi.replay.queue import Queue
from rbi.replay.replay import Replay

log = logging.getLogger(__name__)

SLACK_SHARDS = 2
"""How many shards each live player may be ahead of the learner."""


class Pace:
    """Steps count from the end of the warm-up. A sample is one learning step of one window."""

    def __init__(self, settings: AgentSettings) -> None:
        self._ratio = settings.replay.samples_per_step
        self._warm_up = settings.replay.min_steps
        self._shard_steps = settings.player.shard_steps
        self._step_limit = settings.stop.env_steps or float("inf")

    def may_update(self, env_steps: int, samples: int) -> bool:
        if self._ratio is None:
            return self._warm_up <= env_steps < self._step_limit
        return samples <= self._ratio * (min(env_steps, self._step_limit) - self._warm_up)

    def allowance(self, env_steps: int, samples: int, live_players: int, can_sample: bool) -> int | None:
        """The published steps, in all, at which players pause."""
        if self._ratio is None:
            return None
        paid_for = self._warm_up + samples / self._ratio
        base = paid_for if can_sample else max(paid_for, env_steps)
        base -= base % self._shard_steps  # So that it changes, and is written, less often.
        return int(min(base + SLACK_SHARDS * self._shard_steps * max(1, live_players), self._step_limit))

    def admitted(self, live_players: list[int]) -> list[int] | None:
        """The players that may play. None is all of them."""
        return None


class QueuePace(Pace):
    """Lets players fill the batch after the one in training, and no more, since the rest would go stale."""

    def __init__(self, settings: AgentSettings, queue: Queue) -> None:
        super().__init__(settings)
        self._queue, self._length = queue, settings.window.length
        # A segment that spans two shards is already an iteration old when it arrives.
        self._wanted = settings.batch_size * (2 if queue.max_lag > 2 else 1)
        # Each player has a shard in progress, and half of the segments in it began in the shard before.
        in_flight = 2 * max(self._shard_steps, settings.player.envs * self._length)
        fresh = min(queue.max_lag * settings.batch_size * self._length, settings.replay.steps // 2)
        self._most_players = max(1, fresh // in_flight)
        self._warned = False

    def admitted(self, live_players: list[int]) -> list[int] | None:
        """Always the same ones, since the open segments of a player that took turns would go stale."""
        if self._ratio is None:
            return None
        if len(live_players) > self._most_players and not self._warned:
            log.warning(
                "only %d players' data can stay within max_lag, so the others stand by. "
                "A run with a larger batch_size can use more",
                self._most_players,
            )
            self._warned = True
        return sorted(live_players)[: self._most_players]

    def may_update(self, env_steps: int, samples: int) -> bool:
        return self._ratio is not None or env_steps < self._step_limit

    def allowance(self, env_steps: int, samples: int, live_players: int, can_sample: bool) -> int | None:
        if self._ratio is None:
            return None
        return int(min(env_steps + (self._wanted - len(self._queue)) * self._length, self._step_limit))


def choose_pace(settings: AgentSettings, replay: Replay) -> Pace:
    return QueuePace(settings, replay) if isinstance(replay, Queue) else Pace(settings)
