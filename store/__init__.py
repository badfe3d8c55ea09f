"""Runs in SQLite, and their files in folders. Knows no RL library."""
