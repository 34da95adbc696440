# RBI for small tasks with vector observations. For another task, change env.id and stop.score.
agent: rbi
env:
  id: CartPole-v1
stop:
  score: 495

reward_clip: null
n_step: 5
batch_size: 128
lr: 1e-3
adam_eps: 1e-5
target_updates: 50
rescale: true
network:
  mlp: [64, 64]
  head: 64
  normalise: true
exploration:
  ladder_base: 0.7
  ladder_spread: 15
  hold: 30
  gate: null
  random_warmup: 0
replay:
  steps: 20_000
  min_steps: 2000
  samples_per_step: 8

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
  every_seconds: 3
store:
  poll_seconds: 0.05
