"""Turns the policy that an agent intends (pi) into the one that it samples (mu)."""

from typing import NamedTuple

import numpy as np
import torch

from rbi.agents.interface import Percept, Seat, Standing
from rbi.agents.settings import ExplorationSettings
from rbi.rl.masks import restricted
from rbi.rl.schedules import linear

EVALUATION_MISTAKE_RATE = 0.00164
_HOLD_EXPONENT = 1.5


class Choice(NamedTuple):
    action: np.ndarray  # [K]
    probability: np.ndarray  # [K], mu(action).
    acting: np.ndarray  # [K, A], mu.
    policy: np.ndarray  # [K, A], pi: uniform in the warm-up, and never mixed with epsilon.
    epsilon: np.ndarray  # [K], before the gate.


def sample_actions(probabilities: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Draw from each row of [K, A]. Returns the actions and their probabilities."""
    cumulative = probabilities.cumsum(1, dtype=np.float64)
    actions = (cumulative > rng.random((len(cumulative), 1)) * cumulative[:, -1:]).argmax(1)
    return actions, probabilities[np.arange(len(actions)), actions].astype(np.float32)


class _Holds:
    """Random actions that last. Dabney et al., "Temporally-Extended Epsilon-Greedy Exploration".

    Where a task needs a swing or a run-up, single random steps cancel each other out.
    """

    def __init__(self, longest: int, seat: Seat) -> None:
        self._rng = seat.rng
        self._lengths = np.arange(1, longest + 1)
        weights = self._lengths**-_HOLD_EXPONENT
        self._chances = weights / weights.sum()
        self._left, self._action = np.zeros((2, seat.envs), np.int64)

    def sample(
        self, policy: np.ndarray, epsilon: np.ndarray, percept: Percept, allowed: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Holds start so rarely that they fill a share `epsilon` [K, 1] of the steps."""
        envs = percept.envs
        actions = allowed.sum(1, keepdims=True)
        start = epsilon / (epsilon + (1 - epsilon) * (self._chances @ self._lengths))
        held = (self._left[envs] > 0) & (percept.previous_action.cpu().numpy() >= 0)
        same = np.arange(policy.shape[1]) == self._action[envs, None]
        held &= allowed[same]
        mu = np.where(held[:, None], same, (1 - start) * policy + start / actions * allowed)
        action, probability = sample_actions(mu, self._rng)
        # The chance that the random part of mu, and not the policy, gave this action.
        began = self._rng.random(len(envs)) * probability < (start / actions)[:, 0]
        lengths = self._rng.choice(self._lengths, len(envs), p=self._chances)
        self._left[envs] = np.where(held, self._left[envs], began * lengths) - 1
        self._action[envs] = action
        return action, probability, mu


class Explorer:
    def __init__(
        self, settings: ExplorationSettings, seat: Seat, evaluation_mistakes: float = EVALUATION_MISTAKE_RATE
    ) -> None:
        """In an evaluation, this share of a greedy policy's actions is another action."""
        self._evaluation_mistakes = evaluation_mistakes
        self._settings = settings
        self._seat = seat
        self._holds = _Holds(settings.hold, seat) if settings.hold > 1 and not seat.evaluation else None
        self._take_place(seat.player_index, seat.players)

    def choose(self, policy: np.ndarray, percept: Percept, standing: Standing) -> Choice:
        """Sample from `policy` [K, A], mixed with uniform noise. Neither takes a masked action."""
        mask = None if percept.action_mask is None else percept.action_mask.cpu()
        allowed = np.ones(policy.shape, bool) if mask is None else mask.numpy()
        actions = allowed.sum(1, keepdims=True)
        if standing.place and standing.place != self._place:
            self._take_place(*standing.place)
        if standing.updates < self._settings.random_warmup and not self._seat.evaluation:
            policy = (allowed / actions).astype(policy.dtype)
        followed = policy if mask is None else restricted(torch.from_numpy(policy), mask).numpy()
        epsilon = self._epsilon(percept.envs, standing, actions[:, 0])
        in_force = (epsilon * self._gate(percept, standing))[:, None]
        if self._holds:
            return Choice(*self._holds.sample(followed, in_force, percept, allowed), policy, epsilon)
        mu = (1 - in_force) * followed + in_force / actions * allowed
        return Choice(*sample_actions(mu, self._seat.rng), mu, policy, epsilon)

    def _take_place(self, index: int, players: int) -> None:
        """Players interleave on the ladder, so that each of them spans it."""
        settings = self._settings
        envs = self._seat.envs
        total = players * envs
        self._place = (index, players)
        self._rungs = (index + players * np.arange(envs)) / (total - 1) if total > 1 else np.ones(1)
        self._ladder = settings.ladder_base ** (1 + settings.ladder_spread * (1 - self._rungs))
        self._gated = settings.kind == "ladder" and settings.gate and total > 1 and not self._seat.evaluation

    def _epsilon(self, envs: np.ndarray, standing: Standing, actions: np.ndarray) -> np.ndarray:
        settings = self._settings
        if self._seat.evaluation:
            return self._evaluation_mistakes * actions / np.maximum(actions - 1, 1)
        if settings.kind == "ladder":
            return self._ladder[envs]
        position = standing.env_steps if settings.unit == "steps" else standing.updates
        return np.full(len(envs), linear(settings.start, settings.end, position, settings.duration))

    def _gate(self, percept: Percept, standing: Standing) -> np.ndarray | bool:
        """The noisier an environment, the later in the game it starts to explore."""
        if not (self._gated and standing.scores):
            return True
        scores = standing.scores
        reference = sum(scores) / len(scores) if self._settings.gate == "mean" else np.percentile(scores, 90)
        return True if reference <= 0 else percept.score >= self._rungs[percept.envs] * reference
