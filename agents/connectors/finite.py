"""Stops a training at the step that would have it learn from NaN or infinity.

Left to the arithmetic, the outcome would depend on the engine and the algorithm: one crashes in
torch, another goes on with a loss that is infinite.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from agentctl.agents.errors import Diverged

_BOUND_REWARDS = "--wrapper 'ClipReward(min_reward=-10, max_reward=10)'"


class NotFinite(Diverged):
    """A reward or an observation was NaN or infinite, and the model has not learnt from it."""


@dataclass(frozen=True)
class FiniteCheck:
    """Looks at what leaves the connectors, so that a wrapper or a connector can repair a value."""

    # False for a network of the user's own, to which NaN may mean "missing".
    covers_observations: bool
    # A replay buffer holds each episode's last observation. A rollout needs it only at a timeout.
    is_off_policy: bool

    def rewards(self, rewards: np.ndarray, env_rewards: np.ndarray) -> None:
        if is_finite(rewards):
            return
        if is_finite(env_rewards):
            raise NotFinite(f"a connector gave a reward of {_culprit(rewards)}. Fix the connector.")
        value = _culprit(env_rewards)
        fix = "" if value == "NaN" else f", or bound its rewards, as with {_BOUND_REWARDS}"
        raise NotFinite(f"the env paid a reward of {value}. Fix the env{fix}.")

    def observations(self, observations: Any) -> None:
        if self.covers_observations and not is_finite(observations):
            raise NotFinite(
                "an observation held NaN or infinity. "
                "Fix the env, or replace such values in a wrapper or a connector."
            )

    def last_observation(self, observation: Any, *, is_timeout: bool) -> None:
        if observation is not None and (is_timeout or self.is_off_policy):
            self.observations(observation)


def is_finite(values: Any) -> bool:
    if type(values) is not np.ndarray:
        if isinstance(values, Mapping):
            return all(map(is_finite, values.values()))
        if isinstance(values, tuple | list):
            return all(map(is_finite, values))
        values = np.asarray(values)
    # For a few numbers, searching the bytes takes a fraction of the time of `all`.
    return values.dtype.kind != "f" or 0 not in np.isfinite(values).tobytes()


def _culprit(rewards: np.ndarray) -> str:
    value = rewards[~np.isfinite(rewards)][0]
    return "NaN" if np.isnan(value) else str(value)
