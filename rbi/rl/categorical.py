"""Distributions over fixed values."""

from typing import NamedTuple

import torch
from torch import Tensor


class Support(NamedTuple):
    """Evenly spaced values, over which distributions [..., atoms] are given."""

    v_min: float
    v_max: float
    atoms: int

    def values(self, device: torch.device) -> Tensor:
        return torch.linspace(self.v_min, self.v_max, self.atoms, device=device)

    def mean(self, probabilities: Tensor) -> Tensor:
        return probabilities @ self.values(probabilities.device)

    def moved(self, reward: Tensor, discount: Tensor) -> Tensor:
        """[..., atoms]: `reward + discount * z` for each atom z."""
        return reward.unsqueeze(-1) + discount.unsqueeze(-1) * self.values(reward.device)

    def is_beyond(self, values: Tensor) -> Tensor:
        return (values < self.v_min) | (values > self.v_max)

    def project(self, probabilities: Tensor, reward: Tensor, discount: Tensor) -> Tensor:
        """The distribution of `reward + discount * Z`, with each atom's mass split between its neighbours.

        Bellemare et al., "A Distributional Perspective on Reinforcement Learning".
        """
        position = self._position(self.moved(reward, discount))
        lower = position.long().clamp(max=self.atoms - 2)
        upper_mass = probabilities * (position - lower)
        projected = torch.zeros_like(probabilities).scatter_add_(-1, lower, probabilities - upper_mass)
        return projected.scatter_add_(-1, lower + 1, upper_mass)

    def spread(self, targets: Tensor, sigma: float) -> Tensor:
        """The mass that a Gaussian around each target puts in each atom's bin. `sigma` is in bins.

        Farebrother et al., "Stop Regressing". A target beyond the atoms counts as the nearest one.
        """
        edges = torch.arange(self.atoms + 1, device=targets.device) - 0.5
        mass = torch.erf((edges - self._position(targets).unsqueeze(-1)) / (sigma * 2**0.5)).diff()
        return mass / mass.sum(-1, keepdim=True)

    def _position(self, values: Tensor) -> Tensor:
        """In atoms from the lowest, and within their range."""
        spacing = (self.v_max - self.v_min) / (self.atoms - 1)
        return ((values - self.v_min) / spacing).clamp(0, self.atoms - 1)


def of_action(distributions: Tensor, actions: Tensor) -> Tensor:
    """distributions [..., A, atoms] at actions [...]."""
    return distributions.take_along_dim(actions[..., None, None], -2).squeeze(-2)
