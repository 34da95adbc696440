"""Adam with gradient clipping, as a module, so that checkpoints find it."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from rbi.agents import ranks
from rbi.agents.settings import AgentSettings

_MOMENTS = ("exp_avg", "exp_avg_sq")


class Optimiser(nn.Module):
    def __init__(self, network: nn.Module, settings: AgentSettings) -> None:
        super().__init__()
        self._owned = list(network.parameters())
        self._shared = ranks.gradient_sharing(self._owned)
        self._clip = settings.gradient_clip
        self._adam = torch.optim.Adam(self._owned, settings.lr, eps=settings.adam_eps, fused=True)

    @property
    def lr(self) -> float:
        return self._adam.param_groups[0]["lr"]

    @lr.setter
    def lr(self, value: float) -> None:
        self._adam.param_groups[0]["lr"] = value

    def minimise(self, loss: Tensor) -> None:
        self._adam.zero_grad()
        self._shared(loss).backward(inputs=self._owned)
        if self._clip is not None:
            nn.utils.clip_grad_norm_(self._owned, self._clip, foreach=True)
        self._adam.step()

    def moments(self) -> dict[str, Tensor]:
        return {
            f"{index}.{name}": value
            for index, parameter in enumerate(self._owned)
            for name, value in self._adam.state.get(parameter, {}).items()
        }

    def load_moments(self, saved: Mapping[str, Tensor]) -> None:
        for index, parameter in enumerate(self._owned):
            if f"{index}.step" in saved:
                # The fused kernel assumes that moments are laid out like their parameter, and does not check.
                state = {
                    name: torch.empty_like(parameter).copy_(saved[f"{index}.{name}"]) for name in _MOMENTS
                }
                self._adam.state[parameter] = {**state, "step": saved[f"{index}.step"].to(parameter.device)}
