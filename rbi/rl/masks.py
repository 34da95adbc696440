"""Keeps masked actions out of values and policies. A mask [..., A] is true where an action is allowed."""

import torch
from torch import Tensor

_LOWEST = -1e15  # Finite, even once unscaled or divided by a temperature, since 0 times infinity is NaN.
_LEAST_PROBABILITY = 1e-30


def masked(values: Tensor, mask: Tensor | None) -> Tensor:
    """Values or logits [..., A], where no maximum or softmax takes a masked action.

    With [..., A, N] they also fall along N. So quantiles are very low, and logits pick the lowest atom.
    """
    if mask is None:
        return values
    if values.ndim == mask.ndim:
        return values.masked_fill(~mask, _LOWEST)
    falling = _LOWEST * torch.linspace(1, 2, values.shape[-1], device=values.device)
    return torch.where(mask.reshape(*mask.shape, *[1] * (values.ndim - mask.ndim)), values, falling)


def restricted(policy: Tensor, mask: Tensor | None) -> Tensor:
    """The policy [..., A], given that its action is allowed. Uniform, if it would take none of those."""
    if mask is None:
        return policy
    kept = policy * mask
    kept = torch.where(kept.sum(-1, keepdim=True) > _LEAST_PROBABILITY, kept, mask)
    return kept / kept.sum(-1, keepdim=True)
