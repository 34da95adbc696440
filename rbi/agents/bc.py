"""Behaviour cloning: Pomerleau, "ALVINN". A policy pi learns to make the stored actions likely.

`Imitator` is that policy with its actor and trainer. IQL builds on it too.
"""

from typing import ClassVar

import torch
from torch import Tensor, nn

from rbi.agents import keys
from rbi.agents.checks import checked_loss, require_shape
from rbi.agents.imitation_actor import ImitationActor
from rbi.agents.interface import Actor, Agent, Batch, Loss, Percept, Seat, Trainer, Update
from rbi.agents.settings import BuiltInSettings
from rbi.agents.training import optimiser_for, read_means
from rbi.agents.transitions import Transitions, transitions_of
from rbi.config.settings import ReplaySettings, StoreSettings
from rbi.nn.heads import GaussianHead, PlainHead
from rbi.nn.inputs import make_inputs
from rbi.nn.networks import Network
from rbi.nn.settings import MlpSettings, NetworkSettings
from rbi.nn.trunks import make_encoder, make_mlp
from rbi.rl.distributions import Distribution, distribution_for
from rbi.rl.masks import masked
from rbi.rl.policies import greedy_policy
from rbi.rl.schedules import linear
from rbi.spaces.description import ACTION_MASK, Spaces

_LEAST_LOG_DEVIATION = -5.0  # Or a value that the data never varies would drown the others' gradients.


class BCSettings(BuiltInSettings):
    action_kind: ClassVar[str] = "any"
    needs_data: ClassVar[bool] = True

    batch_size: keys.BatchSize = 256
    replay: ReplaySettings = ReplaySettings(
        steps=2_000_000, min_steps=1000, samples_per_step=32, priority_exponent=0, importance_exponent=0
    )
    lr: keys.LearningRate = 3e-4
    lr_end: keys.LearningRateEnd = None
    lr_updates: keys.LearningRateUpdates = 1_000_000
    adam_eps: keys.AdamEps = 1e-8
    gradient_clip: keys.GradientClip = None
    network: MlpSettings = MlpSettings()
    store: StoreSettings = StoreSettings(strip_frames=8)  # A transition pays for each strip that it touches.


class Imitator(Agent):
    settings: BCSettings
    distribution: Distribution
    """What the policy's outputs mean."""
    networks: nn.ModuleDict
    """A module that a subclass adds here is trained with the others, and saved."""

    def __init__(self, settings: BCSettings, spaces: Spaces) -> None:
        super().__init__(settings, spaces)
        self.distribution = distribution_for(spaces)
        self.inputs = make_inputs(spaces, settings.network)
        self.encoder = make_encoder(spaces, settings.network)
        self.policy = Network(spaces, make_mlp(self.encoder.size, settings.network), self.make_head)
        self.networks = nn.ModuleDict({"inputs": self.inputs, "encoder": self.encoder, "policy": self.policy})
        self.recorded = {"behaviour_prob": ()} if spaces.discrete else {}

    def make_head(self, size: int) -> nn.Module:
        """Logits of the action or of its parts, or a Gaussian's means and log deviations."""
        linear_head = NetworkSettings(head=0, normalise=self.settings.network.normalise)
        if self.spaces.continuous:
            return GaussianHead(size, self.spaces.action_size, linear_head, first_deviation=0.5)
        return PlainHead(size, self.distribution.size, linear_head)

    def pi(self, inputs: Tensor, mask: Tensor | None) -> Tensor:
        """pi(. | s) as `distribution` takes it, [N, size], among the actions that the mask allows."""
        outputs = self.policy.feed_forward(self.encoder(inputs))
        require_shape(
            self, "what make_head's module gives", outputs, [inputs.shape[0], self.distribution.size]
        )
        if self.spaces.continuous:
            mean, log_deviation = outputs.chunk(2, -1)
            return torch.cat([mean, log_deviation.clamp(min=_LEAST_LOG_DEVIATION)], -1)
        return self.distribution.policy(masked(outputs, mask))

    def intended_policy(self, percept: Percept, memory: Tensor) -> tuple[Tensor, Tensor]:
        """The likeliest action."""
        policy = self.pi(self.inputs(percept.observations)[0], percept.action_mask)
        if self.spaces.continuous:
            return self.distribution.intended(policy), memory
        parts = [policy] if self.spaces.discrete else policy.split(list(self.spaces.action_parts), -1)
        return torch.cat([greedy_policy(part) for part in parts], -1), memory

    def exploring_policy(self, policy: Tensor) -> Tensor:
        """What players draw from, if there are any. It is pi: probabilities, or a Gaussian [K, 2 A]."""
        return policy

    def values(self, percept: Percept, action: Tensor) -> dict[str, Tensor]:
        """What an evaluation stores of its decision, each [K] in reward units."""
        return {}

    def actor(self, seat: Seat) -> Actor:
        return ImitationActor(self, seat)


class BC(Imitator):
    def loss(self, steps: Transitions, policy: Tensor) -> Loss:
        """-log pi(a | s)."""
        log_prob = self.distribution.log_prob(policy, steps.action)
        return Loss(-log_prob, metrics={"policy_entropy": self.distribution.entropy(policy.detach())})

    def trainer(self) -> Trainer:
        return BCTrainer(self)


class ImitationTrainer(Trainer):
    """One step of one optimiser on the agent's `loss`."""

    def __init__(self, agent: Imitator) -> None:
        super().__init__()
        self._imitator = agent
        self.networks = agent.networks
        self.optimiser = optimiser_for(agent, agent.networks)

    def loss(self, batch: Batch, mask: Tensor | None) -> tuple[Transitions, Loss]:
        raise NotImplementedError

    def update(self, batch: Batch, updates: int, diagnose: bool) -> Update:
        agent, settings, count = self._imitator, self._imitator.settings, len(batch.weights)
        agent.updates = updates
        if updates == 0:
            agent.inputs.calibrate(batch.observations)
        if settings.lr_end is not None:
            self.optimiser.lr = linear(
                settings.lr, min(settings.lr, settings.lr_end), updates, settings.lr_updates
            )
        steps, loss = self.loss(batch, batch.fields[ACTION_MASK][0] if settings.env.action_mask else None)
        per_step, priorities, measures = checked_loss(agent, loss, [count], count)
        self.optimiser.minimise(mean := steps.mean(per_step))
        metrics = {"lr": self.optimiser.lr} | (read_means(measures) if diagnose else {})
        return Update(mean.detach(), priorities, metrics)


class BCTrainer(ImitationTrainer):
    def __init__(self, agent: BC) -> None:
        super().__init__(agent)
        self._agent = agent

    def loss(self, batch: Batch, mask: Tensor | None) -> tuple[Transitions, Loss]:
        agent = self._agent
        steps = transitions_of(batch, agent.inputs, agent.settings)
        return steps, agent.loss(steps, agent.pi(steps.inputs[0], mask))
