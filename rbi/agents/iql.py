"""IQL: Kostrikov, Nair and Levine, "Offline Reinforcement Learning with Implicit Q-Learning".

It values no action that the data lacks. V(s) learns an upper expectile of Q over the stored actions, Q
bootstraps from V, and the policy imitates each stored action by how much it beats V.
"""

import math
from collections.abc import Mapping

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from rbi.agents import keys
from rbi.agents.bc import BCSettings, ImitationTrainer, Imitator
from rbi.agents.checks import require_shape
from rbi.agents.interface import Batch, Loss, Percept, Trainer, Update
from rbi.agents.training import read_means
from rbi.agents.transitions import Transitions, transitions_of
from rbi.nn.critics import Critics
from rbi.nn.networks import Network, TargetAverage, frozen_copy
from rbi.nn.normaliser import RewardSize
from rbi.nn.trunks import make_mlp
from rbi.rl.losses import expectile_losses
from rbi.rl.moments import Moments
from rbi.rl.window import Window
from rbi.spaces.description import Spaces


class IQLSettings(BCSettings):
    expectile: float = Field(
        0.7, gt=0, lt=1, description="0.5 values the data's policy, and near 1 its best actions."
    )
    beta: float = Field(3.0, ge=0, description="How much better actions are preferred. 0: behaviour cloning.")
    max_weight: float = Field(100, gt=0, description="The most that one step counts in the policy's loss.")
    n_step: keys.NSteps = 1
    tau: keys.Tau = 0.005
    normalise_rewards: bool = Field(True, description="Divide them by their root mean square.")

    @property
    def window(self) -> Window:
        return Window(burn_in=0, length=1, look_ahead=self.n_step, period=1)


class IQL(Imitator):
    settings: IQLSettings

    def __init__(self, settings: IQLSettings, spaces: Spaces) -> None:
        super().__init__(settings, spaces)
        self.q = self.make_critics()
        self.v = self.make_value(self.q.encoder.size)
        self.rewards = RewardSize(())
        self.networks.update({"q": self.q, "v": self.v, "rewards": self.rewards})

    def make_critics(self) -> Critics:
        """Q_1 and Q_2, which read a state and an `action_vector`."""
        size = self.spaces.action_size if self.spaces.continuous else self.spaces.mask_size
        return Critics(self.spaces.model_copy(update={"action_size": size}), self.settings.network, count=2)

    def make_value(self, size: int) -> Network:
        """V(s), as [..., 1]. It reads the critics' state, which only their loss trains."""
        return Network(self.spaces, make_mlp(size, self.settings.network), lambda units: nn.Linear(units, 1))

    def action_vector(self, action: Tensor) -> Tensor:
        """A continuous action as it is, and a choice, or that of each part, one-hot."""
        if self.spaces.continuous:
            return action
        sizes = [self.spaces.action_size] if self.spaces.discrete else self.spaces.action_parts
        choices = action.long().reshape(len(action), -1).unbind(-1)
        return torch.cat(list(map(functional.one_hot, choices, sizes)), -1).float()

    def value(self, state: Tensor) -> Tensor:
        return self.v.feed_forward(state.detach()).squeeze(-1)

    def pessimistic(self, q: Tensor) -> Tensor:
        """The one value [N] that the critics' [C, N] stand for: min_i Q_i."""
        return q.min(0).values

    def targets(self, steps: Transitions) -> Tensor:
        """y = r + gamma V(s')."""
        later = self.q.encoder(steps.later(steps.inputs))
        return steps.n_step_reward + steps.n_step_discount * self.value(later)

    def value_loss(self, advantage: Tensor) -> Tensor:
        """|tau - 1(A < 0)| A^2, where tau is the expectile."""
        return expectile_losses(advantage, self.settings.expectile)

    def action_weights(self, advantage: Tensor) -> Tensor:
        """w = min(exp(beta A), 100)."""
        return (self.settings.beta * advantage).clamp(max=math.log(self.settings.max_weight)).exp()

    def loss(self, steps: Transitions, policy: Tensor, target: Critics) -> Loss:
        """V's + sum_i (Q_i(s, a) - y)^2 - w log pi(a | s), with A = min_i Q_i(s, a; target) - V(s).

        Each term reaches only its own network.
        """
        inputs, action = steps.inputs[0], self.action_vector(steps.action)
        with torch.no_grad():
            targets = self.targets(steps)
            stored_q = self.pessimistic(target(target.encoder(inputs), action))
        require_shape(self, "what targets returns", targets, [len(action)])
        state = self.q.encoder(inputs)
        q, value = self.q(state, action), self.value(state)
        advantage = stored_q - value
        weights = self.action_weights(advantage.detach())
        require_shape(self, "what action_weights returns", weights, [len(action)])
        parts = {
            "value_loss": self.value_loss(advantage),
            "critic_loss": (q - targets).square().sum(0),
            "actor_loss": -weights * self.distribution.log_prob(policy, steps.action),
        }
        metrics = parts | {"q": q, "value": value, "target": targets, "action_weight": weights}
        return Loss(parts["value_loss"] + parts["critic_loss"] + parts["actor_loss"], metrics=metrics)

    def values(self, percept: Percept, action: Tensor) -> dict[str, Tensor]:
        state = self.q.encoder(self.inputs(percept.observations)[0])
        q = self.pessimistic(self.q(state, self.action_vector(action)))
        return {"q": q * self.reward_unit, "value": self.value(state) * self.reward_unit}

    @property
    def reward_unit(self) -> Tensor:
        """What rewards are divided by. With the setting off, a parent's weights may still bring a spread."""
        spread = self.rewards.spread
        return spread if self.settings.normalise_rewards else torch.ones_like(spread)

    def summarise(self, fields: Mapping[str, np.ndarray], acted: np.ndarray) -> Moments:
        rewards = fields["reward"][acted] if self.settings.normalise_rewards else np.zeros(0)
        return Moments.of(self.spaces.wrapper_state.scaled_rewards(rewards, self.settings.reward_clip))

    def absorb(self, summary: Moments) -> None:
        self.rewards.merge(summary)

    def trainer(self) -> Trainer:
        return IQLTrainer(self)


class IQLTrainer(ImitationTrainer):
    """One step for all three losses. Then the target critics follow."""

    def __init__(self, agent: IQL) -> None:
        super().__init__(agent)
        self._agent = agent
        self.target = frozen_copy(agent.q)
        self._average = TargetAverage(self.target, agent.q)

    def loss(self, batch: Batch, mask: Tensor | None) -> tuple[Transitions, Loss]:
        agent = self._agent
        steps = transitions_of(batch, agent.inputs, agent.settings, agent.reward_unit)
        return steps, agent.loss(steps, agent.pi(steps.inputs[0], mask), self.target)

    def update(self, batch: Batch, updates: int, diagnose: bool) -> Update:
        update = super().update(batch, updates, diagnose)
        self._average.move(self._agent.settings.tau)
        if not diagnose:
            return update
        unit = self._agent.reward_unit
        own = read_means({"mc_return": batch.returns[0].nanmean() / unit, "reward_spread": unit})
        return update._replace(metrics={**own, **update.metrics})
