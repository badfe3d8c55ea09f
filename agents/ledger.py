"""Keeps a path importable that the specs of released versions name among an env's wrappers."""

from agentctl.agents.envs.monitors import RawRewardMonitor as PayMeter

__all__ = ["PayMeter"]
