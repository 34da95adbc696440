"""Real agents, made tiny, on `Coded` episodes."""

import dataclasses

import numpy as np
import torch

from rbi import extend
from rbi.agents import class_of
from rbi.launch.prepare import load_settings
from rbi.nn.networks import NetworkInputs
from tests.support.envs import CODED, PLAYED, observation_of
from tests.support.presets import CONTINUOUS_ONLY, small_preset
from tests.support.rig import Rig
from tests.support.windows import window_starts


def tiny_rig(folder, agent, *overrides, shards=8):
    """Its weights are large enough that outputs differ from step to step."""
    own = {"ddpg": [], "sac": [], "bc": [], "iql": [], "ppo": ["network.head=8"]}.get(
        agent, ["network.head=8", "exploration.hold=1"]
    )
    tiny = ["network.mlp=[16]", "network.normalise=false", "batch_size=48", *own]
    small = [
        "player.envs=3",
        "player.shard_steps=30",
        *([] if agent in CONTINUOUS_ONLY else [f"env.id={CODED}"]),
    ]
    small.append("player.precision=float32")  # On any CPU: the tests train the agent that played.
    preset = small_preset(agent)
    rig = Rig(folder, load_settings(preset, [*tiny, *small, *overrides]))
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


def batch_on(device, batch):
    tensors = {name: value.to(device) for name, value in vars(batch).items() if name != "fields"}
    return type(batch)(fields={name: value.to(device) for name, value in batch.fields.items()}, **tensors)


def gradient_of(network):
    return torch.cat([parameter.grad.flatten() for parameter in network.parameters()])


def outputs_over_episode(agent, network, seed):
    """A network's output at every observation, by one pass from the start, using nothing stored."""
    played, padding = PLAYED[seed], [0] * (agent.spaces.frame_stack - 1)
    frames = [torch.tensor(observation_of(seed, step, (5,))) for step in [*padding, *range(len(played) + 1)]]
    sight = NetworkInputs(
        agent.inputs(torch.stack(frames)[:, None]),
        torch.tensor([[-1], *([step.action] for step in played)]),
        torch.tensor([[0.0], *([step.reward] for step in played)]),
    )
    return network(sight, torch.zeros(1, network.memory_size))[0][:, 0].detach()


def n_step(seed, t, settings):
    """Return R, D and the step to bootstrap from, by a plain loop over what was played."""
    total, discount, later = 0, 1, t
    for step in PLAYED[seed][t : t + settings.n_step]:
        total, later, discount = total + discount * step.reward, later + 1, discount * settings.gamma
        if step.terminated or (step.life_lost and settings.life_cut):
            return total, 0, later
    return total, discount, later


def learning_steps(rig, batch):
    """For each window, its importance weight, its episode's seed, and its learning steps."""
    for weight, (seed, start) in zip(batch.weights.tolist(), window_starts(rig, batch), strict=True):
        yield weight, seed, range(start, min(start + rig.agent.window.length, len(PLAYED[seed])))


def variant(rig, **overrides):
    """The rig's agent with these methods, and weights like its own."""
    agent = type("Variant", (class_of(rig.settings),), overrides)(rig.settings, rig.run.spaces)
    scramble(agent.networks, seed=1)
    return agent


def decision_of(agent, **seat):
    shown = torch.zeros(agent.spaces.frame_stack, 8, 5), torch.zeros(8).long(), torch.zeros(8)
    percept = extend.Percept(np.arange(8), *shown, np.zeros(8), np.zeros(8, int))
    actor = agent.actor(extend.Seat(0, 1, 8, np.random.default_rng(0), **seat))
    return actor.act(percept, torch.zeros(8, agent.memory_size), extend.Standing(updates=10**6))
