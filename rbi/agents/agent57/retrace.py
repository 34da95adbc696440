"""Munos et al., "Safe and Efficient Off-Policy Reinforcement Learning", for a greedy policy."""

import torch
from torch import Tensor


def retrace(
    rewards: Tensor,
    discounts: Tensor,
    later_values: Tensor,
    greedy: Tensor,
    valid: Tensor,
    trace_lambda: float,
) -> Tensor:
    """G_t = r_t + d_t [q_{t+1}(a*) + c_{t+1} (G_{t+1} - q_{t+1}(a_{t+1}))], in reward units.

    The trace c is lambda where the action taken is a*, and else 0. So where it counts, the two qs agree.

    Args:
        rewards: [L, B, ...]
        discounts: [L, B, ...], gamma, or 0 where the step is cut.
        later_values: [L, B, ...], q_{t+1}(a*).
        greedy: [L, B, ...], whether step t took a*.
        valid: [L, B, ...], false after a window's last learning step.
    """
    carried = trace_lambda * discounts * (greedy & valid).roll(-1, 0)
    carried[-1] = 0
    own = rewards + (discounts - carried) * later_values
    returns = [own[-1]]
    for t in reversed(range(len(own) - 1)):
        returns.append(torch.addcmul(own[t], carried[t], returns[-1]))
    return torch.stack(returns[::-1])
