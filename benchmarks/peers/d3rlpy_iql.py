"""d3rlpy's IQL on the data in FOLDER/data.npz, with the sizes and rates of one of rbi's presets.

    python d3rlpy_iql.py FOLDER SETTINGS_AS_JSON

It writes FOLDER/result.json: the mean score of the last weights, and the seconds that training took.
"""

import json
import statistics
import sys
import time
from pathlib import Path
from typing import Any

import d3rlpy
import gymnasium
import numpy as np
import torch


def build(settings: dict[str, Any], rewards: np.ndarray) -> Any:
    network = settings["network"]
    encoder = d3rlpy.models.VectorEncoderFactory(network["mlp"], use_layer_norm=network["normalise"])
    return d3rlpy.algos.IQLConfig(
        actor_learning_rate=settings["lr"],
        critic_learning_rate=settings["lr"],
        actor_encoder_factory=encoder,
        critic_encoder_factory=encoder,
        value_encoder_factory=encoder,
        tau=settings["tau"],
        weight_temp=settings["beta"],
        observation_scaler=d3rlpy.preprocessing.StandardObservationScaler(),
        reward_scaler=d3rlpy.preprocessing.MultiplyRewardScaler(float(np.mean(rewards**2) ** -0.5)),
    ).create()


def score(iql: Any, env: gymnasium.Env, seed: int) -> float:
    observation, total, ended = env.reset(seed=seed)[0], 0.0, False
    while not ended:
        observation, reward, terminated, truncated, _ = env.step(iql.predict(observation[None])[0])
        total += float(reward)
        ended = terminated or truncated
    return total


def main() -> None:
    folder, settings = Path(sys.argv[1]), json.loads(sys.argv[2])
    torch.set_num_threads(1)
    d3rlpy.seed(settings["seed"])
    arrays, updates = dict(np.load(folder / "data.npz")), settings["updates"]
    iql = build(settings, arrays["rewards"])

    def lower_rates(algorithm: Any, epoch: int, step: int) -> None:
        modules = algorithm.impl.modules
        for optimiser in (modules.actor_optim, modules.critic_optim):
            for group in optimiser.optim.param_groups:
                group["lr"] = settings["lr"] + (settings["lr_end"] - settings["lr"]) * step / updates

    picker = d3rlpy.dataset.MultiStepTransitionPicker(settings["n_step"], iql.config.gamma)
    dataset = d3rlpy.dataset.MDPDataset(**arrays, transition_picker=picker)
    quiet = {"logger_adapter": d3rlpy.logging.NoopAdapterFactory(), "show_progress": False}
    iql.fit(dataset, n_steps=0, **quiet)  # It builds the networks and fits the scalers.
    began, began_cpu = time.monotonic(), time.process_time()
    iql.fit(dataset, n_steps=updates, n_steps_per_epoch=updates, callback=lower_rates, **quiet)
    times = {"seconds": time.monotonic() - began, "cpu_seconds": time.process_time() - began_cpu}
    env = gymnasium.make(settings["env"])
    mean = statistics.mean(score(iql, env, seed) for seed in range(settings["games"]))
    (folder / "result.json").write_text(json.dumps({"mean": mean, **times}))


if __name__ == "__main__":
    main()
