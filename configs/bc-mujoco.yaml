# Behaviour cloning for data of MuJoCo's locomotion tasks. It needs --data, whose environment it takes.
agent: bc
env:
  id: HalfCheetah-v5
stop:
  updates: 50_000

lr: 1e-3
lr_end: 5e-5
lr_updates: 50_000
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
