# A small Agent57 on Montezuma's Revenge, for two CPU cores. It explores, but a good score needs agent57-atari.
agent: agent57
env:
  id: ALE/MontezumaRevenge-v5
  frame_stack: 2
stop:
  minutes: 30

gamma: 0.99
burn_in: 2
length: 10
period: 5
batch_size: 16
lr: 4e-4
adam_eps: 1e-5
target_updates: 100
network:
  channels: [16, 32, 32]
  features: 256
  lstm: 128
  skip: true
  head: 0
  normalise: true
arms:
  count: 8
  lowest_gamma: 0.95
bandit:
  window: 32
  evaluation_window: 32
  practice_games: 4
exploration:
  ladder_spread: 4
  random_warmup: 100
replay:
  steps: 50_000
  min_steps: 5000
  samples_per_step: 3
  priority_exponent: 0.6
  importance_exponent: 0.4

player:
  shard_steps: 320
  reload_steps: 20
learner:
  snapshot_updates: 10
  checkpoint_seconds: 120
eval:
  episodes: 4
  every_seconds: 300
  cpu_share: 0.2
store:
  strip_frames: 20
  poll_seconds: 0.1
