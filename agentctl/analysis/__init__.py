"""Comparisons, curves and estimates: what the commands, the API and the pages all show."""
