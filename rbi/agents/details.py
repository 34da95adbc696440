"""What actors store of each decision for people to look at. See docs/agents.md."""

import numpy as np

from rbi.agents.exploration import Choice

_MOST_ACTIONS = 64  # With more, a row of numbers for each step would outweigh its frame.
_LARGEST_HALF = float(np.finfo(np.float16).max)


def brief(name: str, per_action: np.ndarray) -> dict[str, np.ndarray]:
    """What every training step can afford."""
    if per_action.shape[1] > _MOST_ACTIONS:
        return {}
    return {name: per_action.clip(-_LARGEST_HALF, _LARGEST_HALF).astype(np.float16)}


def value_details(q: np.ndarray, value: np.ndarray, choice: Choice, explain: bool) -> dict[str, np.ndarray]:
    """From Q [K, A] and V [K]. Half precision would blur the gaps between Qs, but keeps those of Q - V."""
    advantage = q - value[:, None]
    if not explain:
        return brief("advantage", advantage)
    details = {"q_values": q, "advantage": advantage, "policy": choice.policy, "acting_policy": choice.acting}
    return {name: values.astype(np.float32) for name, values in details.items()}
