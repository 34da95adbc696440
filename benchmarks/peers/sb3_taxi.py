"""sb3-contrib's MaskablePPO on Taxi, until it reaches ppo-taxi's stop.score. It runs in its own environment.

RL Baselines3 Zoo has no settings for it. So it takes its defaults, or those that come nearest to ppo-taxi.
It plays its evaluations greedily, and they are not counted in its time.
"""

import argparse
import json
import time
from typing import Any

import gymnasium
import numpy as np
from sb3_contrib import MaskablePPO
from sb3_contrib.common.maskable.evaluation import evaluate_policy
from sb3_contrib.common.wrappers import ActionMasker
from stable_baselines3.common.vec_env import DummyVecEnv, VecMonitor

STOP_SCORE = 7.6
GAMES_IN_TRAINING = 200
SECONDS_BETWEEN_EVALUATIONS = 0.5
LIKE_OURS: dict[str, Any] = {
    "n_steps": 32,
    "batch_size": 512,
    "n_epochs": 4,
    "gamma": 0.95,
    "gae_lambda": 0.9,
    "learning_rate": 0.05,
    "ent_coef": 0.05,
    "policy_kwargs": {"net_arch": [], "optimizer_kwargs": {"eps": 1e-3}},
}


def taxis(env_id: str, count: int, reward_scale: float = 1) -> VecMonitor:
    def make() -> gymnasium.Env:
        env = gymnasium.wrappers.TransformReward(gymnasium.make(env_id), lambda r: reward_scale * float(r))
        return ActionMasker(env, lambda env: env.unwrapped.action_mask(env.unwrapped.s))

    return VecMonitor(DummyVecEnv([make] * count))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("env")
    for name, kind in (("--minutes", float), ("--seed", int), ("--games", int)):
        parser.add_argument(name, type=kind, required=True)
    parser.add_argument("--like-ours", action="store_true")
    arguments = parser.parse_args()

    envs = taxis(arguments.env, 64, reward_scale=0.1) if arguments.like_ours else taxis(arguments.env, 1)
    settings = LIKE_OURS if arguments.like_ours else {}
    model = MaskablePPO("MlpPolicy", envs, seed=arguments.seed, device="cpu", **settings)
    judged = taxis(arguments.env, GAMES_IN_TRAINING)
    seconds, mean, curve = 0.0, -np.inf, []
    while mean < STOP_SCORE and seconds < 60 * arguments.minutes:
        began = time.monotonic()
        while time.monotonic() < began + SECONDS_BETWEEN_EVALUATIONS:
            model.learn(1, reset_num_timesteps=False)  # One rollout.
        seconds += time.monotonic() - began
        mean = float(evaluate_policy(model, judged, GAMES_IN_TRAINING)[0])
        curve.append((round(seconds / 60, 1), model.num_timesteps, round(mean, 2)))
    score = float(evaluate_policy(model, judged, arguments.games)[0])
    result = {"steps": model.num_timesteps, "minutes": round(seconds / 60, 2), "score": score}
    print(json.dumps({**result, "curve": curve[:: len(curve) // 20 + 1]}))


if __name__ == "__main__":
    main()
