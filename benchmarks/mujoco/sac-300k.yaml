# sac-mujoco for the steps at which SAC's scores are often given.
config: sac-mujoco
stop: {minutes: null, env_steps: 300_000}
eval: {every_steps: 50_000, episodes: 10}
grid:
  seed: [1, 2, 3]
  env.id: [HalfCheetah-v5, Hopper-v5]
