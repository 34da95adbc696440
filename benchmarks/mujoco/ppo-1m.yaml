# ppo-mujoco for the steps at which PPO's scores are often given.
config: ppo-mujoco
stop: {minutes: null, env_steps: 1_000_000}
eval: {every_steps: 200_000, episodes: 10}
grid:
  seed: [1, 2, 3]
  env.id: [HalfCheetah-v5, Hopper-v5]
