"""`normalize` and `scale_reward`: the two halves of SB3's VecNormalize, with its arithmetic."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.running_mean_std import RunningMeanStd

from agentctl.agents.connectors.base import MergingConnector, RewardConnector, Step, Traits
from agentctl.agents.connectors.shapes import as_floats

EPSILON = 1e-8
WHOLE = ""  # The key of the statistics when the observation is no dict.


class Normalize(MergingConnector):
    """Standardises observations. In a dict, it takes the Box entries that are not images.

    `keys` narrows those, as VecNormalize's `norm_obs_keys` does.
    """

    BUILT_IN_TRAITS = Traits(learns_in="statistics", is_memoryless=True)

    def __init__(self, clip: float = 10.0, keys: list[str] | None = None) -> None:
        self.clip, self._keys = _positive_clip(clip), keys
        self.last_input: Any = None
        self.learns_each_step = True

    def setup(self) -> None:
        space = self.context.observation_space
        parts: Mapping[str, Any] = (
            space.spaces if isinstance(space, spaces.Dict) else {WHOLE: space}
        )
        self.statistics = {
            key: RunningMeanStd(shape=part.shape)
            for key, part in parts.items()
            if isinstance(part, spaces.Box) and not is_image_space(part)
        }
        if self._keys is not None:
            if unknown := [key for key in self._keys if key not in self.statistics]:
                raise ValueError(f"the observations have no entry {unknown[0]!r} that it can take")
            self.statistics = {key: self.statistics[key] for key in self._keys}
        if not self.statistics:
            raise ValueError("it needs Box observations other than images, which the policy scales")
        # Buffers and stacks of frames have the type of the space, and would drop the fractions.
        self.whole_keys = [key for key in self.statistics if parts[key].dtype.kind != "f"]
        if self.context.converts_dtypes and self.whole_keys:
            parts = {**parts, **{key: as_floats(parts[key]) for key in self.whole_keys}}
            self.observation_space = parts.get(WHOLE) or spaces.Dict(list(parts.items()))

    def transform(self, observations: Any) -> Any:
        if WHOLE in self.statistics:
            return self._standardised(observations, WHOLE)
        return observations | {k: self._standardised(observations[k], k) for k in self.statistics}

    def undo(self, observations: Any) -> Any:
        if WHOLE in self.statistics:
            return self._restored(observations, WHOLE)
        return observations | {k: self._restored(observations[k], k) for k in self.statistics}

    def reset(self, observations: Any) -> Any:
        self._learn(observations)
        return super().reset(observations)

    def step(self, step: Step) -> Any:
        self._learn(step.observations, step.waiting)
        return super().step(step)

    def state(self) -> dict[str, np.ndarray]:
        return {
            name: array
            for key, statistics in self.statistics.items()
            for name, array in moments(statistics, key).items()
        }

    def load_state(self, state: Mapping[str, np.ndarray]) -> None:
        for key, statistics in self.statistics.items():
            _load_moments(statistics, key, state)

    def last_seen(self) -> dict[str, np.ndarray]:
        last = self.last_input
        return {key: last if key == WHOLE else last[key] for key in self.statistics}

    def learn(self, parts: Mapping[str, np.ndarray]) -> None:
        for key, values in parts.items():
            # A float32 sum of a whole rollout would lose digits.
            _update(self.statistics[key], values.astype(np.float64))

    def _learn(self, observations: Any, placeholders: np.ndarray | None = None) -> None:
        self.last_input = observations
        if self.context.training and self.learns_each_step:
            for key, statistics in self.statistics.items():
                values = observations if key == WHOLE else observations[key]
                _update(statistics, values if placeholders is None else values[~placeholders])

    def _standardised(self, values: np.ndarray, key: str) -> np.ndarray:
        statistics = self.statistics[key]
        scaled: np.ndarray = (values - statistics.mean) / np.sqrt(statistics.var + EPSILON)
        return scaled.clip(-self.clip, self.clip).astype(np.float32)

    def _restored(self, values: np.ndarray, key: str) -> Any:
        statistics = self.statistics[key]
        return values * np.sqrt(statistics.var + EPSILON) + statistics.mean


class ScaleReward(RewardConnector):
    """Divides rewards by the running deviation of discounted returns."""

    BUILT_IN_TRAITS = Traits(learns_in="statistics", reads_only_rewards=True)

    def __init__(self, clip: float = 10.0) -> None:
        self.clip = _positive_clip(clip)
        self.statistics = RunningMeanStd(shape=())
        self.last_input = np.zeros(0, np.float32)

    @property
    def returns(self) -> np.ndarray:
        """Each env's discounted return so far. Stored resume states name it `_returns`."""
        return self._returns

    @returns.setter
    def returns(self, returns: np.ndarray) -> None:
        self._returns = returns

    def reset(self, observations: Any, infos: Sequence[dict[str, Any]]) -> None:
        self._returns = np.zeros(self.context.n_envs)

    def transform(self, step: Step) -> np.ndarray:
        self.last_input = step.rewards
        if len(step.rewards) == 1:
            return self._transform_one(step.rewards.item(), step.dones.item())
        self._returns = self._returns * self.context.gamma + step.rewards
        _update(self.statistics, self._returns if step.idle is None else self._returns[~step.idle])
        self._returns[step.dones] = 0
        return self.scale(step.rewards)

    def scale(self, rewards: np.ndarray) -> np.ndarray:
        scaled: np.ndarray = rewards / np.sqrt(self.statistics.var + EPSILON)
        return scaled.clip(-self.clip, self.clip).astype(np.float32)

    def state(self) -> dict[str, np.ndarray]:
        return moments(self.statistics, WHOLE)

    def load_state(self, state: Mapping[str, np.ndarray]) -> None:
        _load_moments(self.statistics, WHOLE, state)

    def _transform_one(self, reward: float, is_done: bool) -> np.ndarray:
        """Scales the reward of a single env, where arrays would take twice as long as numbers."""
        returns, clip = self._returns, self.clip
        returns[0] = returns[0] * self.context.gamma + reward
        _update(self.statistics, returns)
        if is_done:
            returns[0] = 0
        scaled = reward / math.sqrt(self.statistics.var + EPSILON)
        # In this order, NaN stays NaN.
        return np.array([min(max(scaled, -clip), clip)], np.float32)


