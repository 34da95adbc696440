# Whether the conservative penalty matters, on a tenth of a run's games. docs/results.md has the commands.
config: pong
stop: {score: null, updates: 2000}
eval: {episodes: 16, from_steps: 0, every_seconds: 1e9} # Only the last weights: choosing among them would take play.
grid:
  seed: [1, 2, 3]
variants:
  best tenth:
    offline: &best {episodes: {best: 0.1}}
  best tenth with penalty: {offline: *best, conservative_penalty: 1}
  middle tenth:
    offline: &middle {episodes: {min_weights: 300, limit: 19}}
  middle tenth with penalty: {offline: *middle, conservative_penalty: 1}
