"""Stable-Baselines3's DDPG for a fixed time, scored as rbi is. It runs in an environment of its own.

The settings are those of RL Baselines3 Zoo for MuJoCo. Its evaluations are not counted in its time.
"""

import argparse
import copy
import json
import time

import gymnasium
import numpy as np
from stable_baselines3 import DDPG
from stable_baselines3.common.noise import NormalActionNoise

STEPS_BETWEEN_LOOKS = 500
EVALUATIONS = 15
GAMES_IN_TRAINING = 5


def mean_score(model: DDPG, env_id: str, games: int) -> float:
    env, total = gymnasium.make(env_id), 0.0
    for _ in range(games):
        observation, ended = env.reset()[0], False
        while not ended:
            action = model.predict(observation, deterministic=True)[0]
            observation, reward, terminated, truncated, _ = env.step(action)
            total, ended = total + float(reward), terminated or truncated
    return total / games


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("env")
    for name, kind in (("--minutes", float), ("--seed", int), ("--games", int)):
        parser.add_argument(name, type=kind, required=True)
    arguments = parser.parse_args()

    env = gymnasium.make(arguments.env)
    zeros = np.zeros(env.action_space.shape or ())
    model = DDPG(
        "MlpPolicy",
        env,
        learning_rate=1e-3,
        learning_starts=10_000,
        batch_size=256,
        train_freq=1,
        gradient_steps=1,
        action_noise=NormalActionNoise(zeros, zeros + 0.1),
        policy_kwargs={"net_arch": [400, 300]},
        seed=arguments.seed,
        device="cpu",
    )
    minutes, curve, best = 0.0, [], (-np.inf, model.policy.state_dict())
    for evaluation in range(1, EVALUATIONS + 1):
        while minutes < arguments.minutes * evaluation / EVALUATIONS:
            began = time.monotonic()
            model.learn(STEPS_BETWEEN_LOOKS, reset_num_timesteps=False)
            minutes += (time.monotonic() - began) / 60
        mean = mean_score(model, arguments.env, GAMES_IN_TRAINING)
        curve.append((round(minutes, 1), model.num_timesteps, round(mean, 2)))
        if mean >= best[0]:
            best = (mean, copy.deepcopy(model.policy.state_dict()))
    model.policy.load_state_dict(best[1])
    score = mean_score(model, arguments.env, arguments.games)
    result = {"steps": model.num_timesteps, "minutes": round(minutes, 1), "score": score, "curve": curve}
    print(json.dumps(result))


if __name__ == "__main__":
    main()
