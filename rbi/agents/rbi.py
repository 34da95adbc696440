"""Rerouted Behavior Improvement: Sarafian, Tamar and Kraus, "Constrained Policy Improvement for Efficient
Reinforcement Learning".

One network learns the players' behaviour beta, and another Q. Players act by pi, a bounded improvement on
beta, and record it. `RBI` trains on transitions, and `RecurrentRBI` on sequences as R2D2 does.
Tensors are [L, B, ...]: L learning steps of B windows. A is the number of actions.
"""

from typing import Annotated, Literal

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn

from rbi.agents import keys
from rbi.agents.checks import read_with_policy
from rbi.agents.details import value_details
from rbi.agents.diagnostics import preference_diagnostics
from rbi.agents.exploration import Explorer
from rbi.agents.interface import Actor, Decision, Loss, Percept, Seat, Standing, Trainer, Update
from rbi.agents.q_agent import QActor, QAgent, QTrainer
from rbi.agents.settings import ExplorationSettings, QSettings
from rbi.agents.steps import RecordedSteps, Steps, Unrolled, acting_inputs
from rbi.agents.training import optimiser_for, read_means
from rbi.config.settings import EnvSettings, ReplaySettings, StoreSettings
from rbi.nn.heads import DuelingHead, PlainHead
from rbi.nn.networks import MakeHead, Network
from rbi.nn.ranks import weighted_mean
from rbi.nn.settings import NetworkSettings, RecurrentNetworkSettings
from rbi.nn.trunks import make_trunk
from rbi.rl.losses import cross_entropy, entropy, pick
from rbi.rl.masks import masked, restricted
from rbi.rl.policies import exploration_correction, greedy_policy, positive_policy, reroute
from rbi.rl.priorities import mixed_priority
from rbi.rl.window import Window
from rbi.spaces.description import Spaces

Mix = Annotated[
    Literal["greedy", "positive"],
    Field(description="What is mixed in: the best action, or all those with no disadvantage."),
]
Correction = Annotated[
    bool, Field(description="Weigh down returns that contain actions which only epsilon chose.")
]


class RBISettings(QSettings):
    c_min: float = Field(0.1, ge=0, le=1, description="An action keeps at least this times its probability.")
    c_max: float = Field(2.0, ge=1, le=1e30, description="An action gets at most this times its probability.")
    mix: Mix = "greedy"
    mix_share: float = Field(0.1, ge=0, le=1, description="How much of it.")

    gamma: keys.Discount = 0.99
    n_step: keys.NSteps = 3
    reward_clip: keys.RewardClip = (-1.0, 1.0)
    life_cut: keys.LifeCut = True
    rescale: keys.Rescale = False
    huber: keys.Huber = 1.0
    exploration_correction: Correction = False
    target_updates: keys.TargetUpdates = 2500

    batch_size: keys.BatchSize = 128
    relative_priority: keys.RelativePriority = True
    replay: ReplaySettings = ReplaySettings(steps=2_000_000, priority_exponent=0.5, importance_exponent=0.5)

    lr: keys.LearningRate = 6.25e-5
    adam_eps: keys.AdamEps = 1.5e-4
    gradient_clip: keys.GradientClip = None
    weight_decay: keys.WeightDecay = 0

    network: NetworkSettings = NetworkSettings(head=512)
    exploration: ExplorationSettings = ExplorationSettings(
        ladder_base=0.4, ladder_spread=7, random_warmup=2500
    )
    env: EnvSettings = EnvSettings.partial(training_max_frames=50_000)
    store: StoreSettings = StoreSettings(strip_frames=8)  # A transition pays for each strip that it touches.

    @property
    def trained_fields(self) -> tuple[str, ...]:
        return ("policy", "behaviour_prob") if self.exploration_correction else ("policy",)


class RecurrentRBISettings(RBISettings):
    """What differs from `rbi`. Most of it is R2D2's."""

    mix: Mix = "positive"

    gamma: keys.Discount = 0.997
    n_step: keys.NSteps = 5
    reward_clip: keys.RewardClip = None
    life_cut: keys.LifeCut = False
    rescale: keys.Rescale = True
    huber: keys.Huber = None
    exploration_correction: Correction = True

    burn_in: keys.BurnIn = 10
    length: keys.Length = 30
    period: keys.Period = 10
    batch_size: keys.BatchSize = 32
    replay: ReplaySettings = ReplaySettings(steps=4_000_000, priority_exponent=0.9, importance_exponent=0.6)

    lr: keys.LearningRate = 1e-4
    adam_eps: keys.AdamEps = 1e-3

    network: RecurrentNetworkSettings = RecurrentNetworkSettings(features=512, lstm=512, head=512)
    exploration: ExplorationSettings = ExplorationSettings(
        ladder_base=0.4, ladder_spread=7, random_warmup=1000
    )
    store: StoreSettings = StoreSettings()

    @property
    def window(self) -> Window:
        return Window(burn_in=self.burn_in, length=self.length, look_ahead=self.n_step, period=self.period)


