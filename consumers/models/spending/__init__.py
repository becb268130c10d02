"""Predicts whether each player will pay in the next 30 days, and how much."""
