"""Sample Factory on an Atari game, with the settings of its example. Its weights play afterwards."""

import argparse
import os
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import racing
import torch
from sample_factory.algo.runners.runner import AlgoObserver, Runner
from sample_factory.algo.utils.make_env import make_env_func_batched
from sample_factory.algo.utils.rl_utils import prepare_and_normalize_obs
from sample_factory.model.actor_critic import create_actor_critic
from sample_factory.train import make_runner
from sample_factory.utils.attr_dict import AttrDict
from sf_examples.atari.atari_utils import ATARI_ENVS, AtariSpec, make_atari_env
from sf_examples.atari.train_atari import parse_atari_args, register_atari_components

ENVS = 8  # As in the example, which has a worker for each. Its guide asks for one worker a core.


class Clock(AlgoObserver):
    """Version 2.1.1 never advances the time that `train_for_seconds` limits."""

    def on_training_step(self, runner: Runner, training_iteration_since_resume: int) -> None:
        runner.total_train_seconds = time.time() - runner.start_time


def train(arguments: argparse.Namespace, folder: str) -> Any:
    workers, seconds = min(ENVS, len(os.sched_getaffinity(0))), round(60 * arguments.minutes)
    options = {
        "env": "atari_raced",
        "device": "cpu",
        "seed": arguments.seed,
        "train_dir": folder,
        "num_workers": workers,
        "num_envs_per_worker": ENVS // workers,
        "serial_mode": True,  # Otherwise its learner has one thread, which is slower on two cores.
        "train_for_seconds": seconds,
        "save_milestones_sec": seconds // arguments.evaluations if arguments.evaluations > 1 else -1,
    }
    register_atari_components()
    config, runner = make_runner(parse_atari_args([f"--{name}={value}" for name, value in options.items()]))
    runner.register_observer(Clock())
    if runner.init() or runner.run():
        raise SystemExit("Sample Factory has failed.")
    return config


def evaluate(arguments: argparse.Namespace, config: Any, began: float) -> None:
    spaces = make_env_func_batched(config, AttrDict(worker_index=0, vector_index=0, env_id=0))
    network = create_actor_critic(config, spaces.observation_space, spaces.action_space).eval()
    envs = [make_atari_env(config.env, config, None) for _ in range(arguments.games)]

    @torch.no_grad()
    def act(frames: np.ndarray) -> np.ndarray:
        inputs = prepare_and_normalize_obs(network, {"obs": torch.from_numpy(frames)})
        outputs = network(inputs, torch.zeros(len(frames), 1))
        return (outputs["action_logits"].argmax(1) if arguments.greedy else outputs["actions"]).numpy()

    folder = Path(config.train_dir)
    # By name, since the last checkpoint may also be a milestone.
    saved = {
        p.name: p for p in [*folder.rglob("milestones/*.pth"), max(folder.rglob("checkpoint_p0/c*.pth"))]
    }
    for _, path in sorted(saved.items()):
        checkpoint = torch.load(path, weights_only=False)  # Written a moment ago, by the code above.
        network.load_state_dict(checkpoint["model"])
        mean, steps = racing.mean_score(envs, act), checkpoint["env_steps"] // config.env_frameskip
        racing.report(arguments.out, (path.stat().st_mtime - began) / 60, steps, mean)
        if mean >= arguments.score:
            return


# Also in the process that it spawns to look at the environment.
given = racing.read_arguments(__doc__)
ATARI_ENVS.append(AtariSpec("atari_raced", racing.GAME))

if __name__ == "__main__":
    start = time.time()
    with tempfile.TemporaryDirectory() as temporary:
        evaluate(given, train(given, temporary), start)
