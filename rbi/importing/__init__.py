"""Makes a run of episodes that were played elsewhere."""
