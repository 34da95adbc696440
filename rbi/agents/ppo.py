"""PPO: Schulman et al., "Proximal Policy Optimization Algorithms", for players whose weights lag.

One update is one iteration. It clips around pi_old, the learner's policy as the iteration begins (Hilton et
al., "Batch Size-Invariance for Policy Optimization"), and corrects for mu, the policy that really played, by
V-trace (Espeholt et al., "IMPALA"). With mu = pi_old that is the paper's PPO.
"""

import contextlib
import json
import math
from typing import ClassVar, NamedTuple, Self

import torch
from pydantic import Field, model_validator
from torch import Tensor, nn

from rbi.agents import keys
from rbi.agents.checks import checked_loss, require_shape
from rbi.agents.interface import Actor, Agent, Batch, Loss, Percept, Seat, Trainer, Update
from rbi.agents.ppo_actors import GaussianActor, PartsActor, SamplingActor
from rbi.agents.settings import BuiltInSettings
from rbi.agents.training import optimiser_for, read_means
from rbi.config.settings import LearnerSettings, PlayerSettings, ReplaySettings, StoreSettings
from rbi.config.sources import flatten
from rbi.nn import ranks
from rbi.nn.heads import CombinationsHead, GaussianHead, PlainHead
from rbi.nn.inputs import Inputs, make_inputs
from rbi.nn.networks import MakeHead, Network
from rbi.nn.settings import NetworkSettings
from rbi.nn.trunks import make_trunk
from rbi.rl.distributions import Distribution, distribution_for
from rbi.rl.losses import clipped_objective, probability_ratio, regression_losses
from rbi.rl.masks import masked
from rbi.rl.rewards import training_rewards
from rbi.rl.schedules import linear
from rbi.rl.traces import v_trace_advantages
from rbi.rl.window import Window
from rbi.spaces.description import ACTION_MASK, Spaces

# key: (the values that PPO allows, why)
_FIXED: dict[str, tuple[tuple[object, ...], str]] = {
    "learner.snapshot_updates": ((1,), "lag is counted in snapshots"),
    "learner.workers": ((0,), "batches that are drawn ahead would go stale"),
    "replay.min_steps": ((0,), "it learns from the first steps"),
    "replay.samples_per_step": ((1, None), "each step serves one iteration; see epochs"),
    "replay.priority_exponent": ((0,), "it has no priorities"),
    "replay.importance_exponent": ((0,), "it has no priorities"),
    "replay.importance_exponent_end": ((None,), "it has no priorities"),
}


class PPOSettings(BuiltInSettings):
    action_kind: ClassVar[str] = "any"

    gamma: keys.Discount = 0.99
    gae_lambda: float = Field(0.95, ge=0, le=1, description="How far advantages look ahead.")
    reward_clip: keys.RewardClip = (-1.0, 1.0)
    life_cut: keys.LifeCut = True
    ratio_clip: float = Field(
        0.1, gt=0, description="How far an iteration may move an action's probability ratio."
    )
    entropy_bonus: float = Field(0.01, ge=0, description="The weight of the policy's entropy.")
    first_deviation: float = Field(
        0.5, ge=1e-4, le=100, description="Of a continuous action at first, where its bounds are -1 and 1."
    )

    length: int = Field(
        128, ge=1, le=10_000, description="Most steps in a segment. An iteration takes batch_size segments."
    )
    batch_size: keys.BatchSize = 8
    minibatch_steps: int = Field(256, ge=1, description="Most steps in one gradient step.")
    epochs: int = Field(3, ge=1, le=1000, description="Passes over an iteration's steps.")
    max_lag: int = Field(4, ge=1, description="Segments more iterations old than this are discarded.")

    lr: keys.LearningRate = 2.5e-4
    lr_updates: int | None = Field(
        None, ge=1, description="Iterations over which lr falls to 0. null: constant."
    )
    adam_eps: keys.AdamEps = 1e-5
    gradient_clip: keys.GradientClip = 0.5
    weight_decay: keys.WeightDecay = 0

    network: NetworkSettings = NetworkSettings(head=512)
    player: PlayerSettings = PlayerSettings(envs=8, shard_steps=1024, reload_steps=1)
    learner: LearnerSettings = LearnerSettings(snapshot_updates=1, log_updates=5)
    replay: ReplaySettings = ReplaySettings(
        steps=50_000, min_steps=0, priority_exponent=0, importance_exponent=0
    )
    store: StoreSettings = StoreSettings(poll_seconds=0.1)

    @property
    def window(self) -> Window:
        return Window(burn_in=0, length=self.length, look_ahead=1, period=self.length)

    @property
    def on_policy_lag(self) -> int:
        return self.max_lag

    @model_validator(mode="after")
    def _the_data_stays_fresh(self) -> Self:
        values = flatten(self.model_dump())
        for key, (allowed, reason) in _FIXED.items():
            if values[key] not in allowed:
                raise ValueError(f"{key} must be {json.dumps(allowed[0])} for {self.agent}: {reason}")
        needed = 4 * max(self.batch_size, self.player.envs) * self.length
        if self.replay.steps < needed:
            raise ValueError(f"replay.steps must be at least {needed} to hold the segments in progress")
        if self.lr_updates and (self.stop.updates or math.inf) > self.lr_updates:
            raise ValueError(
                f"stop.updates must be set, to at most lr_updates ({self.lr_updates}), where lr is 0"
            )
        return self


