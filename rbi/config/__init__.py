"""Typed settings, presets, overrides and their error messages."""
