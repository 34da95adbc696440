"""Steps a group of environments with an actor, and records every row."""

import math
from collections.abc import Callable

import numpy as np
import torch

from rbi.agents.interface import Agent, Decision, Percept, Seat, Standing
from rbi.envs.interface import Envs, Outcome, ResetFailedError
from rbi.layout import Layout
from rbi.nn.trunks import set_precision
from rbi.player.decisions import DecisionCheck
from rbi.player.recorder import Recorder, Rows
from rbi.rl.rewards import LARGEST_REWARD
from rbi.spaces.description import ACTION_MASK
from rbi.store.shard import Ending

_SEED_LIMIT = 2**31 - 1  # ALE takes a C int.


class Rollout:
    def __init__(
        self, agent: Agent, envs: Envs, seat: Seat, next_number: Callable[[], int], episodes: float = math.inf
    ) -> None:
        """Once `episodes` have begun, environments fall idle. One that fails does not count."""
        self.recorder = Recorder(layout := Layout(agent))
        self.standing = Standing()
        self.weights_version = 0
        self.failures = 0
        self.finished = 0
        self._envs = envs
        self._next_number = next_number
        self._episodes_left = episodes
        self._spaces = agent.spaces
        self._info_fields = layout.info_fields
        self._seed_each_episode = agent.settings.env.seed_each_episode
        self._check = DecisionCheck(agent, seat.evaluation)
        self.precision = set_precision(
            agent.networks.eval(), agent.settings.player.precision, training=not seat.evaluation
        )
        self._actor = agent.actor(seat)
        self._seeds = seat.rng.spawn(1)[0]
        self._device = next(agent.networks.parameters()).device

        spaces = agent.spaces
        count = seat.envs
        self._playing = np.arange(count)
        self._stack = np.zeros(
            (spaces.frame_stack, count, *spaces.observation_shape), spaces.observation_dtype
        )
        self._memory = torch.zeros(count, agent.memory_size, device=self._device)
        self._episode = np.zeros(count, np.int64)
        self._step = np.zeros(count, np.int64)
        self._action = spaces.no_actions(count)
        self._reward = np.zeros(count, np.float32)
        self._score = np.zeros(count)
        self._masks = np.ones((count, spaces.mask_size), bool) if layout.masked else None
        self._begin(self._playing, seeded=True)

    @property
    def idle(self) -> bool:
        return len(self._playing) == 0

    @property
    def longest_episode(self) -> int:
        """In steps so far, of those in progress."""
        return int(self._step[self._playing].max(initial=0))

    def step(self) -> None:
        """Take one step in every environment that has an episode."""
        which = self._playing
        at = self._index(which)
        decision = self._decide(which)
        outcome = self._envs.step(which, decision.action)
        self._score[at] += outcome.reward
        rows = self._rows(which, decision, outcome)
        failed = outcome.failed
        if any_failed := failed.any():
            self._give_up(self._rows(which, decision, None).only(failed))
            rows = rows.only(~failed)
        if len(rows.episode):
            self.recorder.add_steps(rows)

        self._stack[:-1, at] = self._stack[1:, at]
        self._stack[-1, at] = outcome.observation
        self._read_masks(which)
        self._memory[at] = decision.memory
        self._action[at] = decision.action
        self._reward[at] = outcome.reward.clip(-LARGEST_REWARD, LARGEST_REWARD)  # A network may read it.
        self._step[at] += 1
        if (ended := outcome.terminated | outcome.truncated).any():
            self.finished += int(ended.sum())
            self._end(
                which[ended], ["terminated" if flag else "truncated" for flag in outcome.terminated[ended]]
            )
            self._begin(which[ended], seeded=self._seed_each_episode)
        if any_failed:
            self._begin(which[failed], seeded=True)

    def abandon(self) -> None:
        """End the episodes in progress, so that their last steps have an observation to bootstrap from."""
        if len(which := self._playing[self._step[self._playing] > 0]):
            self._end(which, ["abandoned"] * len(which))
        self._playing = which[:0]

    def _give_up(self, rows: Rows) -> None:
        """The last observation before a failure becomes the episode's final one."""
        self._episodes_left += len(rows.episode)
        self.failures += len(rows.episode)
        for episode in rows.episode[rows.step == 0].tolist():
            self.recorder.forget(episode)
        if count := np.count_nonzero(rows.step):
            self.recorder.add_final_observations(rows.only(rows.step > 0), ["abandoned"] * count)

    def _read_masks(self, which: np.ndarray) -> None:
        if self._masks is not None:
            self._masks[which] = self._envs.action_masks(which)

    def _index(self, which: np.ndarray) -> np.ndarray | slice:
        return slice(None) if len(which) == len(self._step) else which  # A slice copies nothing.

    @torch.no_grad()
    def _decide(self, which: np.ndarray, finished: bool = False) -> Decision:
        """The actor gets copies, which it may change."""
        observations, action, reward = (
            torch.from_numpy(array).to(self._device)
            for array in (self._stack.take(which, 1), self._action[which], self._reward[which])
        )
        masks = None if self._masks is None else self._masks[which]
        percept = Percept(
            which, observations, action, reward, self._score[which], self._step[which], finished
        ).with_mask(None if masks is None else torch.tensor(masks, device=self._device))
        decision = self._actor.act(percept, self._memory[self._index(which)].clone(), self.standing)
        return self._check.copy_of(decision, len(which), masks)

    def _rows(self, which: np.ndarray, decision: Decision, outcome: Outcome | None) -> Rows:
        """With no outcome, these are final observations: no action is taken."""
        zeros = np.zeros(len(which), bool)
        fields = {
            **decision.details,
            "action": decision.action if outcome else np.zeros_like(decision.action),
            "weights_version": np.full(len(which), self.weights_version),
        }
        if self._masks is not None:
            fields[ACTION_MASK] = self._masks[which]
        for name in ("reward", "terminated", "truncated", "life_lost"):
            fields[name] = getattr(outcome, name) if outcome else zeros
        for column, name in enumerate(self._info_fields):
            fields[name] = outcome.info[:, column] if outcome else np.full(len(which), np.nan)
        memory = self._memory[self._index(which)].cpu().numpy()
        episode = self._episode[which]
        step = self._step[which]
        score = self._score[which]
        return Rows(episode, step, score, decision.epsilon, self._stack[-1, which], memory, fields)

    def _end(self, which: np.ndarray, endings: list[Ending]) -> None:
        decision = self._decide(which, finished="abandoned" not in endings)
        self.recorder.add_final_observations(self._rows(which, decision, None), endings)

    def _begin(self, which: np.ndarray, seeded: bool) -> None:
        count = int(min(len(which), self._episodes_left))
        self._episodes_left -= count
        if count < len(which):
            self._playing = np.setdiff1d(self._playing, which[count:])
        pending = [which[:count]] if count else []
        while pending:
            group = pending.pop()
            try:
                self._reset(group, seeded)
            except ResetFailedError:  # One at a time, since a whole group might never succeed.
                pending += list(group[:, None])
                seeded = True

    def _reset(self, which: np.ndarray, seeded: bool) -> None:
        seeds = [int(self._seeds.integers(_SEED_LIMIT)) if seeded else None for _ in which]
        self._stack[:, which] = self._envs.reset(which, seeds)  # The first frame pads the stack.
        self._read_masks(which)
        for env, seed in zip(which.tolist(), seeds, strict=True):
            number = self._next_number()
            self._episode[env] = number
            self._envs.note_episode(env, number)
            self.recorder.begin(number, env, seed)
        self._memory[which] = 0
        self._step[which] = 0
        self._reward[which] = 0
        self._score[which] = 0
        self._action[which] = self._spaces.no_actions(1)
