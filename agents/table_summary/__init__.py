"""Summarising a table as an RL problem, after "Guided Exploration of Data Summaries" (EDA4Sum).

Importing this registers the env.
"""

from agentctl.agents.envs import factory  # noqa: F401
