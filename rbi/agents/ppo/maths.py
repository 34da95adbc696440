"""Advantages and the clipped objective, as pure functions."""

import torch
from torch import Tensor


def v_trace_advantages(
    rewards: Tensor, discounts: Tensor, values: Tensor, ratios: Tensor, valid: Tensor, gae_lambda: float
) -> Tensor:
    """A_t = delta_t + d_t lambda rho_{t+1} A_{t+1}. Espeholt et al., "IMPALA".

    With every ratio 1, this is generalised advantage estimation.

    Args:
        rewards: [L, B]
        discounts: [L, B], gamma, or 0 where the step is cut.
        values: [L + 1, B]
        ratios: [L, B], rho = min(1, pi_old(action) / mu(action)).
        valid: [L, B], false after a segment's last step.
    """
    errors = torch.where(valid, rewards + discounts * values[1:] - values[:-1], 0.0)
    carried = discounts[:-1] * gae_lambda * ratios[1:]
    advantages = [errors[-1]]
    for t in reversed(range(len(errors) - 1)):
        advantages.append(errors[t] + carried[t] * advantages[-1])
    return torch.stack(advantages[::-1])


def clipped_objective(change: Tensor, advantages: Tensor, clip: float) -> Tensor:
    """`change` is pi(action) / pi_old(action)."""
    return torch.minimum(change * advantages, change.clamp(1 - clip, 1 + clip) * advantages)
