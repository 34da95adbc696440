"""Stable-Baselines3's DQN on Pong, as RL Baselines3 Zoo sets it up, but learning from step 1,000."""

import ale_py
import gymnasium
from serving import serve
from stable_baselines3 import DQN
from stable_baselines3.common.env_util import make_atari_env
from stable_baselines3.common.vec_env import VecFrameStack

WARM_UP, STEPS_PER_ROUND = 1000, 400


def main() -> None:
    gymnasium.register_envs(ale_py)
    model = DQN(
        "CnnPolicy",
        VecFrameStack(make_atari_env("PongNoFrameskip-v4", seed=1), 4),
        buffer_size=100_000,
        learning_rate=1e-4,
        batch_size=32,
        learning_starts=WARM_UP,
        train_freq=4,
        exploration_initial_eps=0.01,  # As in most of a run: a random action skips the network.
        exploration_final_eps=0.01,
        optimize_memory_usage=True,  # Which halves its memory.
        replay_buffer_kwargs={"handle_timeout_termination": False},
        seed=1,
        device="cpu",
    )
    model.learn(WARM_UP)

    def one_round() -> int:
        before = model.num_timesteps
        model.learn(STEPS_PER_ROUND, reset_num_timesteps=False)
        return model.num_timesteps - before

    buffer = model.replay_buffer
    arrays = (buffer.observations, buffer.actions, buffer.rewards, buffer.dones)
    serve({"bytes_per_step": sum(array.nbytes for array in arrays) / buffer.buffer_size}, one_round)


if __name__ == "__main__":
    main()
