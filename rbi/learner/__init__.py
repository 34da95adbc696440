"""Trains on what players publish, and publishes weights."""
