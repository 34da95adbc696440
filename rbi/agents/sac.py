"""SAC: Haarnoja et al., "Soft Actor-Critic Algorithms and Applications", with a learned temperature alpha.

A state s is the scaled observation, or what an encoder makes of images. Only the critics' loss trains that.
"""

import math
from typing import ClassVar

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn

from rbi.agents import keys
from rbi.agents.checks import checked_loss, require_shape
from rbi.agents.interface import (
    Actor,
    Agent,
    Batch,
    Decision,
    Loss,
    Percept,
    Seat,
    Standing,
    Trace,
    Trainer,
    Update,
)
from rbi.agents.settings import BuiltInSettings
from rbi.agents.training import all_but, optimiser_for, read_means
from rbi.agents.transitions import PeakPriority, Transitions, transitions_of
from rbi.config.settings import ReplaySettings, StoreSettings
from rbi.nn import ranks
from rbi.nn.critics import Critics
from rbi.nn.heads import near_zero_linear
from rbi.nn.inputs import make_inputs
from rbi.nn.networks import Network, TargetAverage, frozen_copy
from rbi.nn.settings import MlpSettings, OptimiserSettings
from rbi.nn.trunks import make_mlp
from rbi.rl.distributions import squashed_draw, squashed_mean
from rbi.rl.window import Window
from rbi.spaces.description import Spaces


class SACSettings(BuiltInSettings):
    action_kind: ClassVar[str] = "continuous"

    n_step: keys.NSteps = 1
    tau: keys.Tau = 0.005
    temperature: float = Field(1.0, gt=0, description="What a nat of entropy is worth at first.")
    target_entropy: float | None = Field(
        -1, lt=math.log(2), description="In nats for each of an action's values. null: a fixed temperature."
    )
    actor_period: int = Field(1, ge=1, description="Updates between two steps of the policy and temperature.")

    batch_size: keys.BatchSize = 256
    replay: ReplaySettings = ReplaySettings(
        steps=1_000_000, min_steps=10_000, samples_per_step=256, priority_exponent=0, importance_exponent=0
    )
    lr: keys.LearningRate = 3e-4
    adam_eps: keys.AdamEps = 1e-8
    gradient_clip: keys.GradientClip = None
    actor: OptimiserSettings = OptimiserSettings()
    critic: OptimiserSettings = OptimiserSettings()
    network: MlpSettings = MlpSettings()
    store: StoreSettings = StoreSettings(strip_frames=8)  # A transition pays for each strip that it touches.

    @property
    def window(self) -> Window:
        return Window(burn_in=0, length=1, look_ahead=self.n_step, period=1)


