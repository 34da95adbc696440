"""Stores a batch for each agent, with what three updates on it give. Run it once, at a release:

python -m tests.promises.stored_updates tests/promises/updates-N.npz
"""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch

from rbi.agents import parse_settings
from rbi.agents.interface import Batch, build_agent
from rbi.extend import Spaces
from tests.support.agents import tiny_rig
from tests.support.masked import MASKED

SEQUENCES = "burn_in=3 length=4 period=2 network.lstm=4 network.features=4"
IMAGES = "env.kwargs.shape=[8,8,1] network.channels=[2] network.normalise=true"
CASES = {
    "r2d2": f"r2d2 {SEQUENCES} relative_priority=true",
    "r2d2 on images": f"r2d2 {SEQUENCES} {IMAGES}",
    "apex": "apex relative_priority=true",
    "rainbow": "rainbow atoms=5",
    "scalar rainbow": "rainbow categorical=false prioritised=false",
    "rbi": "rbi",
    "rbi_rnn": f"rbi_rnn {SEQUENCES}",
    "ppo": "ppo length=6 minibatch_steps=16",
    "agent57": f"agent57 {SEQUENCES} novelty.rnd_size=4 novelty.embedding_size=4 novelty.classifier_size=4",
    "ddpg": "ddpg mirror.observation_negated=[1,2] mirror.action_negated=[0] noise.parameters=factorised",
    "plain ddpg": "ddpg dynamics_head=false n_step=2",
}
SECOND_CASES = {
    "sac": "sac actor_period=1",
    "continuous ppo": "ppo length=6 minibatch_steps=16 env.id=Pendulum-v1",
    "bc": "bc",
    "iql": "iql",
    "conservative apex": "apex conservative_penalty=1",
    "masked apex": f"apex env.id={MASKED} env.action_mask=action_mask",
}
FILES = {"updates-1.npz": CASES, "updates-2.npz": SECOND_CASES}
NEWER_METRICS = ("beyond_bins",)  # The stored ones are compared by position.


def within(arrays, prefix):
    return {name.removeprefix(prefix): value for name, value in arrays.items() if name.startswith(prefix)}


def updates_on(given):
    """The losses, priorities, metrics, gradients and weights that follow from what `inputs_of` gave."""
    tree, spaces = json.loads(given["settings"].item())
    agent = build_agent(parse_settings(tree), Spaces.model_validate(spaces))
    tensors = {name: torch.tensor(value) for name, value in given.items() if name != "settings"}
    agent.networks.load_state_dict(within(tensors, "weights/"))
    batch = Batch(fields=within(tensors, "fields/"), **within(tensors, "batch/"))
    trainer = agent.trainer()
    results = {"first priorities": agent.first_priorities(batch)}
    for number in range(3):
        update = trainer.update(batch, number, diagnose=True)
        trained = [each for each in agent.networks.parameters() if each.requires_grad]
        metrics = [value for name, value in sorted(update.metrics.items()) if name not in NEWER_METRICS]
        results |= {
            f"{number}/loss": update.loss,
            f"{number}/priorities": update.priorities,
            f"{number}/metrics": torch.tensor(metrics),
            f"{number}/gradient": torch.cat([each.grad.flatten() for each in trained]),
        }
    results["weights"] = torch.cat([each.flatten() for each in trained])
    return {name: value.detach().numpy() for name, value in results.items()}


def inputs_of(case):
    with tempfile.TemporaryDirectory() as folder:
        rig = tiny_rig(Path(folder), *case.split(), "batch_size=8", "network.mlp=[6]")
        batch = vars(rig.batch())
    described = [
        rig.settings.model_dump(mode="json", exclude={"python_path"}),
        rig.run.spaces.model_dump(mode="json"),
    ]
    return {
        "settings": np.array(json.dumps(described)),
        **{f"weights/{name}": value.numpy() for name, value in rig.agent.networks.state_dict().items()},
        **{f"fields/{name}": value.numpy() for name, value in batch.pop("fields").items()},
        **{f"batch/{name}": value.numpy() for name, value in batch.items()},
    }


if __name__ == "__main__":
    stored = {}
    for name, case in FILES[Path(sys.argv[1]).name].items():
        given = inputs_of(case)
        stored |= {f"{name}/given/{key}": value for key, value in given.items()}
        stored |= {f"{name}/results/{key}": value for key, value in updates_on(given).items()}
    with open(sys.argv[1], "xb") as file:
        np.savez_compressed(file, **stored)
