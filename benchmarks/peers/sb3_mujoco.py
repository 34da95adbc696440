"""Stable-Baselines3 on a MuJoCo task for a fixed time, scored as rbi is. It has its own Python environment.

The settings are those of RL Baselines3 Zoo. Its start and its evaluations are not counted in its time.
"""

import argparse
import copy
import json
import time
from typing import Any

import gymnasium
import numpy as np
import torch
from stable_baselines3 import DDPG, PPO, SAC
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.noise import NormalActionNoise
from stable_baselines3.common.vec_env import VecNormalize

STEPS_BETWEEN_LOOKS = 500
EVALUATIONS = 15
GAMES_IN_TRAINING = 5

PPO_KEYS = "batch_size gamma learning_rate ent_coef clip_range n_epochs gae_lambda max_grad_norm vf_coef"
PPO_VALUES = {
    "HalfCheetah-v5": (64, 0.98, 2.0633e-05, 0.000401762, 0.1, 20, 0.92, 0.8, 0.58096),
    "Hopper-v5": (32, 0.999, 9.80828e-05, 0.00229519, 0.2, 5, 0.99, 0.7, 0.835671),
}


def make_model(algorithm: str, env_id: str, seed: int) -> BaseAlgorithm:
    env = make_vec_env(env_id, seed=seed)
    shared: dict[str, Any] = {"policy": "MlpPolicy", "seed": seed, "device": "cpu"}
    if algorithm == "sac":
        return SAC(env=env, learning_starts=10_000, **shared)
    if algorithm == "ppo":
        tuned = dict(zip(PPO_KEYS.split(), PPO_VALUES[env_id], strict=True))
        network = {"net_arch": [256, 256], "activation_fn": torch.nn.ReLU, "ortho_init": False}
        return PPO(
            env=VecNormalize(env, gamma=tuned["gamma"]),
            n_steps=512,
            policy_kwargs=network | {"log_std_init": -2},
            **tuned,
            **shared,
        )
    zeros = np.zeros(env.action_space.shape or ())
    return DDPG(
        env=env,
        learning_rate=1e-3,
        learning_starts=10_000,
        batch_size=256,
        train_freq=1,
        gradient_steps=1,
        action_noise=NormalActionNoise(zeros, zeros + 0.1),
        policy_kwargs={"net_arch": [400, 300]},
        **shared,
    )


def mean_score(model: BaseAlgorithm, env_id: str, games: int) -> float:
    env, normaliser, total = gymnasium.make(env_id), model.get_vec_normalize_env(), 0.0
    for _ in range(games):
        observation, ended = env.reset()[0], False
        while not ended:
            seen = normaliser.normalize_obs(observation) if normaliser else observation
            action = model.predict(seen, deterministic=True)[0]
            observation, reward, terminated, truncated, _ = env.step(action)
            total, ended = total + float(reward), terminated or truncated
    return total / games


def train(model: BaseAlgorithm, env_id: str, limit: float, games: int) -> dict[str, Any]:
    """The score is that of fresh games with the best weights, and the scaling of inputs that they had."""
    normaliser = model.get_vec_normalize_env()
    minutes, curve, best = 0.0, [], None
    for evaluation in range(1, EVALUATIONS + 1):
        while minutes < limit * evaluation / EVALUATIONS:
            began = time.monotonic()
            model.learn(STEPS_BETWEEN_LOOKS, reset_num_timesteps=False)
            minutes += (time.monotonic() - began) / 60
        mean = mean_score(model, env_id, GAMES_IN_TRAINING)
        curve.append((round(minutes, 1), model.num_timesteps, round(mean, 2)))
        if best is None or mean >= best[0]:
            best = copy.deepcopy((mean, model.policy.state_dict(), normaliser and normaliser.obs_rms))
    assert best is not None
    model.policy.load_state_dict(best[1])
    if normaliser:
        normaliser.obs_rms = best[2]
    score = mean_score(model, env_id, games)
    return {"steps": model.num_timesteps, "minutes": round(minutes, 1), "score": score, "curve": curve}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("env")
    parser.add_argument("--algorithm", choices=["ddpg", "sac", "ppo"], default="ddpg")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--games", type=int, default=20)
    parser.add_argument("--minutes", type=float, required=True)
    given = parser.parse_args()

    model = make_model(given.algorithm, given.env, given.seed)
    model.set_logger(Logger(None, []))  # Or each call of learn would make a folder.
    print(json.dumps(train(model, given.env, given.minutes, given.games)))


if __name__ == "__main__":
    main()