class Iteration(NamedTuple):
    """N steps of an iteration, with what stays fixed throughout it."""

    inputs: Tensor  # [N, ...], stacked and scaled.
    action: Tensor
    old_log_policy: Tensor  # [N, A], or whatever else `PPO.distribution` takes for a policy.
    ratio: Tensor  # rho = min(1, pi_old(a) / mu(a))
    advantage: Tensor  # Standardised over the iteration.
    target: Tensor  # For V.
    action_mask: Tensor | None = None  # With `env.action_mask`. The policy's head applies it.


class PPO(Agent):
    settings: PPOSettings
    distribution: Distribution
    """What the policy's outputs mean."""
    inputs: Inputs
    policy: Network
    value: Network
    networks: nn.ModuleDict
    """A module that a subclass adds here is trained with the others, and saved."""

    def __init__(self, settings: PPOSettings, spaces: Spaces) -> None:
        super().__init__(settings, spaces)
        self.distribution = distribution_for(spaces)
        self.inputs = make_inputs(spaces, settings.network)
        self.policy = self.make_network(self.make_head)
        self.value = self.make_network(self.make_value_head)
        self.networks = nn.ModuleDict({"inputs": self.inputs, "policy": self.policy, "value": self.value})
        # A density in many dimensions may not fit in float32, but its logarithm does.
        self.recorded = {"behaviour_prob" if spaces.discrete else "behaviour_log_prob": ()}

    def make_network(self, make_head: MakeHead) -> Network:
        """Convolutions -> head. The policy and the value each have their own."""
        return Network(self.spaces, make_trunk(self.spaces, self.settings.network), make_head)

    def make_head(self, size: int) -> nn.Module:
        """pi(a | s): logits of the action or of its parts, or a Gaussian's means and log deviations."""
        settings, spaces = self.settings, self.spaces
        if spaces.continuous:
            return GaussianHead(size, spaces.action_size, settings.network, settings.first_deviation)
        if spaces.discrete and spaces.action_parts:
            return CombinationsHead(size, spaces.action_parts, settings.network)
        return PlainHead(size, self.distribution.size, settings.network)

    def make_value_head(self, size: int) -> nn.Module:
        """V(s), as [..., 1]."""
        return PlainHead(size, 1, self.settings.network)

    def intended_policy(self, percept: Percept, memory: Tensor) -> tuple[Tensor, Tensor]:
        outputs = self.policy.feed_forward(self.inputs(percept.observations)[0])
        return self.distribution.intended(masked(outputs, percept.action_mask)), memory

    def exploring_policy(self, policy: Tensor) -> Tensor:
        """mu, which training players sample. It is pi: probabilities [K, A], or a Gaussian [K, 2 A]."""
        return policy

    def targets(self, batch: Batch, values: Tensor, ratios: Tensor) -> tuple[Tensor, Tensor]:
        """The advantages and V's targets, both [L, B], from V [L + 1, B] and rho [L, B].

        A_t = delta_t + gamma lambda rho_{t+1} A_{t+1}, where delta_t = r_t + gamma V(s_{t+1}) - V(s_t).
        y_t = V(s_t) + rho_t A_t.
        """
        settings = self.settings
        rewards, cut = training_rewards(batch.fields, settings)
        advantages = v_trace_advantages(
            rewards[:-1], settings.gamma * ~cut[:-1], values, ratios, batch.acted[:-1], settings.gae_lambda
        )
        return advantages, values[:-1] + ratios * advantages

    def loss(self, steps: Iteration, policy_features: Tensor, value_features: Tensor) -> Loss:
        """-rho min(x A, clip(x, 1 - e, 1 + e) A) + (V - y)^2 / 2 - 0.01 H(pi), with x = pi / pi_old."""
        settings = self.settings
        pi = self.distribution
        policy, old = pi.policy(self.policy.head(policy_features)), steps.old_log_policy
        values = self.value.head(value_features).squeeze(-1)
        change = probability_ratio(pi.log_prob(policy, steps.action), pi.log_prob(old, steps.action))
        objective = steps.ratio * clipped_objective(change, steps.advantage, settings.ratio_clip)
        value_loss = regression_losses(values - steps.target, huber=None)
        entropy = pi.entropy(policy)
        metrics = {
            "value_loss": value_loss,
            "value": values,
            "policy_entropy": entropy,
            "rho": steps.ratio,
            "clipped_share": ((change - 1).abs() > settings.ratio_clip).float(),
            "kl": pi.kl(old, policy.detach()),
        }
        return Loss(-objective + value_loss - settings.entropy_bonus * entropy, metrics=metrics)

    def actor(self, seat: Seat) -> Actor:
        if self.spaces.continuous:
            return GaussianActor(self, seat)
        return SamplingActor(self, seat) if self.spaces.discrete else PartsActor(self, seat)

    def trainer(self) -> Trainer:
        return PPOTrainer(self)


