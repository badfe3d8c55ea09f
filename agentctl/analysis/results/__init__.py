"""Scores side by side: comparisons, leaderboards and the results of experiments."""
