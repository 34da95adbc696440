import numpy as np
import pytest
import torch

from rbi.agents import AGENTS
from rbi.agents.interface import build_agent
from rbi.nn.state import export_state, import_state
from tests.support.agents import batch_on, tiny_rig
from tests.support.own import OWN
from tests.support.presets import CONTINUOUS_ONLY

CONTINUOUS = [f"env.id={OWN}:Sampled", "env.kwargs={observations: colour, actions: box}"]


def image_rig(folder, agent):
    task = CONTINUOUS if agent in CONTINUOUS_ONLY else ["env.kwargs.shape=[40, 40, 1]"]
    return tiny_rig(
        folder, agent, *task, "network.channels=[3, 3, 3]", "network.normalise=true", "batch_size=4"
    )


@pytest.mark.parametrize("agent", AGENTS)
def test_a_restored_trainer_goes_on_exactly_as_the_saved_one(tmp_path, agent):
    rig = image_rig(tmp_path, agent)
    trainer, batch = rig.agent.trainer(), rig.batch()
    for updates in range(3):
        trainer.update(batch, updates, False)
    restored = build_agent(rig.settings, rig.run.spaces).trainer()
    import_state(restored, {name: np.array(a, order="C") for name, a in export_state(trainer).items()})

    for each in (trainer, restored):
        torch.manual_seed(0)
        each.update(batch, 3, False)

    np.testing.assert_equal(export_state(restored), export_state(trainer))


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
@pytest.mark.parametrize("agent", AGENTS)
def test_a_cuda_trainers_state_goes_on_on_the_cpu(tmp_path, agent):
    rig = image_rig(tmp_path, agent)
    batch = rig.batch()
    on_device = batch_on("cuda", batch)
    on_cuda, on_cpu = build_agent(rig.settings, rig.run.spaces, "cuda").trainer(), rig.agent.trainer()
    on_cuda.update(on_device, 0, True)

    import_state(on_cpu, export_state(on_cuda))

    assert on_cpu.update(batch, 1, True).loss.item() == pytest.approx(
        on_cuda.update(on_device, 1, True).loss.item(), rel=0.1
    )
