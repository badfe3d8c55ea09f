"""Builds, saves, loads and describes Stable-Baselines3's models."""
