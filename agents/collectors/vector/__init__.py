"""Collectors for one agent, whose envs step together."""
