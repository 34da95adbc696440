# A small PPO for Pong on two CPU cores.
agent: ppo
env:
  id: ALE/Pong-v5
  frame_stack: 2
stop:
  score: 18

length: 32
batch_size: 32
minibatch_steps: 128
ratio_clip: 0.2
lr: 5e-4
network:
  channels: [16, 32, 32]
  features: 256
  head: 0
  normalise: true
replay:
  samples_per_step: 1

player:
  envs: 16
  shard_steps: 512
learner:
  checkpoint_seconds: 120
eval:
  episodes: 8
  every_seconds: 120
  cpu_share: 0.15
