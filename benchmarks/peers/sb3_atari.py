"""Stable-Baselines3's DQN or PPO on an Atari game, with the Atari settings of RL Baselines3 Zoo."""

import argparse
import time

import ale_py
import gymnasium
import racing
from stable_baselines3 import DQN, PPO
from stable_baselines3.common.atari_wrappers import AtariWrapper
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_atari_env
from stable_baselines3.common.vec_env import VecFrameStack

PLANNED_STEPS = 10_000_000  # The Zoo's schedules are shares of this.


def build(algorithm: str, seed: int) -> DQN | PPO:
    envs = VecFrameStack(make_atari_env(racing.GAME, n_envs=1 if algorithm == "dqn" else 8, seed=seed), 4)
    if algorithm == "dqn":
        return DQN(
            "CnnPolicy",
            envs,
            buffer_size=100_000,
            learning_rate=1e-4,
            batch_size=32,
            learning_starts=100_000,
            target_update_interval=1000,
            train_freq=4,
            exploration_fraction=0.1,
            exploration_final_eps=0.01,
            seed=seed,
            device="cpu",
        )
    return PPO(
        "CnnPolicy",
        envs,
        n_steps=128,
        n_epochs=4,
        batch_size=256,
        learning_rate=lambda left: 2.5e-4 * left,
        clip_range=lambda left: 0.1 * left,
        vf_coef=0.5,
        ent_coef=0.01,
        seed=seed,
        device="cpu",
    )


class Race(BaseCallback):
    """Evaluates with the clock stopped, and ends the training at the score or the time limit."""

    def __init__(self, arguments: argparse.Namespace) -> None:
        super().__init__()
        self._arguments, self._evaluations, self._began = arguments, 0, time.monotonic()
        self._envs: list[gymnasium.Env] = [
            gymnasium.wrappers.FrameStackObservation(AtariWrapper(gymnasium.make(racing.GAME)), 4)
            for _ in range(arguments.games)
        ]

    def _on_step(self) -> bool:
        arguments, seconds = self._arguments, time.monotonic() - self._began
        if seconds < 60 * arguments.minutes * (self._evaluations + 1) / arguments.evaluations:
            return True
        greedy = bool(arguments.greedy)
        mean = racing.mean_score(self._envs, lambda x: self.model.predict(x[..., 0], deterministic=greedy)[0])
        racing.report(arguments.out, seconds / 60, self.num_timesteps, mean)
        self._evaluations, self._began = self._evaluations + 1, time.monotonic() - seconds
        return mean < arguments.score and self._evaluations < arguments.evaluations


if __name__ == "__main__":
    gymnasium.register_envs(ale_py)
    given = racing.read_arguments(__doc__)
    build(given.algorithm, given.seed).learn(PLANNED_STEPS, Race(given))
