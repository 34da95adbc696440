"""Plays episodes and publishes them: for training, and for evaluation."""