def _update(statistics: RunningMeanStd, values: np.ndarray) -> None:
    """Adds values to running statistics as their `update` does, to the bit, in half the calls."""
    if values.dtype.char not in "fd":
        statistics.update(values)
        return
    rows, count = len(values), statistics.count
    total = count + rows
    squares: Any = statistics.var * count
    if rows == 1:
        delta = values[0] - statistics.mean
        statistics.mean = statistics.mean + delta / total
        squares += delta * delta * count / total
    else:
        mean = np.add.reduce(values) / rows
        deviations = values - mean
        squares += np.add.reduce(deviations * deviations) / rows * rows
        delta = mean - statistics.mean
        statistics.mean = statistics.mean + delta * rows / total
        squares += delta * delta * count * rows / total
    statistics.var, statistics.count = squares / total, total


def _positive_clip(clip: float) -> float:
    if not clip > 0:
        raise ValueError("clip must be above 0")
    return float(clip)


def moments(statistics: RunningMeanStd, key: str) -> dict[str, np.ndarray]:
    prefix = f"{key}/" if key else ""
    return {prefix + name: np.array(getattr(statistics, name)) for name in ("mean", "var", "count")}


def _load_moments(statistics: RunningMeanStd, key: str, state: Mapping[str, np.ndarray]) -> None:
    prefix = f"{key}/" if key else ""
    if prefix + "mean" not in state or state[prefix + "mean"].shape != statistics.mean.shape:
        raise ValueError("its saved statistics are for observations of another shape")
    statistics.mean, statistics.var = state[prefix + "mean"].copy(), state[prefix + "var"].copy()
    statistics.count = float(state[prefix + "count"])
