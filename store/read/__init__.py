"""Queries, which give snapshots of runs and of their data."""
