# SAC for MuJoCo's locomotion tasks, on two CPU cores. Needs the extra mujoco.
agent: sac
env:
  id: HalfCheetah-v5
stop:
  minutes: 30

n_step: 2
tau: 0.01
reward_scale: 0.1
temperature: 0.02
target_entropy: -0.5
actor_period: 2
lr: 1e-3
network:
  mlp: [128, 128]
replay:
  samples_per_step: 64
  min_steps: 5000

player:
  envs: 8
  shard_steps: 400
  reload_steps: 50
learner:
  threads: 1
  snapshot_updates: 100
  checkpoint_seconds: 120
  log_updates: 1000
eval:
  episodes: 5
  every_seconds: 30
store:
  poll_seconds: 0.2
