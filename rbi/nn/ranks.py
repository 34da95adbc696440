"""What makes several learner ranks, each with a part of a batch, learn as one would from all of it.

Gradients are averaged across ranks. So each rank divides its sums by the average count, not by its own.
"""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, distributed, nn

_group: "distributed.ProcessGroup | None" = None


def join(group: "distributed.ProcessGroup | None") -> None:
    """Call this before any trainer is built. None leaves the group."""
    global _group
    _group = group


def size() -> int:
    return 1 if _group is None else _group.size()


def total(value: Tensor) -> Tensor:
    return _reduced(value, "SUM")


def smallest(value: Tensor) -> Tensor:
    return _reduced(value, "MIN")


def largest(value: Tensor) -> Tensor:
    return _reduced(value, "MAX")


def average(value: Tensor) -> Tensor:
    return value if _group is None else total(value) / size()


def average_count(values: Tensor) -> float:
    """The mean length of `values` across ranks. It is worked out on the host, so no device is waited for."""
    return len(values) if _group is None else average(torch.tensor(len(values))).item()


def weighted_mean(losses: Tensor, weights: Tensor, valid: Tensor) -> Tensor:
    """The sum of weight * loss over the valid steps, divided by their number. `weights` is [B]."""
    if losses.shape != valid.shape or weights.shape != losses.shape[1:]:
        raise ValueError(f"shapes do not fit: {losses.shape}, {weights.shape}, {valid.shape}")
    return (torch.where(valid, losses, 0.0) * weights).sum() / average(valid.sum())


def standardised(values: Tensor) -> Tensor:
    """Scale [N] by the mean and deviation of all ranks' values."""
    count = average_count(values)
    mean = average(values.sum()) / count
    deviation = (average((values - mean).square().sum()) / count).sqrt()
    return (values - mean) / (deviation + 1e-8)


def normal_like(values: Tensor) -> Tensor:
    """Noise like [N, ...]. Ranks share torch's stream, so each takes its own part of the whole batch's."""
    noise = torch.randn(size() * len(values), *values.shape[1:], device=values.device)
    return noise if _group is None else noise.chunk(size())[_group.rank()]


def gradient_sharing(parameters: Sequence[nn.Parameter]) -> Callable[[Tensor], Tensor]:
    """Return a function of a loss, after which its backward pass averages these parameters' gradients."""
    if _group is None:
        return lambda loss: loss
    return nn.parallel.DistributedDataParallel(_Passage(parameters), process_group=_group).__call__


class _Passage(nn.Module):
    """DistributedDataParallel wants one forward call per backward pass, but trainers make several."""

    def __init__(self, parameters: Sequence[nn.Parameter]) -> None:
        super().__init__()
        self.shared = nn.ParameterList(parameters)

    def forward(self, loss: Tensor) -> Tensor:
        return loss


def _reduced(value: Tensor, operation: str) -> Tensor:
    if _group is not None:
        value = value.detach().clone()
        distributed.all_reduce(value, getattr(distributed.ReduceOp, operation), _group)
    return value