class SAC(Agent):
    settings: SACSettings
    networks: nn.ModuleDict
    """A module that a subclass adds here is trained with the critics, and saved."""

    def __init__(self, settings: SACSettings, spaces: Spaces) -> None:
        super().__init__(settings, spaces)
        self.inputs = make_inputs(spaces, settings.network)
        self.q = self.make_critics()
        self.policy = Network(spaces, make_mlp(self.q.encoder.size, settings.network), self.make_head)
        self.alpha = Temperature(settings.temperature, learned=settings.target_entropy is not None)
        self.networks = nn.ModuleDict(
            {"inputs": self.inputs, "q": self.q, "policy": self.policy, "alpha": self.alpha}
        )
        self.peak = PeakPriority()

    def make_critics(self) -> Critics:
        return Critics(self.spaces, self.settings.network, count=2)

    def make_head(self, size: int) -> nn.Module:
        """The means, and then the log deviations, of a Gaussian u. The action is tanh(u)."""
        return near_zero_linear(size, 2 * self.spaces.action_size)

    def state(self, percept: Percept) -> Tensor:
        return self.q.encoder(self.inputs(percept.observations)[0])

    def intended_policy(self, percept: Percept, memory: Tensor) -> tuple[Tensor, Tensor]:
        return squashed_mean(self.policy.feed_forward(self.state(percept))), memory

    def draw(self, state: Tensor, noise: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """a ~ pi(. | s), [N, A], and log pi(a | s), [N]. Gradients pass through both."""
        policy, actions = self.policy.feed_forward(state), self.spaces.action_size
        require_shape(self, "what make_head's module gives", policy, [len(state), 2 * actions])
        return squashed_draw(policy, ranks.normal_like(policy[:, :actions]) if noise is None else noise)

    def pessimistic(self, q: Tensor) -> Tensor:
        """The one value [N] that the critics' [C, N] stand for: min_i Q_i."""
        return q.min(0).values

    def targets(self, steps: Transitions, target: Critics) -> Tensor:
        """y = r + gamma (min_i Q_i(s', a'; target) - alpha log pi(a' | s')), with a' ~ pi(. | s')."""
        later = steps.later(steps.inputs)
        action, log_prob = self.draw(self.q.encoder(later))
        value = self.pessimistic(target(target.encoder(later), action)) - self.alpha() * log_prob
        return steps.n_step_reward + steps.n_step_discount * value

    def loss(self, steps: Transitions, state: Tensor, target: Critics) -> Loss:
        """The critics': sum_i (Q_i(s, a) - y)^2 / 2. The priority is their mean absolute error."""
        with torch.no_grad():
            targets = self.targets(steps, target)
        require_shape(self, "what targets returns", targets, [len(state)])
        q = self.q(state, steps.action)
        errors = q - targets
        return Loss(errors.square().sum(0) / 2, errors.detach().abs().mean(0), {"q": q, "target": targets})

    def actor_loss(self, steps: Transitions, state: Tensor) -> Loss:
        """alpha log pi(a | s) - min_i Q_i(s, a), with a ~ pi(. | s). The temperature's loss is added."""
        action, log_prob = self.draw(state)
        loss = self.alpha() * log_prob - self.pessimistic(self.q(state, action))
        metrics = {"actor_loss": loss, "policy_entropy": -log_prob}
        return Loss(loss + self.temperature_loss(log_prob.detach()), metrics=metrics)

    def temperature_loss(self, log_prob: Tensor) -> Tensor:
        """-log(alpha) (log pi(a | s) + H), so that alpha falls while the entropy is above its target H."""
        return -self.alpha.log * (log_prob + (self.settings.target_entropy or 0) * self.spaces.action_size)

    def first_priorities(self, trace: Trace) -> Tensor:
        return self.peak.on_host.repeat(trace.acted.shape[1])

    def actor(self, seat: Seat) -> Actor:
        return SoftActor(self, seat)

    def trainer(self) -> Trainer:
        return SACTrainer(self)


class Temperature(nn.Module):
    def __init__(self, first: float, learned: bool) -> None:
        super().__init__()
        self.log = nn.Parameter(torch.tensor(math.log(first)), requires_grad=learned)
        self._fixed = None if learned else first  # Not in `log`, which a parent's weights replace.

    def forward(self) -> Tensor:
        return self.log.detach().exp() if self._fixed is None else torch.full_like(self.log, self._fixed)


class SoftActor:
    """Players draw from pi. Evaluations take tanh of its mean."""

    def __init__(self, agent: SAC, seat: Seat) -> None:
        self._agent = agent
        self._seat = seat

    def act(self, percept: Percept, memory: Tensor, standing: Standing) -> Decision:
        agent = self._agent
        agent.updates = standing.updates
        state = agent.state(percept)
        if self._seat.evaluation:
            action = agent.intended_policy(percept, memory)[0]
        else:
            noise = self._seat.rng.standard_normal((len(state), agent.spaces.action_size), np.float32)
            action = agent.draw(state, torch.from_numpy(noise).to(state.device))[0]
        q = agent.pessimistic(agent.q(state, action)).cpu().numpy()
        details = {"value": q, "q": q} if self._seat.evaluation else {"value": q}
        return Decision(action.cpu().numpy(), {}, memory, np.zeros(len(q)), details)


class SACTrainer(Trainer):
    """A step for the critics, and then one for the policy and the temperature. Then the target follows."""

    def __init__(self, agent: SAC) -> None:
        super().__init__()
        self._agent = agent
        self.networks = agent.networks
        self.peak = agent.peak.to(agent.alpha.log.device)
        self.target = frozen_copy(agent.q)
        critics = all_but(agent.networks, ("policy", "alpha"))
        self.critic_optimiser = optimiser_for(agent, *critics, own=agent.settings.critic)
        self.actor_optimiser = optimiser_for(agent, agent.policy, agent.alpha, own=agent.settings.actor)
        self._average = TargetAverage(self.target, agent.q)
        self._actor_metrics: dict[str, Tensor] = {}

    def update(self, batch: Batch, updates: int, diagnose: bool) -> Update:
        agent, settings = self._agent, self._agent.settings
        agent.updates = updates
        if updates == 0:
            agent.inputs.calibrate(batch.observations)
        steps = transitions_of(batch, agent.inputs, settings)
        state, count = agent.q.encoder(steps.inputs[0]), len(steps.action)
        critic = checked_loss(agent, agent.loss(steps, state, self.target), [count], count)
        self.critic_optimiser.minimise(loss := steps.mean(critic.per_step))
        if updates % settings.actor_period == 0:
            actor = checked_loss(agent, agent.actor_loss(steps, state.detach()), [count], count)
            self.actor_optimiser.minimise(steps.mean(actor.per_step))
            self._actor_metrics = {name: each.detach() for name, each in actor.metrics.items()}
        self._average.move(settings.tau)
        self.peak.note(critic.priorities)

        metrics = {"lr": self.critic_optimiser.lr}
        if diagnose:
            own = {"temperature": agent.alpha(), "mc_return": batch.returns[0].nanmean()}
            metrics |= read_means(own | self._actor_metrics | critic.metrics)
        return Update(loss.detach(), critic.priorities, metrics)
