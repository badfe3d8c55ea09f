"""Baselines of the user's own: calling them, seating them, and checking their scores."""
