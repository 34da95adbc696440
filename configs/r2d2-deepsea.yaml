# R2D2 with the settings of agent57-deepsea, to compare with. It is not expected to find the reward.
agent: r2d2
env:
  id: rbi/DeepSea-v0
  kwargs: {size: 16}
stop:
  env_steps: 80_000

gamma: 0.99
burn_in: 0
length: 8
period: 8
batch_size: 32
lr: 2e-3
adam_eps: 1e-5
target_updates: 10
network:
  mlp: [64]
  features: 0
  lstm: 8
  skip: true
  previous_step: false
  head: 64
  normalise: true
exploration:
  ladder_base: 0.3
  ladder_spread: 2
  gate: null
  random_warmup: 0
replay:
  steps: 100_000
  min_steps: 1000
  samples_per_step: 12
  priority_exponent: 0.9
  importance_exponent: 0

player:
  shard_steps: 256
  reload_steps: 16
learner:
  threads: 1
  snapshot_updates: 8
  checkpoint_seconds: 30
  log_updates: 100
eval:
  episodes: 4
  every_seconds: 10
store:
  poll_seconds: 0.05
