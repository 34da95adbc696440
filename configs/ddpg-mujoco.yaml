# DDPG for MuJoCo's locomotion tasks, on two CPU cores. Needs the extra mujoco.
agent: ddpg
env:
  id: HalfCheetah-v5
stop:
  minutes: 30

dynamics_head: false
gamma: 0.99
n_step: 2
tau: 0.01
lr_end: 2e-4
lr_updates: 300_000
network:
  mlp: [128, 128]
noise:
  theta: 1
  dt: 1
  sigma: 0.3
  sigma_end: 0.2
  sigma_steps: 500_000
  epsilon_end: 0.4
  epsilon_episodes: 2000
  cycle: 40
  random_warmup: 1
replay:
  steps: 500_000
  samples_per_step: 64
  priority_exponent: 0

player:
  envs: 8
  shard_steps: 800
  reload_steps: 100
learner:
  threads: 1
  snapshot_updates: 200
  checkpoint_seconds: 120
  log_updates: 1000
eval:
  episodes: 5
  every_seconds: 60
store:
  poll_seconds: 0.2
