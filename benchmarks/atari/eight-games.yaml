# atari-quick beside Dopamine's curves. Its settings were chosen with seed 0, on the first five games.
config: atari-quick
grid:
  seed: [1, 2]
  env.id:
    - ALE/Pong-v5
    - ALE/Breakout-v5
    - ALE/MsPacman-v5
    - ALE/SpaceInvaders-v5
    - ALE/Asterix-v5
    - ALE/Boxing-v5
    - ALE/Qbert-v5
    - ALE/Seaquest-v5
variants:
  atari-quick:
