"""Every agent on a device that is not the host, and how often it makes the host wait."""

import numpy as np
import pytest
import torch

from rbi.agents import AGENTS
from rbi.agents.interface import Percept, Seat, Standing, build_agent
from rbi.store.shard_file import read_shard
from tests.support.agents import batch_on, tiny_rig
from tests.support.rig import HandPlayer
from tests.support.second_device import DEVICE, MixedDevicesError, second_device

IMAGES = ["env.kwargs.shape=[40, 40, 1]", "network.channels=[2, 2, 2]", "network.normalise=true"]
DDPG = ["noise.parameters=factorised", "mirror.observation_negated=[1, 2]", "mirror.action_negated=[0]"]
READS_IN_AN_UPDATE = {"ppo": 1}
READS_IN_A_DECISION = {"rainbow": 2, "ddpg": 2, "sac": 2, "agent57": 3}


@pytest.fixture(params=[*AGENTS, "continuous ppo"])
def rig(request, tmp_path):
    own = {"ddpg": DDPG, "sac": [], "continuous ppo": ["env.id=Pendulum-v1", "length=4"]}.get(
        request.param, IMAGES
    )
    return tiny_rig(tmp_path, request.param.split()[-1], *own, "batch_size=4", shards=2)


def test_the_stand_in_refuses_mixing_and_counts_what_would_wait():
    with second_device() as device:
        there = torch.arange(3, device=DEVICE) + torch.tensor(1)
        for mistake in (lambda: there + torch.ones(3), there.numpy, lambda: torch.ones(9)[there]):
            with pytest.raises(MixedDevicesError):
                mistake()
        there.to("cpu", non_blocking=True)
        assert there.device == DEVICE and device.reads == 0
        assert there[there > 1].cpu().numpy().tolist() == [2, 3] and there.sum().item() == 6
        assert device.reads == 3


def test_an_update_gives_the_hosts_result_and_waits_only_as_documented(rig):
    batch = rig.batch()
    torch.manual_seed(0)
    trainer = build_agent(rig.settings, rig.run.spaces).trainer()
    expected = [trainer.update(batch, number, diagnose=number > 0) for number in range(2)]
    with second_device() as device:
        trainer = build_agent(rig.settings, rig.run.spaces, DEVICE).trainer()
        batch = batch_on(DEVICE, batch)
        device.reads = 0
        trainer.update(batch, 0, diagnose=False)
        assert device.reads == READS_IN_AN_UPDATE.get(rig.settings.agent, 0)
        device.reads = 0
        update = trainer.update(batch, 1, diagnose=True)
        assert 0 < device.reads <= 5 and update.priorities.device == DEVICE
        torch.testing.assert_close(update.priorities.cpu(), expected[1].priorities, rtol=1e-3, atol=1e-4)
    assert update.metrics == pytest.approx(expected[1].metrics, rel=1e-3, abs=1e-4, nan_ok=True)


def test_taking_in_a_shard_never_waits(rig):
    batch, shard = rig.batch(), read_shard(next(rig.run.trajectories.rglob("*.npz")))
    with second_device() as device:
        agent = build_agent(rig.settings, rig.run.spaces, DEVICE)
        agent.trainer().update(batch_on(DEVICE, batch), 0, diagnose=False)
        device.reads = 0
        if (summary := agent.summarise(shard.fields, shard.meta.acted())) is not None:
            agent.absorb(summary)
        assert agent.first_priorities(batch).numpy().shape == (4,) and device.reads == 0


@pytest.mark.parametrize("evaluation", [False, True])
def test_a_decision_waits_only_as_documented(rig, evaluation):
    spaces = rig.run.spaces
    seen = np.zeros((spaces.frame_stack, 2, *spaces.observation_shape), spaces.observation_dtype)
    with second_device() as device, torch.no_grad():
        agent = build_agent(rig.settings, spaces, DEVICE)
        actor = agent.actor(Seat(0, 1, 2, np.random.default_rng(0), evaluation))
        shown = (torch.tensor(each, device=DEVICE) for each in (seen, spaces.no_actions(2), [0.0, 0.0]))
        percept = Percept(np.arange(2), *shown, np.zeros(2), np.zeros(2, int))
        device.reads = 0
        decision = actor.act(percept, torch.zeros(2, agent.memory_size, device=DEVICE), Standing())
        values = rig.settings.agent == "iql" and evaluation
        assert device.reads == READS_IN_A_DECISION.get(rig.settings.agent, 1) + values
    assert spaces.allows(decision.action)


def test_a_player_publishes_whole_episodes_from_the_device(rig):
    with second_device():
        player = HandPlayer(rig.run, rig.settings, build_agent(rig.settings, rig.run.spaces, DEVICE))
        shard = read_shard(player.publish(2, then_abandon=True))
    rig.replay.storage.layout.check(shard)
    assert any(piece.ending for piece in shard.meta.pieces)
