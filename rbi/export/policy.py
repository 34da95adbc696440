"""A snapshot's policy as one file that `torch.export.load` runs, with no rbi installed."""

import json
import warnings
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from rbi.agents.interface import Agent, Percept
from rbi.export.destination import replacing

_EXAMPLE_BATCH = 2  # Torch would take a size of 1 to be fixed.


class _Policy(nn.Module):
    def __init__(self, agent: Agent) -> None:
        super().__init__()
        self.networks, self._agent = agent.networks.requires_grad_(False), agent

    def forward(
        self, observations: Tensor, previous_action: Tensor, previous_reward: Tensor, memory: Tensor
    ) -> tuple[Tensor, Tensor]:
        unused = np.zeros(0)
        percept = Percept(unused, observations.transpose(0, 1), previous_action, previous_reward, unused)
        policy, memory = self._agent.intended_policy(percept, memory)
        return policy, memory.clone()


def write_policy(agent: Agent, weights_version: int, path: Path) -> None:
    spaces, batch = agent.spaces, _EXAMPLE_BATCH
    example = (
        torch.from_numpy(
            np.zeros((batch, spaces.frame_stack, *spaces.observation_shape), spaces.observation_dtype)
        ),
        torch.full((batch,), -1),
        torch.zeros(batch),
        torch.zeros(batch, agent.memory_size),
    )
    any_size = {0: torch.export.Dim.DYNAMIC}
    policy = _Policy(agent)
    for parameter in policy.parameters():
        parameter.data = parameter.data.contiguous()  # The archive takes no channels_last.
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The tensor attributes .*_flat_weights")  # Every LSTM gives this.
        program = torch.export.export(policy, example, dynamic_shapes=[any_size] * len(example), strict=False)
    about = {
        "agent": agent.settings.agent,
        "env": agent.settings.env.model_dump(),
        "weights_version": weights_version,
        "memory_size": agent.memory_size,
        **spaces.model_dump(),
    }
    with replacing(path) as temporary, temporary.open("wb") as file:
        torch.export.save(program, file, extra_files={"rbi.json": json.dumps(about)})
