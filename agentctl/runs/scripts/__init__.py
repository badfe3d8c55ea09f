"""Runs, records and repeats plain SB3 scripts."""
