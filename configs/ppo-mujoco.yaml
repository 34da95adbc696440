# PPO for MuJoCo's locomotion tasks, on two CPU cores. Needs the extra mujoco.
agent: ppo
env:
  id: HalfCheetah-v5
stop:
  minutes: 15

reward_clip: null
reward_scale: 0.02
length: 32
batch_size: 64
minibatch_steps: 512
epochs: 6
ratio_clip: 0.2
entropy_bonus: 0
lr: 5e-4
network:
  mlp: [128, 128]
  head: 0
  normalise: true
replay:
  samples_per_step: 1

player:
  envs: 32
  shard_steps: 1024
learner:
  threads: 1
  checkpoint_seconds: 120
  log_updates: 20
eval:
  episodes: 5
  every_seconds: 30
store:
  poll_seconds: 0.02
