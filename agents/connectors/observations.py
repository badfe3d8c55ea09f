"""Built-in connectors that reshape what the model sees."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.vec_env.stacked_observations import StackedObservations

from agentctl.agents.connectors.base import ObservationConnector, Step, Traits, row
from agentctl.agents.envs import layouts

DEFAULT_HORIZON = 1000


class FrameStack(ObservationConnector):
    """The last `n` observations side by side, as SB3's VecFrameStack arranges them."""

    def __init__(self, n: int) -> None:
        if not 1 <= n <= 1000:
            raise ValueError("n must be from 1 to 1,000")
        self.n = n

    def setup(self) -> None:
        space: Any = self.context.observation_space
        parts = space.spaces.values() if isinstance(space, spaces.Dict) else [space]
        if not all(isinstance(part, spaces.Box) and part.shape for part in parts):
            raise ValueError("it needs Box observations with an axis; put flatten before it")
        self._frames: Any = StackedObservations(self.context.n_envs, self.n, space)
        self.observation_space = self._frames.stacked_observation_space

    def reset(self, observations: Any) -> Any:
        return self._frames.reset(observations)

    def step(self, step: Step) -> Any:
        return self._frames.update(step.observations, step.dones, step.infos)[0]


class Flatten(ObservationConnector):
    """Any observation as one vector, with discrete parts one-hot."""

    BUILT_IN_TRAITS = Traits(is_memoryless=True)

    def setup(self) -> None:
        space = self.context.observation_space
        if not layouts.is_flattenable(space):
            wrapper = layouts.filtering_wrapper(space)
            fix = f"keep the others with {wrapper}" if wrapper else "encode them in a wrapper"
            raise ValueError(f"some observations have no fixed size; {fix}")
        flat: Any = spaces.flatten_space(space)
        self.observation_space = spaces.Box(flat.low.astype("f4"), flat.high.astype("f4"))

    def transform(self, observations: Any) -> np.ndarray:
        return flat_rows(self.context.observation_space, observations)

    def state(self) -> dict[str, np.ndarray]:
        """The order of the parts, which the vector itself no longer shows."""
        layout = layouts.layout(self.context.observation_space)
        text = json.dumps(layout).encode()
        return {"layout": np.frombuffer(text, np.uint8)} if len(layout) > 1 else {}

    def load_state(self, state: Mapping[str, np.ndarray]) -> None:
        now = layouts.layout(self.context.observation_space)
        if problem := layouts.reordering(json.loads(state["layout"].tobytes()), now):
            raise ValueError(f"{problem}; declare them in the order of the training")


class _AppendsFeatures(ObservationConnector):
    def _widen_space(self, low: np.ndarray, high: np.ndarray) -> None:
        space = self.context.observation_space
        if not isinstance(space, spaces.Box) or len(space.shape) != 1:
            raise ValueError("it needs vector observations; put flatten before it")
        self.observation_space = spaces.Box(_joined(space.low, low), _joined(space.high, high))

    def _appended(self, step: Step, features: np.ndarray, at_start: float) -> np.ndarray:
        for index in step.dones.nonzero()[0].tolist():
            info = step.infos[index]
            info["terminal_observation"] = _joined(info["terminal_observation"], features[index])
        return _joined(step.observations, np.where(step.dones[:, None], at_start, features))


class PrevActionReward(_AppendsFeatures):
    """Appends the last action (one-hot if discrete) and the env's reward. Zeros at the start."""

    def setup(self) -> None:
        actions: Any = spaces.flatten_space(self.context.action_space)
        self._width = len(actions.low) + 1
        low, high = np.minimum(actions.low, 0), np.maximum(actions.high, 0)
        self._widen_space(np.append(low, -np.inf), np.append(high, np.inf))

    def reset(self, observations: Any) -> np.ndarray:
        return _joined(observations, np.zeros((len(observations), self._width)))

    def step(self, step: Step) -> np.ndarray:
        actions = flat_rows(self.context.action_space, step.actions)
        return self._appended(step, _joined(actions, step.rewards[:, None]), at_start=0.0)


class TimeFeature(_AppendsFeatures):
    """Appends the share of `max_steps` that is left. The default is the env's time limit."""

    def __init__(self, max_steps: int | None = None) -> None:
        if max_steps is not None and max_steps < 1:
            raise ValueError("max_steps must be 1 or more")
        self.max_steps = max_steps

    def setup(self) -> None:
        self.horizon = self.max_steps or self.context.time_limit or DEFAULT_HORIZON
        self._widen_space(np.zeros(1), np.ones(1))

    def reset(self, observations: Any) -> np.ndarray:
        self._elapsed = np.zeros((len(observations), 1))
        return _joined(observations, self._elapsed + 1)

    def step(self, step: Step) -> np.ndarray:
        self._elapsed += 1
        left = np.maximum(1 - self._elapsed / self.horizon, 0)
        self._elapsed[step.dones] = 0
        return self._appended(step, left, at_start=1.0)


def flat_rows(space: spaces.Space[Any], batch: Any) -> np.ndarray:
    if isinstance(space, spaces.Box):
        return np.asarray(batch, np.float32).reshape(len(batch), -1)
    rows = [spaces.flatten(space, row(batch, index)) for index in range(_row_count(batch))]
    return np.array(rows, np.float32)


def _row_count(batch: Any) -> int:
    while isinstance(batch, dict | tuple):
        batch = next(iter(batch.values())) if isinstance(batch, dict) else batch[0]
    return len(batch)


def _joined(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    return np.concatenate([left, right], axis=-1, dtype=np.float32)
