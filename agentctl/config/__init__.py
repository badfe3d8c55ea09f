"""Turns agentctl.toml, flags, environment variables and Zoo files into settings."""
