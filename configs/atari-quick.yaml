# One recipe for any Atari game on two CPU cores: a million steps, with sticky actions.
agent: apex
env:
  id: ALE/Breakout-v5
  frame_size: [60, 60] # The convolutions give as many features as from 64 x 64.
  frame_stack: 3
  # Dopamine's rules, so that scores can stand beside its curves.
  sticky_actions: 0.25
  noop_max: 0
  score_cap: null
  training_max_frames: null
stop:
  env_steps: 1_000_000

n_step: 5
double: false
rescale: true
histogram:
  bins: 65
  # Rescaled, so values of up to 62. With clipped rewards, Ms. Pac-Man's often pass 10.
  v_min: -7
  v_max: 7
munchausen:
  alpha: 0.9
batch_size: 256
lr: 1e-3
lr_end: 1e-4
lr_updates: 11_600 # Those of a million steps.
adam_eps: 1e-5
gradient_clip: null
weight_decay: 0.1
target_updates: 40
network:
  channels: [16, 32, 32]
  features: 256
  head: 0
  normalise: true
exploration:
  kind: schedule
  duration: 40_000
  unit: steps
  end: 0.005
  random_warmup: 0
replay:
  steps: 250_000
  min_steps: 8000
  samples_per_step: 3
  compressed: null # 900 MB of raw frames, if that fits easily.

# In a run this short, shards and weights that arrive seconds late slow learning down.
player:
  envs: 64
  shard_steps: 2048
  reload_steps: 16
learner:
  snapshot_updates: 10
  checkpoint_seconds: 120
eval:
  episodes: 16
  every_steps: 1_000_000
  cpu_share: 1
store:
  poll_seconds: 0.1
