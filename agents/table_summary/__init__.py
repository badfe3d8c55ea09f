"""Summarising a table as an RL problem, after "Guided Exploration of Data Summaries" (EDA4Sum).

Importing this registers the env.
"""

from agentctl.agents.envs import registry  # noqa: F401
