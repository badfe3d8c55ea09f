"""Curves, and the figures and data frames that are made of them."""
