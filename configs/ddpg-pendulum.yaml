# DDPG with its dynamics head, for small tasks with continuous actions.
agent: ddpg
env:
  id: Pendulum-v1
stop:
  score: -160

gamma: 0.98
batch_size: 128
lr_updates: 50_000
noise:
  dt: 1
  sigma: 0.3
  sigma_end: 0.2
  epsilon_end: 0.2
  epsilon_episodes: 500
  cycle: 40
replay:
  steps: 100_000
  min_steps: 2000
  samples_per_step: 32
  importance_updates: 50_000

player:
  envs: 8
  shard_steps: 320
  reload_steps: 20
learner:
  threads: 1
  snapshot_updates: 20
  checkpoint_seconds: 30
  log_updates: 250
eval:
  episodes: 64
  every_seconds: 5
store:
  poll_seconds: 0.05
