"""Distributed reinforcement learning in which the run is a folder."""

__version__ = "0.1.0"

__all__ = ["__version__"]
