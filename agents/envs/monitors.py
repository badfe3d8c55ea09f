"""Counts real episodes and raw rewards, whatever the wrappers in between make of them.

A wrapper may clip rewards, skip frames, or end an "episode" at each lost life. So
`RawRewardMonitor` sits beneath all wrappers, where rewards and resets are real, and
`EpisodeMonitor` above them, where each step is one decision of the agent.

A reward with several objectives has no sum, so there the wrappers' reward counts.

Both follow the keys of `--info`. The env's own value counts, or else a wrapper's.
`is_success` is read above the wrappers, as SB3 reads it.

Every step of every job passes through them. So this is also where rewards and flags become plain
numbers, and where the caller's arrays are kept apart from the env's.
"""

from collections.abc import Sequence
from time import perf_counter
from typing import Any, NamedTuple

import gymnasium as gym

from agentctl.agents.envs.info_tally import InfoTally, episode_info
from agentctl.agents.envs.shutdown import close_in_time
from agentctl.agents.envs.values import (
    IMMUTABLE_TYPES,
    REWARD_TYPES,
    StepError,
    copied,
    has_objectives,
    plain_step,
)
from agentctl.agents.events import Outcome
from agentctl.agents.specs.info_keys import IS_SUCCESS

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
        self.is_over = self.is_wrapped = self.has_objectives = False
        self.reward_before_reset: float | None = None
        self.tally: InfoTally | None = None
        self.info_before_reset: dict[str, float] = {}

    def step(self, action: Any) -> Any:
        result: Any = self.env.step(action)
        # This runs at every step, so the usual case makes no call.
        if type(result[1]) not in REWARD_TYPES or result[2] is not False or result[3] is not False:
            if self.is_wrapped and has_objectives(result):
                return self._pass_on(result)
            result = plain_step(result)
        self.episode_reward += float(result[1])
        self.is_over = result[2] or result[3]
        if self.tally:
            self.tally.add(result[4])
        return result

    def _pass_on(self, result: Any) -> Any:
        """Takes a step with a reward for each objective, which only the wrappers can weigh."""
        self.has_objectives = True
        observation, _, *rest = plain_step((result[0], 0.0, *result[2:]))
        self.is_over = bool(rest[0] or rest[1])
        if self.tally:
            self.tally.add(result[4])
        return observation, result[1], *rest

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        # Some wrappers reset several times in a row. The first of those ended the episode.
        if self.reward_before_reset is None:
            self.reward_before_reset = self.episode_reward
            self.info_before_reset = self.tally.values() if self.tally else {}
        if self.tally:
            self.tally.clear()
        self.episode_reward, self.is_over = 0.0, False
        # Old-style envs take no options, and SB3 never passes any unasked.
        return self.env.reset(seed=seed, options=options) if options else self.env.reset(seed=seed)


class EpisodeMonitor(gym.Wrapper[Any, Any, Any, Any]):
    """The outermost wrapper, which counts steps, and tells of each real episode at its reset."""

    def __init__(self, env: Env, raw_monitor: RawRewardMonitor, info: Sequence[str] = ()) -> None:
        super().__init__(env)
        self.raw_monitor = raw_monitor
        raw_monitor.is_wrapped = env is not raw_monitor
        self.length = 0
        self._terminated = False
        self.episode_seed: int | None = None
        self._began = 0.0
        self._success: Any = None
        raw_monitor.tally = InfoTally(info) if info else None
        self._tally = InfoTally(info) if info and env is not raw_monitor else None

    def step(self, action: Any) -> Any:
        # An env may scale or clip its action in place, or keep it.
        result: Any = self.env.step(action if type(action) in IMMUTABLE_TYPES else copied(action))
        if type(result[1]) not in REWARD_TYPES or result[2] is not False or result[3] is not False:
            result = plain_step(result)
            if result[2] or result[3]:
                # An env may hand out one array or info again and again, and a reset comes next.
                result = copied(result[0]), *result[1:4], copied(result[4])
        if self.raw_monitor.has_objectives:
            self._add_weighed(result[1])
        self.length += 1
        self._terminated = result[2]
        self._success = result[4].get(IS_SUCCESS)
        if self._tally:
            self._tally.add(result[4])
        return result

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        began = perf_counter()
        observation, info = self.env.reset(seed=seed, options=options)
        reward = self.raw_monitor.reward_before_reset
        self.raw_monitor.reward_before_reset = None
        ended = None
        if reward is not None:
            if self.length:
                ended = self._outcome(reward, self.raw_monitor.info_before_reset)
            if self._tally:
                self._tally.clear()
            self.length, self.episode_seed, self._began = 0, seed, began
        return observation, {**info, RESET_INFO_KEY: ResetInfo(ended, perf_counter() - began)}

    def close(self) -> None:
        close_in_time(self.env.close, type(self.unwrapped))

    def outcome(self) -> Outcome:
        """The episode so far, as if it ended here."""
        raw = self.raw_monitor
        return self._outcome(raw.episode_reward, raw.tally.values() if raw.tally else {})

    def _add_weighed(self, reward: float) -> None:
        """Counts what the wrappers have made of several objectives as the env's own reward."""
        layer = self.env
        while not self.length and isinstance(layer, gym.Wrapper):
            if isinstance(layer, gym.wrappers.ClipReward | gym.wrappers.NormalizeReward):
                raise StepError(
                    f"With several objectives, {type(layer).__name__} would change the score. "
                    "Use the connector clip_reward or scale_reward."
                )
            layer = layer.env
        self.raw_monitor.episode_reward += float(reward)

    def _outcome(self, reward: float, own_info: dict[str, float]) -> Outcome:
        ended_by = "terminated" if self._terminated else "truncated"
        seconds = perf_counter() - self._began
        values = self._tally.values() | own_info if self._tally else own_info
        tallies = [tally for tally in (self.raw_monitor.tally, self._tally) if tally]
        info, gaps = episode_info(values, self._success, tallies)
        return Outcome(reward, self.length, self.episode_seed, ended_by, seconds, info, gaps)
