"""A snapshot's policy as one file that `torch.export.load` runs, with no rbi installed."""

import json
import logging
import warnings
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from rbi.agents.interface import Agent, Percept
from rbi.export.destination import replacing
from rbi.rl.masks import restricted
from rbi.spaces.description import Spaces

log = logging.getLogger(__name__)

_EXAMPLE_BATCH = 2  # Torch would take a size of 1 to be fixed.


class _Policy(nn.Module):
    """It takes and gives continuous actions in the environment's units."""

    middle: Tensor
    reach: Tensor
    mean: Tensor
    deviation: Tensor

    def __init__(self, agent: Agent) -> None:
        super().__init__()
        self.networks = agent.networks.requires_grad_(False)
        self._agent = agent
        low, high = torch.tensor(agent.spaces.action_low), torch.tensor(agent.spaces.action_high)
        self.register_buffer("middle", (high + low) / 2)
        self.register_buffer("reach", (high - low) / 2)
        if scaling := agent.spaces.wrapper_state.observation_scaling:
            self.register_buffer("mean", torch.tensor(scaling.mean, dtype=torch.float64))
            self.register_buffer("deviation", torch.tensor(scaling.variance, dtype=torch.float64).sqrt())

    def forward(
        self,
        observations: Tensor | dict[str, Tensor],
        previous_action: Tensor,
        previous_reward: Tensor,
        memory: Tensor,
        action_mask: Tensor | None = None,
    ) -> tuple[Tensor, Tensor]:
        spaces = self._agent.spaces
        unused = np.zeros(0)
        if isinstance(observations, dict):
            observations = _packed(observations, spaces)
        if spaces.wrapper_state.observation_scaling:
            observations = ((observations - self.mean) / self.deviation).float()
        if spaces.continuous:
            previous_action = ((previous_action - self.middle) / self.reach).nan_to_num(0)
        stack = _contiguous(observations.transpose(0, 1))
        percept = Percept(unused, stack, previous_action, previous_reward, unused, unused).with_mask(
            action_mask
        )
        policy, memory = self._agent.intended_policy(percept, memory)
        if spaces.discrete:  # A user's own intended_policy may know of no mask.
            policy = restricted(policy, action_mask)
        return self.middle + self.reach * policy if spaces.continuous else policy, memory.clone()


def _contiguous(tensor: Tensor) -> Tensor:
    """A trace leaves out `contiguous()` where its example needs none, but a caller's tensor may."""
    return tensor.clone(memory_format=torch.contiguous_format)


def _packed(parts: dict[str, Tensor], spaces: Spaces) -> Tensor:
    dtype = getattr(torch, spaces.observation_dtype)
    joined = torch.cat([_contiguous(parts[part.name]).flatten(2).view(dtype) for part in spaces.parts], -1)
    return nn.functional.pad(joined, (0, spaces.observation_shape[0] - joined.shape[-1]))


def _warn_of_wrappers(agent: Agent) -> None:
    state = agent.spaces.wrapper_state
    names = list(state.not_carried)
    if state.observation.frozen:
        log.warning(
            "the policy takes observations that have passed through NormalizeObservation and the wrappers "
            "outside it. Its rbi.json has the statistics, under wrapper_state.observation.frozen"
        )
    elif not state.observation.bypassed:
        names += [each.id for each in agent.settings.env.wrappers if each.id.endswith("NormalizeObservation")]
    if names:
        log.warning("the policy was trained under %s, whose state it lacks", ", ".join(names))


def write_policy(agent: Agent, weights_version: int, path: Path) -> None:
    spaces = agent.spaces
    _warn_of_wrappers(agent)
    batch = _EXAMPLE_BATCH
    parts = {
        part.name: torch.zeros(batch, spaces.frame_stack, *part.shape, dtype=getattr(torch, part.dtype))
        for part in spaces.parts
    }
    rest = (
        torch.from_numpy(spaces.no_actions(batch)),
        torch.zeros(batch),
        torch.zeros(batch, agent.memory_size),
        *([torch.ones(batch, spaces.mask_size, dtype=torch.bool)] if agent.settings.env.action_mask else []),
    )
    any_size = {0: torch.export.Dim.DYNAMIC}
    example = (parts if spaces.observation_parts else parts["observation"], *rest)
    sizes = [
        dict.fromkeys(parts, any_size) if spaces.observation_parts else any_size,
        *[any_size] * len(rest),
    ]
    policy = _Policy(agent)
    for parameter in policy.parameters():
        parameter.data = parameter.data.contiguous()  # The archive takes no channels_last.
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The tensor attributes .*_flat_weights")  # Every LSTM gives this.
        program = torch.export.export(policy, example, dynamic_shapes=sizes, strict=False)
    about = {
        "agent": agent.settings.agent,
        "env": agent.settings.env.model_dump(),
        "weights_version": weights_version,
        "choices": agent.choices,
        "memory_size": agent.memory_size,
        **spaces.model_dump(),
    }
    with replacing(path) as temporary, temporary.open("wb") as file:
        torch.export.save(program, file, extra_files={"rbi.json": json.dumps(about)})
