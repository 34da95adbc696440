"""Gymnasium and ALE environments behind one small interface."""
