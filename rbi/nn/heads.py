"""Heads turn features into a network's outputs."""

import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from rbi.nn.settings import NetworkSettings
from rbi.rl.categorical import Support

_SMALL_WEIGHTS = 0.01
_NEAR_ZERO = 0.003

Shape = tuple[int, ...]
Layer = Callable[[int, int], nn.Module]  # From the sizes of its input and output.


def near_zero_linear(size: int, outputs: int) -> nn.Linear:
    head = nn.Linear(size, outputs)
    for parameter in head.parameters():
        nn.init.uniform_(parameter, -_NEAR_ZERO, _NEAR_ZERO)
    return head


class PlainHead(nn.Sequential):
    """[..., size] features -> [..., actions, *shape]."""

    def __init__(
        self, size: int, actions: int, settings: NetworkSettings, layer: Layer = nn.Linear, shape: Shape = ()
    ) -> None:
        hidden = [layer(size, settings.head), nn.ReLU(inplace=True)] if settings.head else []
        last = layer(settings.head or size, actions * math.prod(shape))
        if settings.normalise:
            with torch.no_grad():
                last.get_parameter("weight").mul_(_SMALL_WEIGHTS)
                last.get_parameter("bias").zero_()
        super().__init__(*hidden, last, *([nn.Unflatten(-1, (actions, *shape))] if shape else []))


class DuelingHead(nn.Module):
    """Q = V + Adv - mean(Adv), with the mean over actions."""

    def __init__(
        self, size: int, actions: int, settings: NetworkSettings, layer: Layer = nn.Linear, shape: Shape = ()
    ) -> None:
        super().__init__()
        self.value = PlainHead(size, 1, settings, layer, shape)
        self.advantage = PlainHead(size, actions, settings, layer, shape)

    def forward(self, features: Tensor) -> Tensor:
        advantage = self.advantage(features)
        return self.value(features) + advantage - advantage.mean(features.ndim - 1, keepdim=True)


class CombinationsHead(nn.Module):
    """Logits for each part of an action, added up for each combination. So the parts are independent."""

    takes: Tensor

    def __init__(self, size: int, parts: Shape, settings: NetworkSettings) -> None:
        super().__init__()
        self.parts = PlainHead(size, sum(parts), settings)
        choices = np.indices(parts).reshape(len(parts), -1)
        takes = np.hstack([np.eye(count)[each] for each, count in zip(choices, parts, strict=True)])
        self.register_buffer("takes", torch.tensor(takes).float(), persistent=False)

    def forward(self, features: Tensor) -> Tensor:
        return nn.functional.linear(self.parts(features), self.takes)


class GaussianHead(nn.Module):
    """[..., 2 * dimensions]: means, and then the logarithms of deviations that are the same in any state."""

    def __init__(self, size: int, dimensions: int, settings: NetworkSettings, first_deviation: float) -> None:
        super().__init__()
        self.mean = PlainHead(size, dimensions, settings)
        self.log_deviation = nn.Parameter(torch.full((dimensions,), math.log(first_deviation)))

    def forward(self, features: Tensor) -> Tensor:
        mean = self.mean(features)
        return torch.cat([mean, self.log_deviation.expand_as(mean)], -1)


class HistogramHead(nn.Module):
    """The mean [..., actions] of each histogram whose logits [..., actions, bins] another head gives."""

    def __init__(self, logits: nn.Module, support: Support) -> None:
        super().__init__()
        self.logits = logits
        self.support = support

    def mean(self, logits: Tensor) -> Tensor:
        return self.support.mean(logits.softmax(-1))

    def forward(self, features: Tensor) -> Tensor:
        return self.mean(self.logits(features))
