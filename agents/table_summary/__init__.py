"""Summarising a table as an RL problem, after Youngmann et al., "Guided Exploration of Data
Summaries" (EDA4Sum, 2022). Importing this registers the env."""

import gymnasium

from agentctl.agents.spec import TABLE_SUMMARY

gymnasium.register(TABLE_SUMMARY, f"{__name__}.env:TableSummary")
