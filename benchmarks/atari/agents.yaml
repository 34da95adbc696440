# The papers' agents, on atari-quick's network and steps.
grid:
  seed: [1]
  env.id: [ALE/Breakout-v5, ALE/MsPacman-v5, ALE/Qbert-v5]
variants:
  r2d2-quick: {config: r2d2-quick}
  rbi-quick: {config: rbi-quick}
  rainbow-quick: {config: rainbow-quick}
