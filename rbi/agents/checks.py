"""Checks what a subclass's methods return. Tensors broadcast, so a slip could train on in silence."""

import difflib
import logging
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from rbi.agents.interface import Agent, Loss
from rbi.errors import UsageError

log = logging.getLogger(__name__)

_NEARLY = 0.9
_LEAKED = 1e9


def require_shape(agent: Agent, what: str, found: object, shape: Sequence[int]) -> None:
    if not isinstance(found, Tensor) or found.shape != tuple(shape):
        actual = list(found.shape) if isinstance(found, Tensor) else f"a {type(found).__name__}"
        raise UsageError(f"Agent {agent.settings.agent}: {what} must be {list(shape)}, but is {actual}.")


class CheckedLoss(NamedTuple):
    per_step: Tensor
    priorities: Tensor  # Without gradient.
    metrics: dict[str, Tensor]


def checked_loss(agent: Agent, loss: Loss, steps: Sequence[int], windows: int) -> CheckedLoss:
    """`steps` is the shape of `per_step`."""
    if not isinstance(loss, Loss):
        raise UsageError(f"Agent {agent.settings.agent}: loss must return an rbi.extend.Loss.")
    require_shape(agent, "the loss's per_step", loss.per_step, steps)
    priorities = loss.per_step.new_ones(windows) if loss.priorities is None else loss.priorities
    require_shape(agent, "the loss's priorities", priorities, [windows])
    metrics = {
        name: each if isinstance(each, Tensor) else loss.per_step.new_full((), each)
        for name, each in loss.metrics.items()
    }
    return CheckedLoss(loss.per_step, priorities.detach(), metrics)


def check_masked(agent: Agent, q: Tensor, mask: Tensor, losses: Tensor) -> None:
    """That the mask has reached a subclass's values, and that what stands for a masked one has not leaked."""
    name = f"Agent {agent.settings.agent}"
    if q.shape[:3] != mask.shape:
        raise UsageError(
            f"{name}: with env.action_mask, a head must give the actions on its first axis after those of "
            f"its features, as {list(mask.shape)}, but gives {list(q.shape)}."
        )
    changed = any(is_own(agent, method) for method in ("bootstrap_value", "targets", "loss"))
    if changed and losses.abs().max() > _LEAKED:
        log.warning(
            "%s: a loss is above %g. Does it take a mean or a sum over masked actions' values?", name, _LEAKED
        )


def read_with_policy(agent: Agent, others: Sequence[Tensor], followed: Tensor) -> np.ndarray:
    """Some [K, A], and last the probabilities to act by, in one read from the device."""
    shape = [len(others[0]), agent.spaces.action_size]
    require_shape(agent, "what make_head's module gives for one step", others[0], shape)
    require_shape(agent, "the policy", followed, shape)
    read = torch.stack([*others, followed]).cpu().numpy()
    if (read[-1] < 0).any() or (abs(read[-1].sum(1) - 1) > 1e-3).any():
        raise UsageError(
            f"Agent {agent.settings.agent}: a policy must be probabilities that add up to 1 along the last "
            f"axis, but policy or exploring_policy gave {np.array2string(read[-1][0], threshold=8)}."
        )
    return read


def is_own(agent: Agent, method: str) -> bool:
    """Whether a user's class overrides it."""
    return not getattr(agent, method).__module__.startswith("rbi.agents.")


def misspelt_overrides(kind: type[Agent]) -> Iterator[tuple[str, str]]:
    """Methods of a user's class that override nothing, each with the built-in one that it nearly spells."""
    built_in = [base for base in kind.__mro__ if base.__module__.startswith("rbi.agents.")]
    inherited = {name for base in built_in for name, value in vars(base).items() if callable(value)}
    own = {
        name
        for base in kind.__mro__
        if base not in built_in
        for name, value in vars(base).items()
        if callable(value)
    }
    for name in sorted(own - inherited):
        for near in difflib.get_close_matches(name, inherited - own, 1, _NEARLY):
            yield name, near
