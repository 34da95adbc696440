# PPO on Gymnasium's Taxi, with its mask of the actions that do something.
agent: ppo
env:
  id: Taxi-v4
  action_mask: action_mask
stop:
  score: 7.6 # The best is 7.9. A lucky evaluation must still leave a policy above 7.

reward_clip: null
reward_scale: 0.1
gamma: 0.95
gae_lambda: 0.9
length: 32
batch_size: 64
minibatch_steps: 512
epochs: 4
ratio_clip: 0.2
entropy_bonus: 0.05
lr: 0.05
adam_eps: 1e-3
network:
  mlp: [] # A table of the 500 states.
  head: 0
  normalise: true
replay:
  samples_per_step: 1

player:
  envs: 64
  shard_steps: 2048
  reload_steps: 8
learner:
  threads: 1
  checkpoint_seconds: 30
eval:
  episodes: 200
  from_steps: 40_000 # Until then many games last 200 steps.
  every_seconds: 0.5
  cpu_share: 1
store:
  poll_seconds: 0.02
