"""Real agents, made tiny, on `Coded` episodes."""

import dataclasses

import torch

from rbi.launch.prepare import load_settings
from tests.support.envs import CODED
from tests.support.rig import Rig


def tiny_rig(folder, agent, *overrides, shards=8):
    """Its weights are large enough that outputs differ from step to step."""
    tiny = ["network.mlp=[16]", "network.head=8", "network.normalise=false", "batch_size=48"]
    small = ["player.envs=3", "player.shard_steps=30", f"env.id={CODED}"]
    rig = Rig(folder, load_settings(f"{agent}-cartpole", [*tiny, *small, *overrides]))
    scramble(rig.agent.networks, seed=1)
    rig.play(shards, then_abandon=True)
    return rig


@torch.no_grad()
def scramble(network, seed):
    generator = torch.Generator().manual_seed(seed)
    for parameter in network.parameters():
        parameter.copy_(torch.randn(parameter.shape, generator=generator) * 0.35)


def windows_of(batch, which):
    """A copy of some windows of a batch."""
    parts = {
        name: value[which] if name in ("memory", "weights") else value[:, which]
        for name, value in vars(batch).items()
        if name != "fields"
    }
    return dataclasses.replace(batch, fields={name: v[:, which] for name, v in batch.fields.items()}, **parts)


def gradient_of(network):
    return torch.cat([parameter.grad.flatten() for parameter in network.parameters()])
