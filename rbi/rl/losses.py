"""Losses for each step. None of them takes a mean."""

import torch
from torch import Tensor
from torch.nn import functional


def pick(values: Tensor, actions: Tensor) -> Tensor:
    """values [..., A] at actions [...]."""
    return values.gather(-1, actions.unsqueeze(-1)).squeeze(-1)


def regression_losses(errors: Tensor, huber: float | None) -> Tensor:
    """error ** 2 / 2, continued as a line beyond `huber`."""
    if huber is None:
        return errors.square() / 2
    return functional.huber_loss(errors, torch.zeros_like(errors), reduction="none", delta=huber)


def expectile_losses(errors: Tensor, expectile: float) -> Tensor:
    """Squares, where a target above the estimate counts `expectile`, and one below it the rest of 1."""
    return torch.where(errors < 0, 1 - expectile, expectile) * errors.square()


def cross_entropy(probabilities: Tensor, logits: Tensor) -> Tensor:
    """Over the last axis."""
    return -(probabilities * logits.log_softmax(-1)).sum(-1)


def entropy(probabilities: Tensor) -> Tensor:
    return torch.special.entr(probabilities).sum(-1)


def probability_ratio(log_prob: Tensor, old_log_prob: Tensor) -> Tensor:
    """At most e^20. A narrow Gaussian's would overflow, and a weight of 0 would then make it NaN."""
    return (log_prob - old_log_prob).clamp(max=20).exp()


def clipped_objective(change: Tensor, advantages: Tensor, clip: float) -> Tensor:
    """`change` is pi(action) / pi_old(action)."""
    return torch.minimum(change * advantages, change.clamp(1 - clip, 1 + clip) * advantages)
