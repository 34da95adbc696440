# PPO for small tasks with vector observations. For another task, change env.id and stop.score.
agent: ppo
env:
  id: CartPole-v1
stop:
  score: 495

reward_clip: null
length: 32
batch_size: 32
epochs: 6
ratio_clip: 0.2
lr: 1e-3
network:
  mlp: [64, 64]
  head: 0
  normalise: true
replay:
  samples_per_step: 1

player:
  envs: 16
  shard_steps: 256
learner:
  threads: 1
  checkpoint_seconds: 30
eval:
  episodes: 32
  every_seconds: 3
store:
  poll_seconds: 0.02