class PPOTrainer(Trainer):
    def __init__(self, agent: PPO) -> None:
        super().__init__()
        self._agent = agent
        self.networks = agent.networks
        self.optimiser = optimiser_for(agent, agent.networks)

    def update(self, batch: Batch, updates: int, diagnose: bool) -> Update:
        settings = self._agent.settings
        self._agent.updates = updates
        if updates == 0:
            self._agent.inputs.calibrate(batch.observations)
        self.optimiser.lr = linear(settings.lr, 0, updates, settings.lr_updates or math.inf)
        iteration = self.freeze(batch)
        count = len(iteration.action)
        measured = []
        minibatches = math.ceil(int(ranks.total(torch.tensor(count))) / settings.minibatch_steps)
        for _ in range(settings.epochs):
            order = torch.randperm(count, device=iteration.action.device)
            for chosen in order.tensor_split(minibatches):
                measures = self.mean_losses(_rows(iteration, chosen))
                self.optimiser.minimise(measures["loss"])
                measured.append(torch.stack(list(measures.values())).detach())
        means = dict(zip(measures, torch.stack(measured).mean(0), strict=True))
        loss = means.pop("loss")
        metrics = {"lr": self.optimiser.lr} | (read_means(means) if diagnose else {})
        return Update(loss, torch.ones_like(batch.weights), metrics)

    @torch.no_grad()
    def freeze(self, batch: Batch) -> Iteration:
        """Fix pi_old, the advantages and the targets, and leave out the padding."""
        agent = self._agent
        valid = batch.acted[:-1].flatten().nonzero()[:, 0]  # The one read from the device: how many they are.
        inputs = agent.inputs(batch.observations)  # [L + 1, B, ...]
        masks = batch.fields[ACTION_MASK][:-1] if agent.settings.env.action_mask else None
        policy = agent.distribution.policy(masked(self._in_parts(agent.policy, inputs[:-1]), masks))
        values = self._in_parts(agent.value, inputs).squeeze(-1)
        action = batch.fields["action"][:-1]
        action = action if agent.spaces.continuous else action.long()
        ratios = self._ratios(agent.distribution.log_prob(policy, action), batch).clamp(max=1)
        advantages, targets = agent.targets(batch, values, ratios)
        for each in (advantages, targets):
            require_shape(agent, "each of what targets returns", each, ratios.shape)
        parts = (
            inputs[:-1],
            action,
            policy,
            ratios,
            advantages,
            targets,
            *([] if masks is None else [masks]),
        )
        steps = _rows(Iteration(*(part.flatten(0, 1) for part in parts)), valid)
        return steps._replace(advantage=ranks.standardised(steps.advantage))

    def mean_losses(self, steps: Iteration) -> dict[str, Tensor]:
        """`loss` is minimised. The others are metrics."""
        agent = self._agent
        with _masking(agent.policy.head, steps.action_mask):
            loss = agent.loss(steps, agent.policy.trunk(steps.inputs), agent.value.trunk(steps.inputs))
        per_step, _, metrics = checked_loss(agent, loss, steps.ratio.shape, len(steps.action))
        count = ranks.average_count(steps.action)
        measures = {
            name: each if each.shape == per_step.shape else each.float().mean().expand_as(per_step)
            for name, each in metrics.items()
        }
        return {name: each.sum() / count for name, each in {**measures, "loss": per_step}.items()}

    def _ratios(self, log_prob: Tensor, batch: Batch) -> Tensor:
        """pi_old(a) / mu(a), with mu as the player recorded it."""
        if "behaviour_log_prob" in self._agent.recorded:
            return (log_prob - batch.fields["behaviour_log_prob"][:-1]).exp()
        return log_prob.exp() / batch.fields["behaviour_prob"][:-1]

    def _in_parts(self, network: Network, inputs: Tensor) -> Tensor:
        """No more at once than a minibatch, which is what the device is sized for."""
        parts = inputs.flatten(0, 1).split(self._agent.settings.minibatch_steps)
        return torch.cat([network.feed_forward(part) for part in parts]).unflatten(0, inputs.shape[:2])


def _rows(steps: Iteration, chosen: Tensor) -> Iteration:
    return Iteration._make(None if part is None else part.index_select(0, chosen) for part in steps)


def _masking(head: nn.Module, mask: Tensor | None) -> contextlib.AbstractContextManager[object]:
    """In the head itself, or a subclass's loss would compare an unmasked pi with a masked pi_old."""
    if mask is None:
        return contextlib.nullcontext()
    return head.register_forward_hook(lambda head, features, logits: masked(logits, mask))
