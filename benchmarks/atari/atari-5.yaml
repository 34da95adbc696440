# The five games that best predict the median of all 57 (Aitchison et al., "Atari-5"). Of them, only Qbert had a part in the recipe.
config: atari-quick
grid:
  seed: [1]
  env.id: [ALE/BattleZone-v5, ALE/DoubleDunk-v5, ALE/NameThisGame-v5, ALE/Phoenix-v5, ALE/Qbert-v5]
variants:
  atari-quick:
