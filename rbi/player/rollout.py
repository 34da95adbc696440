"""Steps a group of environments with an actor, and records every row."""

from collections.abc import Callable

import numpy as np
import torch

from rbi.agents.interface import Agent, Decision, Percept, Seat, Standing
from rbi.envs.interface import Envs, Outcome
from rbi.player.recorder import Recorder, Rows
from rbi.replay.layout import Layout
from rbi.store.shard import Ending

_SEED_LIMIT = 2**31 - 1  # ALE takes a C int.


class Rollout:
    def __init__(self, agent: Agent, envs: Envs, seat: Seat, next_episode: Callable[[], int | None]) -> None:
        """`next_episode` numbers each new episode, or returns None to leave that environment idle."""
        self.recorder = Recorder(Layout(agent))
        self.standing = Standing()
        self.weights_version = 0
        self._envs, self._next_episode = envs, next_episode
        self._actor = agent.actor(seat)
        self._seeds = seat.rng.spawn(1)[0]
        self._seed_each_episode = agent.settings.env.seed_each_episode
        self._device = next(agent.networks.parameters()).device

        spaces, count = agent.spaces, seat.envs
        self._playing = np.arange(count)
        self._stack = np.zeros(
            (spaces.frame_stack, count, *spaces.observation_shape), spaces.observation_dtype
        )
        self._memory = torch.zeros(count, agent.memory_size, device=self._device)
        self._episode, self._step, self._action = np.zeros((3, count), np.int64)
        self._reward = np.zeros(count, np.float32)
        self._score = np.zeros(count)
        self._begin(self._playing, seeded=True)

    @property
    def idle(self) -> bool:
        return len(self._playing) == 0

    def step(self) -> None:
        """Take one step in every environment that has an episode."""
        which = self._playing
        at = self._index(which)
        decision = self._decide(which)
        outcome = self._envs.step(which, decision.action)
        self._score[at] += outcome.reward
        self.recorder.add_steps(self._rows(which, decision, outcome))

        self._stack[:-1, at] = self._stack[1:, at]
        self._stack[-1, at] = outcome.observation
        self._memory[at] = decision.memory
        self._action[at], self._reward[at] = decision.action, outcome.reward
        self._step[at] += 1
        if (ended := outcome.terminated | outcome.truncated).any():
            self._end(
                which[ended], ["terminated" if flag else "truncated" for flag in outcome.terminated[ended]]
            )
            self._begin(which[ended], seeded=self._seed_each_episode)

    def abandon(self) -> None:
        """End the episodes in progress, so that their last steps have an observation to bootstrap from."""
        if len(which := self._playing[self._step[self._playing] > 0]):
            self._end(which, ["abandoned"] * len(which))
        self._playing = which[:0]

    def _index(self, which: np.ndarray) -> np.ndarray | slice:
        return slice(None) if len(which) == len(self._step) else which  # A slice copies nothing.

    @torch.no_grad()
    def _decide(self, which: np.ndarray) -> Decision:
        at = self._index(which)
        observations, action, reward = (
            torch.from_numpy(array).to(self._device)
            for array in (self._stack[:, at], self._action[at], self._reward[at])
        )
        percept = Percept(which, observations, action, reward, self._score[at])
        return self._actor.act(percept, self._memory[at], self.standing)

    def _rows(self, which: np.ndarray, decision: Decision, outcome: Outcome | None) -> Rows:
        """With no outcome, these are final observations: no action is taken."""
        zeros = np.zeros(len(which), bool)
        fields = {
            **decision.details,
            **decision.recorded,
            "action": decision.action if outcome else zeros,
            "weights_version": np.full(len(which), self.weights_version),
        }
        for name in ("reward", "terminated", "truncated", "life_lost"):
            fields[name] = getattr(outcome, name) if outcome else zeros
        memory = self._memory[self._index(which)].cpu().numpy()
        episode, step, score = self._episode[which], self._step[which], self._score[which]
        return Rows(episode, step, score, decision.epsilon, self._stack[-1, which], memory, fields)

    def _end(self, which: np.ndarray, endings: list[Ending]) -> None:
        self.recorder.add_final_observations(self._rows(which, self._decide(which), None), endings)

    def _begin(self, which: np.ndarray, seeded: bool) -> None:
        started, seeds = [], []
        for env in which.tolist():
            if (episode := self._next_episode()) is None:
                self._playing = self._playing[self._playing != env]
                continue
            started.append(env)
            seeds.append(int(self._seeds.integers(_SEED_LIMIT)) if seeded else None)
            self._episode[env] = episode
            self.recorder.begin(episode, env, seeds[-1])
        if started:
            self._stack[:, started] = self._envs.reset(
                np.array(started), seeds
            )  # The first frame pads the stack.
            self._memory[started] = 0
            self._step[started] = self._reward[started] = self._score[started] = 0
            self._action[started] = -1
