"""Envs whose copies one object steps together, as arrays."""
