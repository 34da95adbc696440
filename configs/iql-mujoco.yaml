# IQL for data of MuJoCo's locomotion tasks. It needs --data, whose environment it takes.
agent: iql
env:
  id: HalfCheetah-v5
stop:
  updates: 100_000

n_step: 10
beta: 1
tau: 0.01
lr: 1e-3
lr_end: 5e-5
lr_updates: 100_000
network:
  mlp: [128, 128]
  normalise: true

player:
  envs: 8
  shard_steps: 400
learner:
  threads: 1
  snapshot_updates: 500
  checkpoint_seconds: 120
  log_updates: 1000
eval:
  episodes: 10
  every_seconds: 30
