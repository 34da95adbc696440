# atari-quick less one part at a time, with half of its steps.
config: atari-quick
stop: {env_steps: 500_000}
lr_updates: 5800
eval: {every_steps: 500_000}
grid:
  seed: [1]
  env.id: [ALE/Breakout-v5, ALE/MsPacman-v5]
variants:
  atari-quick:
  no histogram: {histogram: {bins: null}}
  no rescale: {rescale: false, histogram: {v_min: -10, v_max: 10}}
  no Munchausen: {munchausen: {alpha: 0}}
  no weight decay: {weight_decay: 0}
  constant lr: {lr_end: null}
  no life cut: {life_cut: false}
