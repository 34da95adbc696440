"""Rainbow: Hessel et al., "Rainbow: Combining Improvements in Deep Reinforcement Learning"."""
