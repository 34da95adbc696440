"""A gradient step that ranks share, with clipping. It is a module, so that checkpoints find its state."""

import inspect
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from typing import Any, Protocol

import torch
from torch import Tensor, nn

from rbi.errors import UsageError
from rbi.nn import ranks
from rbi.nn.adam import FusedAdam
from rbi.nn.settings import OptimiserSettings

_NUMBER = ":number"  # Ends the name of a state that is no tensor.
_KIND = "kind:"  # Starts the name of an entry that only says which optimiser this is, if not the built-in.

MakeOptimiser = Callable[[list[nn.Parameter], float, float], "torch.optim.Optimizer"]
"""From the parameters, the learning rate and the weight decay. NotImplemented leaves it to AdamW."""


class StepSettings(Protocol):
    @property
    def lr(self) -> float: ...
    @property
    def adam_eps(self) -> float: ...
    @property
    def gradient_clip(self) -> float | None: ...


class Optimiser(nn.Module):
    def __init__(
        self,
        network: nn.Module,
        settings: StepSettings,
        own: OptimiserSettings | None = None,
        *,
        weight_decay: float = 0.0,
        make: MakeOptimiser | None = None,
    ) -> None:
        """What `own` sets comes before the agent's settings. It is AdamW, unless `make` gives another."""
        super().__init__()
        own = own or OptimiserSettings()
        self.first_lr = lr = own.lr or settings.lr
        self.gradient_clip = own.gradient_clip or settings.gradient_clip
        self._owned = [parameter for parameter in network.parameters() if parameter.requires_grad]
        self._shared = ranks.gradient_sharing(self._owned)
        made = make(list(self._owned), lr, weight_decay) if make else NotImplemented
        self._algorithm = (
            FusedAdam(self._owned, lr, getattr(own, "adam_eps", None) or settings.adam_eps, weight_decay)
            if made is NotImplemented
            else _checked(made)
        )
        self._kind = [] if made is NotImplemented else [_KIND + type(made).__name__]
        self._lr_shares = [group["lr"] / lr if lr else 1 for group in self._algorithm.param_groups]

    @property
    def lr(self) -> float:
        """That of the first group of parameters. Setting it scales every group's alike."""
        return float(self._algorithm.param_groups[0]["lr"])

    @lr.setter
    def lr(self, lr: float) -> None:
        for group, share in zip(self._algorithm.param_groups, self._lr_shares, strict=True):
            group["lr"] = share * lr

    def minimise(self, loss: Tensor) -> None:
        minimise_together(loss, [self])

    def _step(self) -> None:
        if all(parameter.grad is None for parameter in self._owned):
            raise UsageError(
                "The loss depends on none of the parameters that the optimiser steps. Was it detached, "
                "or was a network replaced without its entry in `networks`?"
            )
        if self.gradient_clip is not None:
            nn.utils.clip_grad_norm_(self._owned, self.gradient_clip)
        self._algorithm.step()

    def moments(self) -> dict[str, Tensor]:
        """All of its state, as `<index of the parameter>.<name>`."""
        moments = {name: torch.zeros(()) for name in self._kind}
        for index, state in self._algorithm.state_dict()["state"].items():
            for name, value in state.items():
                if isinstance(value, Tensor):
                    moments[f"{index}.{name}"] = value
                elif isinstance(value, int | float):
                    moments[f"{index}.{name}{_NUMBER}"] = torch.tensor(
                        value, dtype=torch.float64 if isinstance(value, float) else torch.int64
                    )
                elif value is not None:
                    raise UsageError(
                        f"A checkpoint holds tensors and numbers, but {type(self._algorithm).__name__} "
                        f"keeps a {type(value).__name__} as '{name}'."
                    )
        return moments

    def load_moments(self, saved: Mapping[str, Tensor]) -> None:
        if (kind := [key for key in saved if key.startswith(_KIND)]) != self._kind:
            was, now = (
                each[0].removeprefix(_KIND) if each else "the built-in AdamW" for each in (kind, self._kind)
            )
            raise UsageError(
                f"The checkpoint's optimiser is {was}, but make_optimiser now gives {now}. "
                "Go back to that one, or choose a new --run folder."
            )
        parameters = [each for group in self._algorithm.param_groups for each in group["params"]]
        states: dict[int, dict[str, Any]] = defaultdict(dict)
        for key, value in saved.items():
            if key in kind:
                continue
            index, _, name = key.partition(".")
            state = states[int(index)]
            parameter = parameters[int(index)]
            if name.endswith(_NUMBER):
                state[name.removesuffix(_NUMBER)] = value.item()
            elif value.shape == parameter.shape and name != "step":  # Fused kernels need the same layout.
                state[name] = torch.empty_like(parameter, dtype=value.dtype).copy_(value)
            else:
                state[name] = value
        self._algorithm.load_state_dict({**self._algorithm.state_dict(), "state": dict(states)})


def minimise_together(loss: Tensor, optimisers: Collection[Optimiser]) -> None:
    """One backward pass, after which each clips and steps its own parameters. They may share none."""
    parameters = [parameter for optimiser in optimisers for parameter in optimiser._owned]
    for parameter in parameters:
        parameter.grad = None
    for optimiser in optimisers:
        loss = optimiser._shared(loss)
    loss.backward(inputs=parameters)
    for optimiser in optimisers:
        optimiser._step()


def _checked(made: object) -> "torch.optim.Optimizer":
    if not isinstance(made, torch.optim.Optimizer):
        raise UsageError(f"make_optimiser must return a torch.optim.Optimizer, not {made!r}.")
    closure = inspect.signature(made.step).parameters.get("closure")
    if closure and closure.default is closure.empty:
        raise UsageError(f"{type(made).__name__} computes the loss anew within a step, which rbi cannot.")
    return made
