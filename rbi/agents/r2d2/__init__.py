"""R2D2: Kapturowski et al., "Recurrent Experience Replay in Distributed Reinforcement Learning"."""
