"""Rainbow: Hessel et al., "Rainbow: Combining Improvements in Deep Reinforcement Learning".

DQN with six additions, each a switch: double, dueling, noisy, categorical, prioritised and n_step.
Tensors are [1, B, ...]: one learning step of B windows. With `categorical`, the head's `q` is [..., A, atoms]
logits of Z(s, a), the distribution of the return, and targets are [..., atoms] probabilities.
"""

import functools
from typing import Any, Self

import torch
from pydantic import Field, model_validator
from torch import Tensor, nn

from rbi.agents import keys
from rbi.agents.checks import require_shape
from rbi.agents.diagnostics import value_diagnostics
from rbi.agents.exploration import Explorer
from rbi.agents.interface import Actor, Decision, Loss, Percept, Seat, Standing, Trace
from rbi.agents.q_agent import QActor, QAgent
from rbi.agents.settings import ExplorationSettings, QSettings, check_value_range
from rbi.agents.steps import RecordedSteps, Steps, Unrolled
from rbi.agents.training import read_means
from rbi.config.settings import SWITCH_WORDS, PlayerSettings, ReplaySettings, StoreSettings
from rbi.errors import UsageError
from rbi.nn.heads import DuelingHead, Layer, PlainHead
from rbi.nn.networks import MakeHead, Network
from rbi.nn.noisy import NoisyLinear, has_noise
from rbi.nn.settings import NetworkSettings
from rbi.nn.trunks import make_trunk
from rbi.rl.categorical import Support, of_action
from rbi.rl.losses import cross_entropy, pick
from rbi.rl.masks import masked
from rbi.rl.policies import greedy_policy
from rbi.rl.priorities import mixed_priority
from rbi.spaces.description import Spaces

_SMALLEST_PROBABILITY = 1e-30


class RainbowSettings(QSettings):
    double: keys.Double = True
    dueling: bool = Field(True, description="Separate value and advantage branches.")
    noisy: bool = Field(True, description="Explore by noise in the head's weights, in place of epsilon.")
    categorical: bool = Field(True, description="Learn each return's distribution, not only its mean.")
    prioritised: bool = Field(True, description="false samples uniformly, with no importance weights.")
    n_step: keys.NSteps = 3

    gamma: keys.Discount = 0.99
    reward_clip: keys.RewardClip = (-1.0, 1.0)
    life_cut: keys.LifeCut = True
    atoms: int = Field(51, ge=2, le=1024, description="Values that the distribution can take.")
    v_min: float = Field(-10, description="The lowest of them.")
    v_max: float = Field(10, description="The highest of them.")
    target_updates: keys.TargetUpdates = 2000
    # These three count only without `categorical`.
    huber: keys.Huber = 1.0
    rescale: keys.Rescale = False
    relative_priority: keys.RelativePriority = False

    batch_size: keys.BatchSize = 32
    replay: ReplaySettings = ReplaySettings(
        steps=1_000_000,
        min_steps=20_000,
        samples_per_step=8,
        priority_exponent=0.5,
        importance_exponent=0.4,
        importance_exponent_end=1,
        importance_updates=12_500_000,
    )

    lr: keys.LearningRate = 6.25e-5
    adam_eps: keys.AdamEps = 1.5e-4
    gradient_clip: keys.GradientClip = 10
    weight_decay: keys.WeightDecay = 0

    network: NetworkSettings = NetworkSettings(head=512)
    noise_scale: float = Field(0.5, gt=0, description="The noise starts at this over the root of the fan-in.")
    exploration: ExplorationSettings = ExplorationSettings(
        kind="schedule", duration=15_625, unit="updates", random_warmup=0
    )
    player: PlayerSettings = PlayerSettings(envs=1)
    store: StoreSettings = StoreSettings(strip_frames=8)  # A transition pays for each strip that it touches.

    @model_validator(mode="before")
    @classmethod
    def _n_step_is_a_switch_too(cls, values: Any) -> Any:
        if isinstance(values, dict) and (word := str(values.get("n_step")).lower()) in SWITCH_WORDS:
            return {**values, "n_step": cls.model_fields["n_step"].default if SWITCH_WORDS[word] else 1}
        return values

    @model_validator(mode="after")
    def _the_distribution_is_possible(self) -> Self:
        check_value_range(self.v_min, self.v_max)
        for key in ("rescale", "relative_priority"):
            if self.categorical and getattr(self, key):
                raise ValueError(f"{key} applies to scalar values only, so it needs categorical=false")
        if self.categorical and self.histogram.bins:
            raise ValueError("histogram.bins is another way to learn a value, so it needs categorical=false")
        return self


