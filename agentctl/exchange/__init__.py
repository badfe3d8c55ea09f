"""Moves runs in and out of a store. Each format is a module that follows `interface.py`."""
