# Whether each paper-size preset runs, at its own network, batch and window. It is far too short to learn.
players: 1
stop: {updates: 200}
eval: {cpu_share: 0}
grid:
  seed: [1]
  env.id: [ALE/MsPacman-v5]
variants:
  apex-atari:
    <<: &little_play # So that the learner has both cores for most of the time.
      replay: {steps: 100_000, min_steps: 10_000, samples_per_step: 64}
      learner: {workers: 0}
    config: apex-atari
  rainbow-atari: {<<: *little_play, config: rainbow-atari}
  rbi-atari: {<<: *little_play, config: rbi-atari}
  ppo-atari: {config: ppo-atari}
  rbi_rnn-atari: {<<: *little_play, config: rbi_rnn-atari}
  r2d2-atari: {<<: *little_play, config: r2d2-atari}
  agent57-atari: {<<: *little_play, config: agent57-atari}