class Rainbow(QAgent):
    settings: RainbowSettings
    support: Support

    def __init__(self, settings: RainbowSettings, spaces: Spaces) -> None:
        super().__init__(settings, spaces)
        self.support = Support(settings.v_min, settings.v_max, settings.atoms)
        if settings.categorical:
            self.value_shape = shape = (settings.atoms,)
            self.recorded = {**self.recorded, "q_distribution": shape, "value_distribution": shape}
        if settings.noisy and not has_noise(self.q):
            raise UsageError(f"Agent {settings.agent} has no noisy layer to explore by. Set noisy=false.")

    def make_network(self, make_head: MakeHead) -> Network:
        """Convolutions -> head."""
        return Network(self.spaces, make_trunk(self.spaces, self.settings.network), make_head)

    def make_head(self, size: int) -> nn.Module:
        """V(s) + Adv(s, a) - mean_a Adv(s, a) for each atom, from layers y = (W + W_noisy * noise) x.

        The noise is drawn anew for each step that is played, and for each network in each update.
        """
        settings = self.settings
        layer: Layer = nn.Linear
        if settings.noisy:
            layer = functools.partial(NoisyLinear, scale=settings.noise_scale)
        shape = (settings.atoms,) if settings.categorical else settings.histogram.shape
        head = DuelingHead if settings.dueling else PlainHead
        return head(size, self.spaces.action_size, settings.network, layer, shape)

    def q_values(self, outputs: Tensor) -> Tensor:
        """Q(s, a) = sum_j z_j p_j(s, a)."""
        if self.settings.categorical:
            return self.support.mean(outputs.softmax(-1))
        return self.scale.to_rewards(outputs)

    def policy(self, q: Tensor) -> Tensor:
        """pi(s) = argmax_a Q(s, a), as probabilities."""
        return greedy_policy(q)

    def make_explorer(self, seat: Seat) -> Explorer:
        """The noise explores, and epsilon is 0. Without noise, epsilon falls on a schedule."""
        exploration = self.settings.exploration
        if self.settings.noisy:
            exploration = exploration.model_copy(update={"kind": "schedule", "start": 0, "end": 0})
        return Explorer(exploration, seat)

    def bootstrap_value(self, steps: Steps, online: Unrolled, target: Unrolled) -> Tensor:
        """Z(s_{t+n}, a*; target), or its mean, where a* = argmax_a Q(s_{t+n}, a; online)."""
        best = self.q_values((online if self.settings.double else target).next_q).argmax(-1)
        if self.settings.categorical:
            return of_action(target.next_q, best).softmax(-1)
        return self.scale.to_rewards(pick(target.next_q, best))

    def targets(self, steps: Steps, online: Unrolled, target: Unrolled) -> Tensor:
        """sum_{k<n} gamma^k r_{t+k} + gamma^n Z, projected back onto the atoms."""
        value = self.bootstrap_value(steps, online, target)
        if self.settings.categorical:
            return self.support.project(value, steps.n_step_reward, steps.n_step_discount)
        return self.scale.to_network(steps.n_step_reward + steps.n_step_discount * value)

    def loss(self, steps: Steps, online: Unrolled, target: Unrolled) -> Loss:
        """The cross-entropy from the target to Z(s_t, a_t), or else Huber(y - Q(s_t, a_t))."""
        targets = self.targets(steps, online, target).detach()
        if self.settings.categorical:
            losses = errors = cross_entropy(targets, of_action(online.q, steps.action))
        else:
            errors = targets - pick(online.q, steps.action)
            losses = self.value_losses(steps, online, targets)
        return Loss(losses, self.priorities(steps, errors, targets, values=online.q.amax(-1)))

    def priorities(
        self, steps: RecordedSteps, errors: Tensor, targets: Tensor, values: Tensor | None = None
    ) -> Tensor:
        """p = that cross-entropy, or |y - Q|. Equal ones give uniform draws, and importance weights of 1."""
        if not self.settings.prioritised:
            return torch.ones_like(errors[0])
        return mixed_priority(errors, steps.valid, values if self.settings.relative_priority else None)

    def first_priorities(self, trace: Trace) -> Tensor:
        if not self.settings.categorical:
            return super().first_priorities(trace)
        steps = RecordedSteps(trace, self.settings)
        fields = trace.fields
        later = steps.later(fields["value_distribution"])
        targets = self.support.project(later, steps.n_step_reward, steps.n_step_discount)
        logits = steps.now(fields["q_distribution"]).clamp(min=_SMALLEST_PROBABILITY).log()
        return self.priorities(steps, cross_entropy(targets, logits), targets, steps.now(fields["value"]))

    def diagnostics(self, steps: Steps, online: Unrolled, target: Unrolled) -> dict[str, float]:
        if not self.settings.categorical:
            return super().diagnostics(steps, online, target)
        q = self.q_values(online.q)
        means = self.support.mean(self.targets(steps, online, target))
        beyond = self.support.is_beyond(self.support.moved(steps.n_step_reward, steps.n_step_discount))
        lost = {"beyond_bins": (beyond * self.bootstrap_value(steps, online, target)).sum(-1)}
        return value_diagnostics(steps, q, means, q.argmax(-1)) | read_means(lost, steps.valid)

    def actor(self, seat: Seat) -> Actor:
        return RainbowActor(self, seat)


class RainbowActor(QActor):
    """It also records the distributions that first priorities need."""

    agent: Rainbow

    def decide(self, outputs: Tensor, memory: Tensor, percept: Percept, standing: Standing) -> Decision:
        if not self.agent.settings.categorical:
            return super().decide(outputs, memory, percept, standing)
        shape = [len(outputs), self.agent.spaces.action_size, *self.agent.value_shape]
        require_shape(self.agent, "what make_head's module gives for one step", outputs, shape)
        decision = super().decide(outputs, memory, percept, standing)
        distributions = outputs.softmax(-1).cpu()  # [K, A, atoms]
        mask = None if percept.action_mask is None else percept.action_mask.cpu()
        best = masked(self.agent.support.mean(distributions), mask).argmax(-1)
        recorded = {
            "q_distribution": of_action(distributions, torch.from_numpy(decision.action)).numpy(),
            "value_distribution": of_action(distributions, best).numpy(),
        }
        return decision._replace(recorded={**decision.recorded, **recorded})
