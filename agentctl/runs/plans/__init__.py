"""Turns flags, environment variables, config, presets and a parent run into a spec."""
