"""What only a real GPU can show."""

import numpy as np
import pytest
import torch
from torch import distributed

from rbi.agents import AGENTS
from rbi.agents.interface import build_agent
from rbi.nn import ranks
from rbi.store.shard_file import read_shard
from tests.support.agents import batch_on, tiny_rig
from tests.support.presets import CONTINUOUS_ONLY

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")

IMAGES = ["env.kwargs.shape=[40, 40, 1]", "network.channels=[8, 8, 8]", "network.normalise=true"]


def trainer_on_gpu(rig):
    agent = build_agent(rig.settings, rig.run.spaces, "cuda")
    return agent, agent.trainer()


@pytest.mark.parametrize("agent", [name for name in AGENTS if name != "ppo"])
def test_neither_an_update_nor_a_new_shard_waits_for_the_gpu(tmp_path, agent):
    rig = tiny_rig(tmp_path, agent, *([] if agent in CONTINUOUS_ONLY else IMAGES), shards=2)
    agent, trainer = trainer_on_gpu(rig)
    batch, shard = rig.batch(), read_shard(next(rig.run.trajectories.rglob("*.npz")))
    on_gpu = batch_on("cuda", batch)
    trainer.update(on_gpu, 0, False)
    torch.cuda.set_sync_debug_mode("error")
    try:
        trainer.update(on_gpu, 1, False)
        if (summary := agent.summarise(shard.fields, shard.meta.acted())) is not None:
            agent.absorb(summary)
        assert np.isfinite(agent.first_priorities(batch).numpy()).all()
        with pytest.raises(RuntimeError, match="synchroniz"):
            trainer.update(on_gpu, 2, True)
    finally:
        torch.cuda.set_sync_debug_mode("default")


@pytest.mark.parametrize("agent", AGENTS)
def test_updates_pass_through_nccl_unchanged(tmp_path, agent):
    """A group of one rank, which is all that one GPU allows."""
    rig = tiny_rig(tmp_path, agent)
    batch = batch_on("cuda", rig.batch())

    def losses():
        _, trainer = trainer_on_gpu(rig)
        return [trainer.update(batch, number, True).loss.item() for number in range(3)]

    alone = losses()
    distributed.init_process_group("gloo", store=distributed.HashStore(), rank=0, world_size=1)
    try:
        ranks.join(distributed.new_group(backend="cpu:gloo,cuda:nccl"))
        assert losses() == pytest.approx(alone, rel=1e-3)
    finally:
        ranks.join(None)
        distributed.destroy_process_group()
