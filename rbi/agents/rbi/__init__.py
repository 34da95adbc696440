"""Rerouted Behavior Improvement: Sarafian, Tamar and Kraus, "Constrained Policy Improvement for Efficient
Reinforcement Learning". `rbi` trains on transitions, and `rbi_rnn` on sequences.
"""
