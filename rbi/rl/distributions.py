"""Families of policies. A policy is a tensor [..., size] of parameters, which its family gives a meaning."""

import itertools
import math
from collections.abc import Sequence
from typing import Protocol

import torch
from torch import Tensor
from torch.nn import functional

from rbi.rl.losses import cross_entropy, pick
from rbi.spaces.description import Spaces

_LOG_ROOT_TWO_PI = math.log(2 * math.pi) / 2
_LOG_DEVIATIONS = (-10.0, 2.0)  # The least and the most, where a network gives them.
_FAR_TAIL = -30.0


class Distribution(Protocol):
    size: int

    def policy(self, outputs: Tensor) -> Tensor:
        """From a head's outputs [..., size]."""
        ...

    def intended(self, outputs: Tensor) -> Tensor:
        """What `Agent.intended_policy` gives: probabilities, or the likeliest continuous action."""
        ...

    def log_prob(self, policy: Tensor, action: Tensor) -> Tensor:
        """[...], of an action as it is stored."""
        ...

    def entropy(self, policy: Tensor) -> Tensor: ...

    def kl(self, old: Tensor, new: Tensor) -> Tensor:
        """KL(old || new), [...]."""
        ...


class Categorical:
    """A policy is the logarithm of each action's probability."""

    def __init__(self, actions: int) -> None:
        self.size = actions

    def policy(self, outputs: Tensor) -> Tensor:
        return outputs.log_softmax(-1)

    def intended(self, outputs: Tensor) -> Tensor:
        return outputs.softmax(-1)

    def log_prob(self, policy: Tensor, action: Tensor) -> Tensor:
        return pick(policy, action.long())

    def entropy(self, policy: Tensor) -> Tensor:
        return cross_entropy(policy.exp(), policy)

    def kl(self, old: Tensor, new: Tensor) -> Tensor:
        return (old.exp() * (old - new)).sum(-1)


class Categoricals(Categorical):
    """One for each part of an action, end to end. An action is each part's choice."""

    def __init__(self, parts: Sequence[int]) -> None:
        super().__init__(sum(parts))
        self._groups = [(len(list(same)), choices) for choices, same in itertools.groupby(parts)]

    def policy(self, outputs: Tensor) -> Tensor:
        return torch.cat([group.log_softmax(-1).flatten(-2) for group in self._grouped(outputs)], -1)

    def intended(self, outputs: Tensor) -> Tensor:
        return self.policy(outputs).exp()

    def draw(self, policy: Tensor, noise: Tensor) -> Tensor:
        """The action [..., parts] that a standard Gumbel `noise` [..., size] leads to."""
        return torch.cat([group.argmax(-1) for group in self._grouped(policy + noise)], -1)

    def log_prob(self, policy: Tensor, action: Tensor) -> Tensor:
        choices = action.long().split([parts for parts, _ in self._groups], -1)
        return torch.cat(list(map(pick, self._grouped(policy), choices)), -1).sum(-1)

    def entropy(self, policy: Tensor) -> Tensor:
        return -(policy.exp() * policy).sum(-1)

    def _grouped(self, values: Tensor) -> list[Tensor]:
        """[..., parts, choices] for neighbours of one size, which then take one operation."""
        pieces = values.split([parts * choices for parts, choices in self._groups], -1)
        return [piece.unflatten(-1, shape) for piece, shape in zip(pieces, self._groups, strict=True)]


class ClippedGaussian:
    """A policy is each dimension's mean, and then the logarithm of each one's deviation.

    A draw is clipped to [-1, 1], so an action at a bound has the probability of the whole tail beyond it
    (Fujita and Maeda, "Clipped Action Policy Gradient"). The entropy and KL are those before the clip.
    """

    def __init__(self, dimensions: int) -> None:
        self.size = 2 * dimensions

    def policy(self, outputs: Tensor) -> Tensor:
        return outputs

    def intended(self, outputs: Tensor) -> Tensor:
        return outputs.chunk(2, -1)[0].clamp(-1, 1)

    def draw(self, policy: Tensor, noise: Tensor) -> Tensor:
        """The action that a standard normal `noise` [..., dimensions] leads to."""
        mean, log_deviation = policy.chunk(2, -1)
        return mean.addcmul(log_deviation.exp(), noise).clamp(-1, 1)

    def log_prob(self, policy: Tensor, action: Tensor) -> Tensor:
        mean, log_deviation = policy.chunk(2, -1)
        z = (action - mean) / log_deviation.exp()
        bound = action.trunc()  # -1 or 1 at a bound, and else 0.
        tail = normal_log_cdf(-bound * z)
        return torch.where(bound.bool(), tail, normal_log_density(z, log_deviation)).sum(-1)

    def entropy(self, policy: Tensor) -> Tensor:
        return (policy.chunk(2, -1)[1] + (0.5 + _LOG_ROOT_TWO_PI)).sum(-1)

    def kl(self, old: Tensor, new: Tensor) -> Tensor:
        shift, narrowing = (old - new).chunk(2, -1)
        z = shift / new.chunk(2, -1)[1].exp()
        return ((z.square() + (2 * narrowing).expm1()) / 2 - narrowing).sum(-1)


def distribution_for(spaces: Spaces) -> Distribution:
    if spaces.action_kind == "multi_discrete":
        return Categoricals(spaces.action_parts)
    return (Categorical if spaces.discrete else ClippedGaussian)(spaces.action_size)


def squashed_draw(policy: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
    """a = tanh(u), with u = mean + deviation * noise, and log pi(a). Gradients pass through both.

    Args:
        policy: [..., 2 A], the means and then the logarithms of the deviations.
        noise: [..., A], standard normal.
    """
    mean, log_deviation = policy.chunk(2, -1)
    log_deviation = log_deviation.clamp(*_LOG_DEVIATIONS)
    u = mean.addcmul(log_deviation.exp(), noise)
    log_slope = 2 * (math.log(2) - u - functional.softplus(-2 * u))  # log(1 - a^2), also where a rounds to 1.
    return u.tanh(), (normal_log_density(noise, log_deviation) - log_slope).sum(-1)


def squashed_mean(policy: Tensor) -> Tensor:
    """The action that no noise leads to."""
    return policy.chunk(2, -1)[0].tanh()


def normal_log_density(z: Tensor, log_deviation: Tensor) -> Tensor:
    """At z deviations from the mean."""
    return (-_LOG_ROOT_TWO_PI - log_deviation).addcmul(z, z, value=-0.5)


def normal_log_cdf(z: Tensor) -> Tensor:
    """log Phi(z). Far out, where torch's gradient is rounding noise or infinite, Phi falls as phi(z) / -z."""
    near, far = z.clamp(min=_FAR_TAIL), z.where(z < _FAR_TAIL, _FAR_TAIL)
    return torch.special.log_ndtr(near) + (_FAR_TAIL**2 - far.square()) / 2 - (far / _FAR_TAIL).log()
