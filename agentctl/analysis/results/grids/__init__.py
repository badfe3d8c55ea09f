"""Scores over a grid of evaluations: which grids count, their tables, and their figures."""
