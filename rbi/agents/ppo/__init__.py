"""PPO: Schulman et al., "Proximal Policy Optimization Algorithms", for players whose weights lag."""
