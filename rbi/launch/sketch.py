"""Builds an agent without the memory of its large layers, so that any size can be asked about."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_any_only, tree_map_only

from rbi.agents import class_of
from rbi.agents.interface import Agent, Percept
from rbi.agents.settings import AgentSettings
from rbi.nn.trunks import set_precision
from rbi.spaces.description import Spaces

_LARGE_BYTES = 32 << 20
_FACTORIES = (torch.empty, torch.zeros, torch.ones, torch.full, torch.rand, torch.randn, torch.eye)
_TRIAL_ROWS = 8


class _LargeTensorsAreShapes(TorchFunctionMode):
    """They go to torch's meta device, which holds no data. So does whatever is computed from them."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if func in _FACTORIES:
            shape = func(*args, **kwargs | {"device": "meta"})
            if shape.nbytes > _LARGE_BYTES:
                return shape
        elif tree_any_only(Tensor, lambda each: each.is_meta, (args, kwargs)):
            args, kwargs = tree_map_only(Tensor, lambda each: each.to("meta"), (args, kwargs))
        return func(*args, **kwargs)


def sketch_agent(settings: AgentSettings, spaces: Spaces) -> Agent:
    """Its tensors have their shapes. The large ones have nothing else."""
    kind = class_of(settings)
    with (
        torch.random.fork_rng(devices=[]),
        warnings.catch_warnings(action="ignore"),
        _LargeTensorsAreShapes(),
    ):
        return kind(settings, spaces)


def weight_bytes(agent: Agent) -> int:
    return sum(tensor.nbytes for tensor in agent.networks.state_dict().values())


def is_large(settings: AgentSettings, spaces: Spaces) -> bool:
    try:
        return not _is_whole(sketch_agent(settings, spaces))
    except Exception:  # A user's agent may raise anything, and the real build says what.
        return False


def _is_whole(agent: Agent) -> bool:
    return not any(tensor.is_meta for tensor in agent.networks.state_dict().values())


def activation_bytes(agent: Agent) -> float:
    """What autograd keeps of one step through the acting network. This gives a sketch its memory."""
    if not _is_whole(agent):
        agent.networks.to_empty(device="cpu")
    set_precision(agent.networks, agent.settings.learner.precision, training=True)
    with torch.random.fork_rng(devices=[]):
        return (_saved_bytes(agent, 2 * _TRIAL_ROWS) - _saved_bytes(agent, _TRIAL_ROWS)) / _TRIAL_ROWS


def _saved_bytes(agent: Agent, rows: int) -> int:
    spaces = agent.spaces
    observations = np.zeros((spaces.frame_stack, rows, *spaces.observation_shape), spaces.observation_dtype)
    percept = Percept(
        np.arange(rows),
        torch.from_numpy(observations),
        torch.from_numpy(spaces.no_actions(rows)),
        torch.zeros(rows),
        np.zeros(rows),
        np.zeros(rows, np.int64),
    )
    saved: dict[int, torch.UntypedStorage] = {}

    def keep(tensor: Tensor) -> None:
        saved[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage()

    with torch.enable_grad(), torch.autograd.graph.saved_tensors_hooks(keep, lambda nothing: nothing):
        agent.intended_policy(percept, torch.zeros(rows, agent.memory_size))
    return sum(storage.nbytes() for storage in saved.values())
