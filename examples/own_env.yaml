# A module beside this file, or in the current folder, is found without being installed.
agent: apex
env:
  id: own_env:Treasure
  kwargs: {size: 5}
  wrappers:
    - {id: "gymnasium.wrappers:TimeLimit", kwargs: {max_episode_steps: 10}}
  frame_stack: 1
stop: {score: 0.95, minutes: 3}

gamma: 0.8
n_step: 1
batch_size: 64
lr: 2e-3
target_updates: 25
network: {channels: [8, 8, 8], mlp: [32], features: 64, head: 0, normalise: true}
exploration: {kind: schedule, end: 0.3, duration: 5000, random_warmup: 0}
replay: {steps: 50_000, min_steps: 1000, samples_per_step: 8}

player: {shard_steps: 320, reload_steps: 20}
learner: {snapshot_updates: 20}
eval: {episodes: 64, every_seconds: 2}
store: {poll_seconds: 0.05}
