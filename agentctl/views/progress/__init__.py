"""Runs while they are running."""
