"""Recorded episodes, read and written as Minari datasets."""
