# Agent57 at the paper's sizes, for a GPU learner and 16 players. Choose the game with env.id.
agent: agent57
players: 16
env:
  id: ALE/MontezumaRevenge-v5
stop:
  updates: 3_125_000
learner:
  workers: 4
replay:
  samples_per_step: 1
slurm:
  learner: {gpus: 1, memory: 16G}
  player: {memory: 2G}
  evaluator: {memory: 2G}
