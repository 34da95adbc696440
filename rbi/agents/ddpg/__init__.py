"""DDPG: Lillicrap et al., "Continuous Control with Deep Reinforcement Learning", with a dynamics head."""
