"""What players and the learner need from an algorithm.

Time comes first: T steps, B windows, K environments.
"""

import importlib
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor, nn

from rbi.agents.settings import AgentSettings
from rbi.config.spaces import Spaces
from rbi.errors import UsageError


class Seat(NamedTuple):
    """Whom an actor acts for."""

    player_index: int
    players: int
    envs: int
    rng: np.random.Generator
    evaluation: bool = False
    variant: str | None = None  # One of `Agent.variants`.
    explain: bool = False  # Whether decisions should have all their details, whatever they cost.


class Standing(NamedTuple):
    """How far the run has come."""

    updates: int = 0  # Of the weights in use.
    env_steps: int = 0
    scores: tuple[float, ...] = ()  # Of the latest evaluation.
    place: tuple[int, int] | None = None  # (index, players) among the live ones. None: as in the `Seat`.


class Percept(NamedTuple):
    """What K environments show now."""

    envs: np.ndarray  # [K], their indices within the player.
    observations: Tensor  # [frame_stack, K, ...], the oldest first.
    previous_action: Tensor  # [K], -1 at the start of an episode.
    previous_reward: Tensor  # [K], raw.
    score: np.ndarray  # [K], so far.


class Decision(NamedTuple):
    action: np.ndarray  # [K]
    recorded: Mapping[str, np.ndarray]  # [K, ...] for each name in `Agent.recorded`.
    memory: Tensor  # [K, memory_size], passed to the next call of `act`.
    epsilon: np.ndarray  # [K], how much each environment explores. For the logs.
    details: Mapping[str, np.ndarray] = {}  # [K, ...], stored for people to look at, and never trained on.


@dataclass
class Trace:
    """B windows as they were recorded. Padding repeats the nearest row."""

    fields: Mapping[str, Tensor]  # [T, B, ...]: action, reward, terminated, ..., and `Agent.recorded`.
    acted: Tensor  # [T, B], false for padding, and for a row that no observation follows.


@dataclass
class Batch(Trace):
    observations: Tensor  # [frame_stack - 1 + T, B, ...], not yet stacked or scaled.
    previous_action: Tensor  # [T, B]
    previous_reward: Tensor  # [T, B]
    memory: Tensor  # [B, memory_size], before the first row that is not padding.
    returns: Tensor  # [T, B], Monte-Carlo returns for diagnostics. NaN until the episode has ended.
    weights: Tensor  # [B], importance weights.


class Update(NamedTuple):
    loss: Tensor  # [], without gradient.
    priorities: Tensor  # [B], non-negative, without gradient.
    metrics: Mapping[str, float]


class Actor(Protocol):
    def act(self, percept: Percept, memory: Tensor, standing: Standing) -> Decision:
        """Choose an action in each environment. Final observations come here too, for their record."""
        ...


class Trainer(nn.Module, ABC):
    """Checkpoints hold every submodule: networks, targets and `Optimiser`s."""

    @abstractmethod
    def update(self, batch: Batch, updates: int, diagnose: bool) -> Update:
        """Learn from a batch, after `updates` earlier ones. Metrics are wanted only with `diagnose`."""


class Agent(ABC):
    """An algorithm. It knows nothing of files or processes."""

    recorded: Mapping[str, tuple[int, ...]]
    """The float32 fields that the actor adds to each row, with their shapes. `q`, if there, is the value
    of the action taken, in reward units."""
    networks: nn.Module
    """What the actor needs, and so what snapshots hold."""
    memory_size: int = 0
    variants: tuple[str, ...] = ()
    """Other ways to act, which each evaluation scores too."""

    def __init__(self, settings: AgentSettings, spaces: Spaces) -> None:
        self.settings = settings
        self.spaces = spaces
        self.window = settings.window

    @abstractmethod
    def actor(self, seat: Seat) -> Actor: ...

    @abstractmethod
    def trainer(self) -> Trainer: ...

    def intended_policy(self, percept: Percept, memory: Tensor) -> tuple[Tensor, Tensor]:
        """The action probabilities [K, A] with no exploration, and the next memory, by torch alone."""
        raise UsageError(
            f"Agent {self.settings.agent} does not define intended_policy, which an export needs."
        )

    def first_priorities(self, trace: Trace) -> Tensor:
        """Priorities [B] of new windows, with the player's recorded outputs standing in for the networks."""
        return torch.ones(trace.acted.shape[1])


def build_agent(settings: AgentSettings, spaces: Spaces, device: torch.device | str = "cpu") -> Agent:
    """The first weights follow from `seed` alone, so a player needs no learner to start."""
    module, name = settings.implementation.split(":")
    torch.manual_seed(settings.seed)
    agent: Agent = getattr(importlib.import_module(module), name)(settings, spaces)
    agent.networks.to(device)
    return agent
