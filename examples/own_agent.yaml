agent: own_agent:SoftQ
env:
  id: CartPole-v1
stop: {score: 100, minutes: 3}

temperature: 0.5
gamma: 0.97
target_updates: 20
n_step: 5
batch_size: 128
lr: 2e-3
adam_eps: 1e-5
network: {mlp: [64, 64], normalise: true}
replay: {steps: 100_000, min_steps: 1000, samples_per_step: 8, priority_exponent: 0.6}

player: {shard_steps: 320, reload_steps: 20}
learner: {snapshot_updates: 20}
eval: {every_seconds: 2}
store: {poll_seconds: 0.05}
