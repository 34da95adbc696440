"""Scales by the statistics of all that was played. They are buffers, so snapshots carry them."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from rbi.rl.moments import Moments, winsorised

_SMALLEST_VARIANCE = 1e-6
_SMALLEST_SPREAD = 1e-37  # Below it, float32 may round to 0.
_LINEAR_SPREADS = 5.0
_MOST_EXCESS = 1e4


def soft_clip(values: Tensor, limit: float) -> Tensor:
    """Unchanged up to `limit`, and logarithmic beyond it, up to about `limit` + 10."""
    within = values.clamp(-limit, limit)
    return within + (values - within).clamp(-_MOST_EXCESS, _MOST_EXCESS).asinh()


class Summary(NamedTuple):
    """Of one shard's values."""

    moments: Moments
    deviation: np.ndarray | float = 0.0  # The typical one. 0 where a value did not vary.


class Normaliser(nn.Module):
    """(x - mean) / std. Until it has seen two values, it changes nothing."""

    count: Tensor
    mean: Tensor
    variance: Tensor
    shift: Tensor
    spread: Tensor

    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__()
        self.register_buffer("count", torch.zeros((), dtype=torch.float64))
        self.register_buffer("mean", torch.zeros(shape, dtype=torch.float64))
        self.register_buffer("variance", torch.zeros(shape, dtype=torch.float64))
        self.register_buffer("shift", torch.zeros(shape))
        self.register_buffer("spread", torch.ones(shape))

    def forward(self, values: Tensor) -> Tensor:
        return (values - self.shift) / self.spread

    def summarise(self, values: np.ndarray) -> Summary:
        """Of [N, *shape], whatever it has seen so far."""
        return Summary(Moments.of(values))

    def absorb(self, summary: Summary) -> None:
        self.merge(summary.moments)

    def merge(self, report: Moments) -> None:
        """It reads nothing from the device, which may be in the middle of an update."""
        own = Moments(self.count, self.mean, self.variance)
        added = Moments(report.size, self._on_device(report.mean), self._on_device(report.variance))
        for buffer, value in zip(own, own.merged(added), strict=True):
            buffer.copy_(value)
        known = self.count >= 2
        self.shift.copy_(torch.where(known, self.mean, 0))
        self.spread.copy_(torch.where(known, self._spread(), 1))

    def _spread(self) -> Tensor:
        return (self.variance + _SMALLEST_VARIANCE).sqrt()

    def _on_device(self, values: np.ndarray | float) -> Tensor:
        return torch.as_tensor(values, dtype=torch.float64).to(self.mean.device, non_blocking=True)


class RewardNormaliser(Normaliser):
    """For values that are divided but not shifted. Its floor has no unit, so tiny rewards are scaled up."""

    def _spread(self) -> Tensor:
        spread = self.variance.sqrt().maximum(self.mean.abs() / 10)
        return torch.where(spread > _SMALLEST_SPREAD, spread, 1)


class RewardSize(Normaliser):
    """Its `spread` is the root mean square, so that rewards which hardly vary are of size 1 too."""

    def _spread(self) -> Tensor:
        size = (self.variance + self.mean.square()).sqrt()
        return torch.where(size > _SMALLEST_SPREAD, size, 1)


class RobustNormaliser(Normaliser):
    """For vectors in any units, with outliers, flags that are seldom set, and constants."""

    deviation_sum: Tensor
    varying_shards: Tensor

    def __init__(self, size: int) -> None:
        super().__init__((size,))
        self.register_buffer("deviation_sum", torch.zeros(size, dtype=torch.float64))
        self.register_buffer("varying_shards", torch.zeros(size, dtype=torch.float64))

    def forward(self, values: Tensor) -> Tensor:
        return soft_clip(super().forward(values), _LINEAR_SPREADS)

    def summarise(self, values: np.ndarray) -> Summary:
        clipped, deviation = winsorised(values)
        return Summary(Moments.of(clipped), deviation)

    def absorb(self, summary: Summary) -> None:
        deviation = self._on_device(summary.deviation)
        self.deviation_sum.add_(deviation)
        self.varying_shards.add_(deviation > 0)
        super().absorb(summary)

    def _spread(self) -> Tensor:
        """The floor puts a flag's two values 2 apart, however rare one of them is."""
        floor = self.deviation_sum / self.varying_shards.clamp(min=1) / 2
        spread = self.variance.sqrt().maximum(floor)
        return torch.where(spread > _SMALLEST_SPREAD, spread, 1)
