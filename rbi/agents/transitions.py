"""What the agents that learn from single steps, with no recurrent state, make of a batch."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from rbi.agents.interface import Batch
from rbi.nn import ranks
from rbi.nn.inputs import Inputs
from rbi.rl.returns import n_step_returns
from rbi.rl.rewards import RewardRule, training_rewards


class Transitions(NamedTuple):
    """N transitions: those of a batch, and then DDPG's mirror images of them if there are any."""

    inputs: Tensor  # [1 + n, N, ...], stacked and scaled.
    action: Tensor  # [N, A], or [N] if discrete.
    n_step_reward: Tensor  # [N], the sum of gamma^k r_{t+k} for k < ahead.
    n_step_discount: Tensor  # [N], gamma^ahead, or 0 where the return has ended.
    ahead: Tensor  # [N], n or fewer.
    weights: Tensor  # [N]

    def later(self, rows: Tensor) -> Tensor:
        """[1 + n, N, ...] -> [N, ...], the row that each transition bootstraps from."""
        return rows[self.ahead, torch.arange(len(self.ahead), device=self.ahead.device)]

    def mean(self, losses: Tensor) -> Tensor:
        """Of [N], each times its importance weight. Every rank has the same N."""
        return losses.dot(self.weights) / len(losses)


def transitions_of(
    batch: Batch, inputs: Inputs, settings: RewardRule, reward_unit: Tensor | None = None
) -> Transitions:
    """From windows of one learning step and a look-ahead of n. Rewards are divided by `reward_unit`."""
    rewards, cut = training_rewards(batch.fields, settings)
    if reward_unit is not None:
        rewards = rewards / reward_unit
    returns = n_step_returns(rewards, cut, batch.acted, gamma=settings.gamma, n=len(rewards) - 1)
    reward, discount, ahead = (each[0] for each in returns)
    action = batch.fields["action"][0]
    return Transitions(inputs(batch.observations), action, reward, discount, ahead, batch.weights)


class PeakPriority(nn.Module):
    """The largest so far, which new windows get. With a copy on the host, a shard waits for no GPU."""

    value: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("value", torch.ones(()))
        self.on_host = torch.ones(())
        self.register_load_state_dict_post_hook(_copy_to_host)

    def note(self, priorities: Tensor) -> None:
        self.value.clamp_(min=ranks.largest(priorities.max()))
        if self.value.is_cuda and not self.on_host.is_pinned():  # Or the copy would wait.
            self.on_host = self.on_host.pin_memory()
        self.on_host.copy_(self.value, non_blocking=True)


def _copy_to_host(peak: PeakPriority, incompatible_keys: object) -> None:
    peak.on_host.copy_(peak.value)
