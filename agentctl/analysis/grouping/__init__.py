"""Tells which runs belong together, and what sets their groups apart."""
