# PPO on Gymnasium's Taxi, with its mask of the actions that do something.
agent: ppo
env:
  id: Taxi-v4
  action_mask: action_mask
stop:
  score: 7.3

reward_clip: null
reward_scale: 0.1
length: 32
batch_size: 64
minibatch_steps: 512
epochs: 4
ratio_clip: 0.2
entropy_bonus: 0.003
lr: 6e-3
network:
  mlp: [64]
  head: 0
  normalise: true
replay:
  samples_per_step: 1

player:
  envs: 32
  shard_steps: 1024
learner:
  threads: 1
  checkpoint_seconds: 30
eval:
  episodes: 200
  from_steps: 30_000 # Until then its games last 200 steps.
  every_seconds: 1
store:
  poll_seconds: 0.02
