"""Train and evaluate Stable-Baselines3 agents, and trace every reward to the run behind it."""

__version__ = "0.3.0"
