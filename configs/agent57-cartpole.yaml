# Agent57 for small tasks with vector observations. For another task, change env.id and stop.score.
agent: agent57
env:
  id: CartPole-v1
stop:
  score: 495

gamma: 0.99
burn_in: 0
length: 16
period: 8
batch_size: 24
lr: 1e-3
adam_eps: 1e-5
target_updates: 20
network:
  mlp: [64]
  features: 64
  lstm: 32
  skip: true
  head: 64
  normalise: true
# Novelty is often in the tens, so a larger beta would outweigh the reward.
arms:
  count: 4
  beta: 0.003
  lowest_gamma: 0.985
bandit:
  window: 32
  evaluation_window: 8
  practice_games: 8
novelty:
  embedding_size: 8
  classifier_size: 32
  rnd_size: 16
exploration:
  random_warmup: 0
replay:
  steps: 100_000
  min_steps: 2000
  samples_per_step: 8
  priority_exponent: 0.6
  importance_exponent: 0.4

player:
  shard_steps: 320
  reload_steps: 20
learner:
  threads: 1
  snapshot_updates: 20
  checkpoint_seconds: 30
  log_updates: 250
eval:
  episodes: 32
  every_seconds: 8
store:
  poll_seconds: 0.05