class RBI(QAgent):
    settings: RBISettings
    behaviour: Network
    variants = ("behaviour",)

    def __init__(self, settings: RBISettings, spaces: Spaces) -> None:
        super().__init__(settings, spaces)
        self.behaviour = self.networks["behaviour"] = self.make_network(self.make_behaviour_head)
        self.memory_size = self.q.memory_size + self.behaviour.memory_size
        self.recorded = {**self.recorded, "policy": (spaces.action_size,)}

    def make_network(self, make_head: MakeHead) -> Network:
        """Convolutions -> head. Q and beta each have their own."""
        return Network(self.spaces, make_trunk(self.spaces, self.settings.network), make_head)

    def make_head(self, size: int) -> nn.Module:
        """Q(s, a) = V(s) + Adv(s, a) - mean_a Adv(s, a)."""
        settings = self.settings
        return DuelingHead(size, self.spaces.action_size, settings.network, shape=settings.histogram.shape)

    def make_behaviour_head(self, size: int) -> nn.Module:
        """The logits of beta(a | s)."""
        return PlainHead(size, self.spaces.action_size, self.settings.network)

    def q_and_behaviour(self, percept: Percept, memory: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return Q [K, A] in reward units, beta [K, A], and the next memory."""
        inputs = acting_inputs(percept, self.inputs, self.settings)
        q_memory, behaviour_memory = memory.tensor_split(2, -1)
        outputs, q_memory = self.q(inputs, q_memory)
        logits, behaviour_memory = self.behaviour(inputs, behaviour_memory)
        behaviour = masked(logits[0], percept.action_mask).softmax(-1)
        return self.q_values(outputs[0]), behaviour, torch.cat([q_memory, behaviour_memory], -1)

    def policy(self, q: Tensor) -> Tensor:
        """argmax_a Q(s, a), as probabilities. It is only a share of RBI's pi."""
        return greedy_policy(q)

    def improved_policy(self, behaviour: Tensor, q: Tensor) -> Tensor:
        """pi = 0.9 r + 0.1 greedy, where r maximises sum_a r Q within c_min beta <= r <= c_max beta."""
        settings = self.settings
        mixed_in = self.policy(q) if settings.mix == "greedy" else positive_policy(behaviour, q)
        return reroute(behaviour, q, settings.c_min, settings.c_max).lerp(mixed_in, settings.mix_share)

    def intended_policy(self, percept: Percept, memory: Tensor) -> tuple[Tensor, Tensor]:
        q, behaviour, memory = self.q_and_behaviour(percept, memory)
        return self.improved_policy(behaviour, masked(q, percept.action_mask)), memory

    def make_explorer(self, seat: Seat) -> Explorer:
        """Ape-X's ladder of epsilons. Evaluations sample pi itself, which is random enough."""
        return Explorer(self.settings.exploration, seat, evaluation_mistakes=0)

    def bootstrap_value(self, steps: Steps, online: Unrolled, target: Unrolled) -> Tensor:
        """v = sum_a pi(a | s_{t+n}) Q(s_{t+n}, a; target), with the pi that the player recorded."""
        return (steps.later(steps.fields["policy"]) * self.q_values(target.next_q)).sum(-1)

    def targets(self, steps: Steps, online: Unrolled, target: Unrolled) -> Tensor:
        """y = h(sum_{k<n} gamma^k r_{t+k} + gamma^n v). h is R2D2's rescaling, or the identity."""
        value = self.bootstrap_value(steps, online, target)
        return self.scale.to_network(steps.n_step_reward + steps.n_step_discount * value)

    def munchausen_bonus(self, steps: Steps, online: Unrolled, target: Unrolled) -> Tensor:
        """alpha (A(s_t, a_t) - sum_a pi A), where A = Q - sum_a pi Q, clipped to +-1.

        It is centred after the clip, or pi would earn a bonus wherever a rare action is very bad.
        """
        q, policy = self.q_values(online.q), steps.now(steps.fields["policy"])
        advantages = (q - (policy * q).sum(-1, keepdim=True)).clamp(-1, 1)
        centred = pick(advantages, steps.action) - (policy * advantages).sum(-1)
        return self.settings.munchausen.alpha * centred

    def loss(self, steps: Steps, online: Unrolled, target: Unrolled) -> Loss:
        """Q's: c Huber(y - Q(s_t, a_t)). The correction c is min(1, prod_{0<k<n} pi / mu at t + k), or 1."""
        policy = steps.fields["policy"]  # [T, B, A]
        targets = self.targets(steps, online, target).detach()
        errors = targets - pick(online.q, steps.action)
        losses = self.value_losses(steps, online, targets)
        if self.settings.exploration_correction:
            ratios = pick(policy, steps.fields["action"].long()) / steps.fields["behaviour_prob"]
            losses = losses * exploration_correction(ratios[self.window.burn_in :], steps.ahead)
        values = self.scale.to_network((steps.now(policy) * self.q_values(online.q.detach())).sum(-1))
        return Loss(losses, self.priorities(steps, errors, targets, values))

    def behaviour_loss(self, steps: Steps, logits: Tensor) -> Tensor:
        """beta's: -sum_a pi(a | s_t) log beta(a | s_t)."""
        return cross_entropy(steps.now(steps.fields["policy"]), logits)

    def priorities(
        self, steps: RecordedSteps, errors: Tensor, targets: Tensor, values: Tensor | None = None
    ) -> Tensor:
        """p = (|y - Q| + 0.01) / (|V| + 0.01), where V = sum_a pi Q."""
        return mixed_priority(errors, steps.valid, values if self.settings.relative_priority else None)

    def actor(self, seat: Seat) -> Actor:
        return RerouteActor(self, seat)

    def trainer(self) -> Trainer:
        return RBITrainer(self)


class RecurrentRBI(RBI):
    settings: RecurrentRBISettings

    def make_network(self, make_head: MakeHead) -> Network:
        """Convolutions and a dense layer, joined by the previous action and reward -> LSTM -> head."""
        sizes = self.settings.network
        trunk = make_trunk(self.spaces, sizes)
        return Network(
            self.spaces, trunk, make_head, lstm=sizes.lstm, previous_step=sizes.previous_step, skip=sizes.skip
        )

    def priorities(
        self, steps: RecordedSteps, errors: Tensor, targets: Tensor, values: Tensor | None = None
    ) -> Tensor:
        """p = 0.9 max_t e_t + 0.1 mean_t e_t, where e = (|y - Q| + 0.01) / (|y| + 0.01)."""
        return mixed_priority(errors, steps.valid, targets if self.settings.relative_priority else None)


class RerouteActor(QActor):
    agent: RBI

    def act(self, percept: Percept, memory: Tensor, standing: Standing) -> Decision:
        agent = self.agent
        self.prepare(standing)
        q, behaviour, memory = agent.q_and_behaviour(percept, memory)
        allowed = masked(q, percept.action_mask)
        policy = behaviour if self.seat.variant == "behaviour" else agent.improved_policy(behaviour, allowed)
        followed = policy if self.seat.evaluation else agent.exploring_policy(allowed, policy)
        policy = restricted(policy, percept.action_mask)
        values, beta, pi, exploring = read_with_policy(agent, [q, behaviour, policy], followed)
        choice = self.explorer.choose(exploring, percept, standing)
        if choice.policy is exploring:  # Else it is uniform, for the warm-up.
            choice = choice._replace(policy=pi)
        recorded = {
            "behaviour_prob": choice.probability,
            "policy": choice.policy,
            "q": values[np.arange(len(values)), choice.action],
            "value": (choice.policy * values).sum(1),
        }
        details = value_details(values, recorded["value"], choice, self.seat.explain)
        if self.seat.explain:
            details["behaviour_policy"] = beta
        return Decision(choice.action, recorded, memory, choice.epsilon, details)


class RBITrainer(QTrainer):
    """A step for Q, and then one for beta with its own optimiser."""

    agent: RBI

    def __init__(self, agent: RBI) -> None:
        super().__init__(agent, trained_apart=("behaviour",))
        self.behaviour_optimiser = optimiser_for(agent, agent.behaviour)

    def learn(self, steps: Steps, diagnose: bool) -> Update:
        agent = self.agent
        of_q = super().learn(steps, diagnose)
        logits = steps.unroll(agent.behaviour, steps.batch.memory[:, agent.q.memory_size :]).q
        loss = weighted_mean(agent.behaviour_loss(steps, logits), steps.batch.weights, steps.valid)
        self.behaviour_optimiser.minimise(loss)
        metrics = dict(of_q.metrics)
        if diagnose:
            policy = steps.now(steps.fields["policy"])
            behaviour = logits.softmax(-1)
            measures = {
                "q_loss": of_q.loss,
                "behaviour_loss": loss,
                "policy_entropy": entropy(policy),
                "behaviour_entropy": entropy(behaviour),
                "policy_distance": (policy - behaviour).abs().sum(-1) / 2,  # Total variation.
            }
            metrics |= read_means(measures, steps.valid) | preference_diagnostics(
                steps, logits.argmax(-1), logits.shape[-1]
            )
        return Update(of_q.loss + loss.detach(), of_q.priorities, metrics)
