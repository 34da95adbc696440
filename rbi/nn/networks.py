"""The network that agents are built from: a trunk, an optional recurrent core, and a head."""

import copy
from collections.abc import Callable
from typing import NamedTuple, TypeVar

import torch
from torch import Tensor, nn
from torch.nn import functional

from rbi.nn.noisy import NoisyLinear, PerWeightNoisyLinear
from rbi.nn.normaliser import soft_clip
from rbi.nn.trunks import Trunk
from rbi.spaces.description import Spaces

MakeHead = Callable[[int], nn.Module]  # From the number of features.
AnyModule = TypeVar("AnyModule", bound=nn.Module)


class NetworkInputs(NamedTuple):
    """What a network reads over T steps."""

    observations: Tensor  # [T, B, ...], stacked and scaled by `Inputs`.
    previous_action: Tensor  # [T, B]
    previous_reward: Tensor  # [T, B]
    context: Tensor | None = None  # [T, B, context_size], whatever else an agent tells its network.

    def between(self, start: int, stop: int) -> "NetworkInputs":
        return NetworkInputs._make(None if part is None else part[start:stop] for part in self)


class Network(nn.Module):
    size: int
    """Of its features, which are what the head reads."""
    memory_size: int

    def __init__(
        self,
        spaces: Spaces,
        trunk: Trunk,
        make_head: MakeHead,
        *,
        lstm: int = 0,
        previous_step: bool = False,
        skip: bool = False,
        context_size: int = 0,
    ) -> None:
        """With `skip`, the head reads the trunk's output beside the LSTM's."""
        super().__init__()
        self._actions = spaces.action_size
        self._discrete = spaces.discrete
        self._skip = skip
        self._limits_reward = spaces.input_scaling == "statistics"
        self.reads_previous_step = previous_step
        self.trunk = trunk
        joined = trunk.size + (self._actions + 1) * previous_step + context_size
        self.core = nn.LSTM(joined, lstm) if lstm else None
        self.memory_size = 2 * lstm
        self.size = lstm + (trunk.size + context_size) * skip if lstm else joined
        self.head = make_head(self.size)

    def forward(self, inputs: NetworkInputs, memory: Tensor) -> tuple[Tensor, Tensor]:
        """Return the head's outputs [T, B, ...], and the memory [B, memory_size] after the last step."""
        features, memory = self.features(inputs, memory)
        return self.head(features), memory

    def features(self, inputs: NetworkInputs, memory: Tensor) -> tuple[Tensor, Tensor]:
        """The same without the head: [T, B, size]."""
        seen = self.trunk(inputs.observations.flatten(0, 1)).unflatten(0, inputs.observations.shape[:2])
        if inputs.context is not None:
            seen = torch.cat([seen, inputs.context], -1)
        features = seen
        if self.reads_previous_step:
            action = inputs.previous_action
            if self._discrete:  # No previous action, -1, gives all zeros.
                action = functional.one_hot(action + 1, self._actions + 1)[..., 1:]
            reward = inputs.previous_reward
            if self._limits_reward:  # A large one would saturate the LSTM, and drown the observation.
                reward = soft_clip(reward, 1)
            features = torch.cat([seen, action, reward.unsqueeze(-1)], -1)
        if self.core is not None:
            features, state = self.core(
                features, tuple(half.contiguous() for half in memory[None].chunk(2, -1))
            )
            memory = torch.cat(state, -1)[0]
            if self._skip:
                features = torch.cat([features, seen], -1)
        return features, memory

    def feed_forward(self, observations: Tensor) -> Tensor:
        """[N, ...] -> [N, ...], for a network that reads nothing but observations."""
        return self.head(self.trunk(observations))


def frozen_copy(network: AnyModule) -> AnyModule:
    """A target network."""
    frozen = copy.deepcopy(network).requires_grad_(False).eval()
    for module in frozen.modules():
        if isinstance(module, nn.RNNBase):
            module.flatten_parameters()  # cuDNN wants the weights in one block, which copying undoes.
    return frozen


class TargetAverage:
    """Keeps a target network at a moving average of an online one. It has no state of its own."""

    def __init__(self, target: nn.Module, online: nn.Module) -> None:
        self._parameters: list[list[Tensor]] = [list(each.parameters()) for each in (target, online)]
        # Such as BatchNorm's, which have statistics. A noisy layer's buffers are its own noise.
        self._with_buffers = [
            (ours, theirs)
            for ours, theirs in zip(target.modules(), online.modules(), strict=True)
            if list(ours.buffers(recurse=False)) and not isinstance(ours, NoisyLinear | PerWeightNoisyLinear)
        ]

    @torch.no_grad()
    def move(self, tau: float) -> None:
        """target = (1 - tau) target + tau online."""
        torch._foreach_lerp_(self._parameters[0], self._parameters[1], tau)
        for ours, theirs in self._with_buffers:
            for own, other in zip(ours.buffers(recurse=False), theirs.buffers(recurse=False), strict=True):
                own.copy_(other)
