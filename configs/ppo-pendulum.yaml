# PPO for small tasks with continuous actions. For another task, change env.id, stop.score and reward_scale.
agent: ppo
env:
  id: Pendulum-v1
stop:
  score: -175

gamma: 0.95
gae_lambda: 0.9
reward_clip: null
reward_scale: 0.02
length: 50
batch_size: 32
epochs: 8
ratio_clip: 0.2
entropy_bonus: 0.03 # Without it the deviation collapses, and the score falls again.
lr: 1e-3
network:
  mlp: [64, 64]
  head: 0
  normalise: true
replay:
  samples_per_step: 1

player:
  envs: 16
  shard_steps: 800
learner:
  threads: 1
  checkpoint_seconds: 30
eval:
  episodes: 256 # Scores vary by about 100 with the start, so a few lucky games would end the run early.
  every_seconds: 5
store:
  poll_seconds: 0.02
