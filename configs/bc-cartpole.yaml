# Behaviour cloning for data of small tasks with discrete actions. It needs --data, whose environment it takes.
agent: bc
env:
  id: CartPole-v1
stop:
  updates: 3000

lr: 2e-3
lr_end: 1e-4
lr_updates: 3000
network:
  mlp: [64, 64]
  normalise: true

player:
  envs: 8
  shard_steps: 400
learner:
  threads: 1
  snapshot_updates: 500
  checkpoint_seconds: 30
  log_updates: 250
eval:
  episodes: 32
  every_seconds: 5
