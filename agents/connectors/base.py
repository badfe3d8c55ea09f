"""The base classes of connectors. Every array that a connector sees has one row per env."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import Space

from agentctl.agents.envs.values import copied
from agentctl.agents.metrics.logger import MetricsLogger


@dataclass(frozen=True)
class Context:
    """What a connector knows of its surroundings. The spaces are those on its env side."""

    observation_space: Space[Any]
    action_space: Space[Any]
    n_envs: int
    gamma: float
    time_limit: int | None
    # False in evaluation, where a connector must not change what it has learnt.
    training: bool
    metrics: MetricsLogger
    # False for a model that has learnt with floats in spaces of whole numbers.
    converts_dtypes: bool = False


@dataclass(slots=True)
class Step:
    """One step of all envs.

    Where `dones` is true, `observations` and `reset_infos` already belong to the next episode, and
    the last observation is `infos[i]["terminal_observation"]`.

    A copy in a batch may spend a step on its reset. It is `waiting` at its episode's end, where its
    observation is only a placeholder, and `idle` and done again in the next step, which is no
    transition. Both are flags for each env, or None if there is no such copy.
    """

    observations: Any
    actions: np.ndarray
    rewards: np.ndarray
    dones: np.ndarray
    infos: Sequence[dict[str, Any]]
    reset_infos: Sequence[dict[str, Any]]
    idle: np.ndarray | None = None
    waiting: np.ndarray | None = None


class Connector:
    """A step of a pipeline. Its constructor takes its settings, and `setup` sees the env."""

    context: Context

    def setup(self) -> None:
        """Prepares for `self.context`. Raise ValueError if the connector does not fit it."""

    def state(self) -> dict[str, np.ndarray]:
        """What the connector has learnt, as arrays of numbers. Saved with every checkpoint."""
        return {}

    def load_state(self, state: Mapping[str, np.ndarray]) -> None:
        """Takes back what `state` returned."""


class ObservationConnector(Connector):
    """Changes observations, from env to module.

    Override `transform`, or `reset` and `step` to remember within an episode.
    """

    # Set this in `setup` if the connector changes the space.
    observation_space: Space[Any]

    def transform(self, observations: Any) -> Any:
        return observations

    def reset(self, observations: Any) -> Any:
        return self.transform(observations)

    def step(self, step: Step) -> Any:
        for index in step.dones.nonzero()[0].tolist():
            info = step.infos[index]
            last = self.transform(batch_of_one(info["terminal_observation"]))
            info["terminal_observation"] = copied(row(last, 0))
        return self.transform(step.observations)


class ActionConnector(Connector):
    """Changes actions, from module to env."""

    # Set this in `setup` if the model is to act in another space than the env's.
    action_space: Space[Any]

    def transform(self, actions: np.ndarray) -> np.ndarray:
        return actions


class RewardConnector(Connector):
    """Changes the rewards that the learner trains on, never those that are recorded."""

    def reset(self, observations: Any, infos: Sequence[dict[str, Any]]) -> None:
        """Takes the env's first observations."""

    def transform(self, step: Step) -> np.ndarray:
        """The rewards to train on. `step` has the env's own observations."""
        return step.rewards


def batch_of_one(observation: Any) -> Any:
    if isinstance(observation, dict):
        return {key: batch_of_one(part) for key, part in observation.items()}
    if isinstance(observation, tuple):
        return tuple(map(batch_of_one, observation))
    return np.array([observation])


def row(batch: Any, index: int) -> Any:
    if isinstance(batch, dict):
        return {key: row(part, index) for key, part in batch.items()}
    if isinstance(batch, tuple):
        return tuple(row(part, index) for part in batch)
    return batch[index]
