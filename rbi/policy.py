"""A run's weights, acting in people's own loops."""

import contextlib
import functools
import json
import os
import warnings
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
import torch

from rbi.agents.interface import Agent, Percept, Seat, Standing
from rbi.config.bundled import locate_run
from rbi.envs.absent import OnlySpaces
from rbi.envs.make import check_unchanged
from rbi.envs.masks import as_mask, given_mask
from rbi.envs.normalisers import observations_counted
from rbi.envs.results import UnfitValueError
from rbi.envs.single import AtariEnv, make_env
from rbi.envs.spaces import Translator
from rbi.errors import DamagedFileError, UsageError
from rbi.launch.scoring import choose_snapshot
from rbi.nn.trunks import set_precision
from rbi.player.decisions import DecisionCheck
from rbi.rerun.snapshot_agent import agent_with
from rbi.store.run import Run
from rbi.store.shard_file import read_shard
from rbi.store.snapshots import Snapshot
from rbi.store.trajectories import stored_shards

_SOLE = np.zeros(1, np.int64)


class Policy:
    """Acts in one environment, as evaluations do. It keeps the frame stack and the recurrent state."""

    def __init__(self, run: Run, agent: Agent, snapshot: Snapshot, seed: int | None) -> None:
        self.weights_version = snapshot.version
        self._run = run
        self._agent = agent
        self._standing = Standing(snapshot.updates, snapshot.env_steps)
        check_unchanged(agent.settings.env, run.spaces)
        is_absent = agent.settings.env.is_absent
        with contextlib.closing(OnlySpaces.of(run.spaces) if is_absent else self.make_env()) as env:
            self._translator = Translator(env, agent.settings.env, run.spaces)
            self._is_atari = isinstance(env, AtariEnv)
        set_precision(agent.networks, agent.settings.player.precision)
        self._actor = agent.actor(Seat(0, 1, 1, np.random.default_rng(seed), evaluation=True))
        self._check = DecisionCheck(agent, evaluation=True)
        self._may_meet_normaliser = run.spaces.wrapper_state.observation.carried
        self._first_counts: dict[int, float] | None = None
        self.reset()

    def make_env(self) -> gymnasium.Env:
        """The environment that it was trained in. For Atari, that includes rbi's preprocessing."""
        return make_env(self._agent.settings.env, self._agent.spaces.wrapper_state)

    def reset(self) -> None:
        """Call this at the start of each episode."""
        spaces = self._agent.spaces
        self._stack = np.zeros((spaces.frame_stack, 1, *spaces.observation_shape), spaces.observation_dtype)
        self._memory = torch.zeros(1, self._agent.memory_size)
        self._action = spaces.no_actions(1)
        self._calls = 0
        self._reward = 0.0
        self._score = 0.0

    def __call__(self, observation: Any, reward: float | None = None, action_mask: Any = None) -> Any:
        """The action for `env.step`. `reward` is the one that came with this observation.

        A run with `env.action_mask` needs the environment's mask, unless that is a part of the observation.
        """
        masks = self._masks(observation, action_mask)
        step, repeats = divmod(self._calls, self._agent.settings.env.action_repeat)
        self._check_for_own_normaliser()
        seen = self._translated(observation)
        if scaling := self._agent.spaces.wrapper_state.observation_scaling:
            seen = scaling.standardise(seen)
        if self._calls and reward is not None:
            self._reward += np.asarray(reward, float).item()
        if not repeats:
            if step and reward is None:
                self._reward = self._usual_reward
            self._decide(seen, step, masks)
        self._calls += 1
        return self._translator.action(self._action[0])

    @torch.no_grad()
    def _decide(self, observation: np.ndarray, step: int, masks: np.ndarray | None) -> None:
        self._stack[:-1] = self._stack[1:]
        self._stack[-1 if step else slice(None)] = observation  # The first one pads the stack.
        self._score += self._reward
        percept = Percept(
            _SOLE,
            torch.tensor(self._stack),
            torch.tensor(self._action),
            torch.tensor([self._reward], dtype=torch.float32),
            np.array([self._score]),
            np.array([step]),
        ).with_mask(None if masks is None else torch.tensor(masks))
        decision = self._check.copy_of(self._actor.act(percept, self._memory, self._standing), 1, masks)
        self._action = decision.action.astype(self._action.dtype)
        self._memory = decision.memory
        self._reward = 0.0

    def _masks(self, observation: Any, given: Any) -> np.ndarray | None:
        key = self._agent.settings.env.action_mask
        if key and given is None and (given := given_mask(key, observation, {})) is None:
            raise UsageError(
                f"This policy was trained with env.action_mask={key}, so it needs that mask: "
                "policy(observation, action_mask=...)."
            )
        try:
            return None if given is None else as_mask(given, self._agent.spaces)[None]
        except UnfitValueError as error:
            raise UsageError(f"The policy cannot take {error}.") from None

    def _check_for_own_normaliser(self) -> None:
        """The run's factory, called by the user, gives a running one. Its output looks like any other."""
        if not self._may_meet_normaliser:
            return
        counts = observations_counted()
        if self._first_counts is None:  # One that is in use counts on before the next call.
            self._first_counts = counts
            return
        if any(count > self._first_counts.get(key, count) for key, count in counts.items()):
            warnings.warn(
                "This program steps a NormalizeObservation with statistics of its own, whose observations "
                "this policy cannot use. Give it those of policy.make_env().",
                stacklevel=3,
            )
        self._may_meet_normaliser = False

    def _translated(self, observation: Any) -> np.ndarray:
        try:
            return self._translator.observation(observation)
        except (ValueError, TypeError, LookupError) as error:
            advice = "It needs one observation of the environment that policy.make_env() gives"
            advice += ", and Gymnasium's own Atari games lack rbi's preprocessing" * self._is_atari
            raise UsageError(f"The policy cannot take this: {error}. {advice}.") from None

    @functools.cached_property
    def _usual_reward(self) -> float:
        """What stands in where the caller gives none."""
        usual = _median_reward(self._run)
        if getattr(getattr(self._agent.settings, "network", None), "previous_step", False):
            warnings.warn(
                f"This network reads the previous reward. With none given it takes {usual:g}, the median in "
                "a stored shard. To act as in an evaluation, call policy(observation, reward).",
                stacklevel=4,
            )
        return usual


def load_policy(
    run: str | os.PathLike[str],
    weights: str | int = "best",
    seed: int | None = None,
    python_path: str | os.PathLike[str] | None = None,
) -> Policy:
    """`weights` is "best", "latest" or a version. `seed` makes its rare random actions repeat."""
    opened = Run.open(locate_run(Path(run)))
    words = [f"python_path={json.dumps(os.fspath(python_path), ensure_ascii=False)}"] if python_path else []
    snapshot = choose_snapshot(opened, str(weights))
    with torch.random.fork_rng(devices=[]):  # Building an agent seeds torch, and the caller has its own use.
        return Policy(opened, agent_with(opened, snapshot, words), snapshot, seed)


def _median_reward(run: Run) -> float:
    for shard_id in stored_shards(run.trajectories):
        with contextlib.suppress(DamagedFileError, FileNotFoundError):
            shard = read_shard(shard_id.path(run.trajectories))
            if len(rewards := shard.fields["reward"][shard.meta.acted()]):
                return float(np.median(rewards))
    return 0.0
