"""Counts real episodes and raw rewards, whatever the wrappers in between make of them.

A wrapper may clip rewards, skip frames, or end an "episode" at each lost life. So
`RawRewardMonitor` sits beneath all wrappers, where rewards and resets are real, and
`EpisodeMonitor` above them, where each step is one decision of the agent.
"""

from time import perf_counter
from typing import Any, NamedTuple

import gymnasium as gym

from agentctl.agents.envs.shutdown import close_in_time
from agentctl.agents.events import Outcome

Env = gym.Env[Any, Any]
# Connectors see this key in `reset_infos`.
RESET_INFO_KEY = "agentctl/ledger"


class ResetInfo(NamedTuple):
    """What each reset adds to its info. `ended` is None unless a real episode came to its end."""

    ended: Outcome | None
    reset_seconds: float


class RawRewardMonitor(gym.Wrapper[Any, Any, Any, Any]):
    """The innermost wrapper, which sums the env's own rewards."""

    def __init__(self, env: Env) -> None:
        super().__init__(env)
        self.episode_reward = 0.0
        self.is_over = False
        self.reward_before_reset: float | None = None

    def step(self, action: Any) -> Any:
        result = self.env.step(action)
        self.episode_reward += float(result[1])
        self.is_over = result[2] or result[3]
        return result

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        # Some wrappers reset several times in a row. The first of those ended the episode.
        if self.reward_before_reset is None:
            self.reward_before_reset = self.episode_reward
        self.episode_reward, self.is_over = 0.0, False
        # Old-style envs take no options, and SB3 never passes any unasked.
        return self.env.reset(seed=seed, options=options) if options else self.env.reset(seed=seed)


class EpisodeMonitor(gym.Wrapper[Any, Any, Any, Any]):
    """The outermost wrapper, which counts steps, and tells of each real episode at its reset."""

    def __init__(self, env: Env, raw_monitor: RawRewardMonitor) -> None:
        super().__init__(env)
        self.raw_monitor = raw_monitor
        self.length = 0
        self._terminated = False
        self.episode_seed: int | None = None
        self._began = 0.0

    def step(self, action: Any) -> Any:
        result = self.env.step(action)
        self.length += 1
        self._terminated = result[2]
        return result

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        began = perf_counter()
        observation, info = self.env.reset(seed=seed, options=options)
        reward = self.raw_monitor.reward_before_reset
        self.raw_monitor.reward_before_reset = None
        ended = None
        if reward is not None:
            ended = self.outcome()._replace(reward=reward) if self.length else None
            self.length, self.episode_seed, self._began = 0, seed, began
        return observation, {**info, RESET_INFO_KEY: ResetInfo(ended, perf_counter() - began)}

    def close(self) -> None:
        close_in_time(self.env.close, type(self.unwrapped))

    def outcome(self) -> Outcome:
        """The episode so far, as if it ended here."""
        ended_by = "terminated" if self._terminated else "truncated"
        seconds = perf_counter() - self._began
        return Outcome(
            self.raw_monitor.episode_reward, self.length, self.episode_seed, ended_by, seconds
        )
