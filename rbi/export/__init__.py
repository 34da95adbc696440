"""Turns what a run stores into what other tools take: video, tables, data sets and a policy."""
