# The fastest way that we know to win at Pong on two CPU cores.
agent: apex
env:
  id: ALE/Pong-v5
  frame_size: [52, 52]
  frame_stack: 2
stop:
  score: 18

gamma: 0.98
n_step: 6
double: false
batch_size: 96
lr: 5e-4
adam_eps: 1e-5
gradient_clip: null
target_updates: 50
network:
  channels: [16, 32]
  features: 256
  head: 0
  normalise: true
exploration:
  kind: schedule
  duration: 30_000
  unit: steps
  random_warmup: 0
replay:
  steps: 100_000
  min_steps: 4000
  samples_per_step: 4

# In a run this short, shards and weights that arrive seconds late slow learning down.
player:
  envs: 24
  shard_steps: 480
  reload_steps: 20
learner:
  snapshot_updates: 20
  checkpoint_seconds: 120
eval:
  episodes: 8
  every_seconds: 90
  cpu_share: 0.2
store:
  poll_seconds: 0.1
