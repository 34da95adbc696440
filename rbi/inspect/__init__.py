"""Reads a run, live or finished. Nothing here writes to it, or imports torch."""
