# SAC for small tasks with continuous actions. For another task, change env.id and stop.score.
agent: sac
env:
  id: Pendulum-v1
stop:
  score: -160

gamma: 0.98
n_step: 2
tau: 0.02
temperature: 0.2
batch_size: 128
lr: 2e-3
network:
  mlp: [64, 64]
  normalise: true
replay:
  steps: 100_000
  min_steps: 2000
  samples_per_step: 32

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
