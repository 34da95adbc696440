"""Agent57: Badia et al., "Agent57: Outperforming the Atari Human Benchmark" and "Never Give Up"."""
