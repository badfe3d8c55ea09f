"""Collectors, which act in envs or read datasets, and fill the buffers of learners."""
