"""Summarising a table as an RL problem, after "Guided Exploration of Data Summaries" (EDA4Sum).

Importing this registers the env.
"""

import gymnasium

from agentctl.agents.spec import TABLE_SUMMARY

gymnasium.register(TABLE_SUMMARY, f"{__name__}.env:TableSummary")
