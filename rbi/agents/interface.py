"""What players and the learner need from an algorithm.

Time comes first: T steps, B windows, K environments.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor, nn

from rbi.agents import class_of
from rbi.agents.settings import AgentSettings
from rbi.errors import UsageError
from rbi.spaces.description import Spaces


class Seat(NamedTuple):
    """Whom an actor acts for."""

    player_index: int
    players: int
    envs: int
    rng: np.random.Generator
    evaluation: bool = False
    variant: str | None = None  # One of `Agent.variants`.
    explain: bool = False  # Whether decisions should have all their details, whatever they cost.
    practice: bool = False  # An evaluation's games that only serve `Agent.choose`.

    def generator(self, device: torch.device) -> torch.Generator:
        return torch.Generator(device).manual_seed(int(self.rng.integers(2**63)))


class Standing(NamedTuple):
    """How far the run has come."""

    updates: int = 0  # Of the weights in use.
    env_steps: int = 0
    scores: tuple[float, ...] = ()  # Of the latest evaluation.
    place: tuple[int, int] | None = None  # (index, players) among the live ones. None: as in the `Seat`.
    episodes: int = 0  # Finished, by all players.


class Percept(NamedTuple):
    """What K environments show now."""

    envs: np.ndarray  # [K], their indices within the player.
    observations: Tensor  # [frame_stack, K, ...], the oldest first.
    previous_action: Tensor  # [K, ...]. At the start of an episode -1, or zeros if continuous.
    previous_reward: Tensor  # [K], raw.
    score: np.ndarray  # [K], so far.
    step: np.ndarray  # [K], 0 at the start of an episode.
    finished: bool = False  # Whether these are the final observations of whole games.

    @property
    def action_mask(self) -> Tensor | None:
        """[K, mask_size], true where allowed. Only with `env.action_mask`."""
        return None

    def with_mask(self, mask: Tensor | None) -> "Percept":
        return self if mask is None else _MaskedPercept(*self)._holding(mask)


class _MaskedPercept(Percept):
    """The mask is no field, since a program for the first release may unpack seven."""

    @property
    def action_mask(self) -> Tensor:
        return self._mask

    def _holding(self, mask: Tensor) -> "Percept":
        self._mask = mask
        return self

    def _replace(self, **fields: Any) -> "Percept":  # type: ignore[override]
        return super()._replace(**fields).with_mask(self._mask)


class Decision(NamedTuple):
    action: np.ndarray  # [K] integers from 0. Or [K, action_size]: such integers, or floats within [-1, 1].
    recorded: Mapping[str, np.ndarray]  # [K, ...] for each name in `Agent.recorded`.
    memory: Tensor  # [K, memory_size], passed to the next call of `act`.
    epsilon: np.ndarray  # [K], how much each environment explores. For the logs.
    details: Mapping[str, np.ndarray] = {}  # [K, ...], stored for people to look at. No batch has them.


@dataclass
class Trace:
    """B windows as they were recorded. Padding repeats the nearest row."""

    fields: Mapping[str, Tensor]  # [T, B, ...]: action, reward, terminated, ..., and `Agent.recorded`.
    acted: Tensor  # [T, B], false for padding, and for a row that no observation follows.


@dataclass
class Batch(Trace):
    observations: Tensor  # [frame_stack - 1 + T, B, ...], not yet stacked or scaled.
    previous_action: Tensor  # [T, B, ...]
    previous_reward: Tensor  # [T, B]
    memory: Tensor  # [B, memory_size], before the first row that is not padding.
    returns: Tensor  # [T, B], Monte-Carlo returns for diagnostics. NaN until the episode has ended.
    weights: Tensor  # [B], importance weights.


class Update(NamedTuple):
    loss: Tensor  # [], without gradient.
    priorities: Tensor  # [B], non-negative, without gradient.
    metrics: Mapping[str, float]


class Loss(NamedTuple):
    """What a built-in agent's `loss` returns. Its trainer takes the weighted mean, and steps on that."""

    per_step: Tensor  # [L, B], for the L learning steps of each window. For PPO, DDPG and SAC, [N].
    priorities: Tensor | None = None  # [B], non-negative. None gives every window the same.
    metrics: Mapping[str, Tensor] = {}  # Each like `per_step`. Its mean over the valid steps is logged.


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

    settings: AgentSettings
    """An agent annotates this with its own type, which says what a config may set."""
    recorded: Mapping[str, tuple[int, ...]] = {}
    """The float32 fields that the actor adds to each row, with their shapes. `q`, if there, is the value
    of the action taken, in reward units."""
    networks: nn.Module
    """What the actor needs, and so what snapshots hold."""
    memory_size: int = 0
    updates: int = 0
    """For a subclass's schedules. A built-in agent's actor and trainer set it to that of their weights."""
    variants: tuple[str, ...] = ()
    """Other ways to act, which each evaluation scores too."""

    def __init__(self, settings: AgentSettings, spaces: Spaces) -> None:
        self.settings = settings
        self.spaces = spaces
        self.window = settings.window
        self.choices: dict[str, float] = {}
        """What `choose` gave, for an evaluation's actor to follow."""

    @abstractmethod
    def actor(self, seat: Seat) -> Actor: ...

    @abstractmethod
    def trainer(self) -> Trainer: ...

    def make_optimiser(
        self, parameters: list[nn.Parameter], lr: float, weight_decay: float
    ) -> "torch.optim.Optimizer":
        """What steps a built-in agent's networks: any of `torch.optim`. If not overridden, a fused AdamW."""
        return NotImplemented

    def intended_policy(self, percept: Percept, memory: Tensor) -> tuple[Tensor, Tensor]:
        """Action probabilities or continuous actions [K, A], and the next memory, by torch alone."""
        raise UsageError(
            f"Agent {self.settings.agent} does not define intended_policy, which an export needs."
        )

    def first_priorities(self, trace: Trace) -> Tensor:
        """Priorities [B] of new windows, with the player's recorded outputs standing in for the networks."""
        return torch.ones(trace.acted.shape[1])

    def first_priorities_are_stateless(self) -> bool:
        """Whether they read nothing that training changes. A forked process may then work them out."""
        return False

    def summarise(self, fields: Mapping[str, np.ndarray], acted: np.ndarray) -> Any:
        """What the learner should know of a shard's rows, beside training on them. Each comes once."""
        return None

    def absorb(self, summary: Any) -> None:
        """Take in what `summarise` gave, on every rank."""
        raise NotImplementedError

    def practice_games(self) -> int:
        """Games that an evaluator plays before it asks for `choose`, and that count in no score."""
        return 0

    def choose(self) -> dict[str, float]:
        """How to act, after the practice games. It is stored with the evaluation."""
        return {}


def build_agent(settings: AgentSettings, spaces: Spaces, device: torch.device | str = "cpu") -> Agent:
    """The first weights follow from `seed` alone, so a player needs no learner to start."""
    kind = class_of(settings)
    torch.manual_seed(settings.seed)
    agent: Agent = kind(spaces.wrapper_state.with_reward_scaling(settings), spaces)
    if not isinstance(getattr(agent, "networks", None), nn.Module) or not list(agent.networks.parameters()):
        raise UsageError(f"Agent {settings.agent} must set `networks` to a module with parameters.")
    agent.networks.to(device)
    return agent
