"""Runs an environment or a network again, beside what a run has stored."""
