# Agent57 for hard exploration: Deep Sea, where chance wins one game in 65,536. Needs the extra bsuite.
agent: agent57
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
arms:
  count: 2
  beta: 0.3
bandit:
  window: 16
  evaluation_window: 2
  practice_games: 2
# No cell comes twice in a game, so the episodic part is made nearly flat, and lifelong novelty leads the way.
rnd:
  lr: 2e-4
novelty:
  embedding_size: 8
  classifier_size: 16
  rnd_size: 64
  neighbours: 1
  lifelong_steps: 3000
  kernel_epsilon: 10
  trained_steps: null
exploration:
  ladder_base: 0.3
  ladder_spread: 2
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
