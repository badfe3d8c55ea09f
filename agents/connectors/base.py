"""The base classes of connectors. Every array that a connector sees has one row per env."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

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
    # False for a model that has learnt with spaces of whole numbers as SB3 takes them.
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


@dataclass(frozen=True)
class Traits:
    """What the loops may take for granted of a built-in connector."""

    # The attribute that holds what it learns. That is changed in place, so copies can share it.
    learns_in: str | None = None
    # It transforms each observation by itself, so a whole episode can go through as one batch.
    is_memoryless: bool = False
    # Of a step, it reads only the rewards and the ends.
    reads_only_rewards: bool = False
    # Its `undo` turns an env's action into one that the model could have given.
    is_reversible: bool = False


class Connector:
    """A step of a pipeline. Its constructor takes its settings, and `setup` sees the env."""

    BUILT_IN_TRAITS: ClassVar[Traits]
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


class MergingConnector(ObservationConnector, ABC):
    """Learns from observations, in a way that can be merged across runners.

    Its copies there learn nothing. They send what they were given, from which the learner's copy
    learns once a rollout, and they get its `state` before the next.
    """

    # False in such a training.
    learns_each_step: bool

    @abstractmethod
    def last_seen(self) -> dict[str, np.ndarray]:
        """Returns the arrays of the last step that it learns from, by name."""

    @abstractmethod
    def learn(self, parts: Mapping[str, np.ndarray]) -> None:
        """Learns from the rows of many results of `last_seen`."""


class ActionConnector(Connector):
    """Changes actions, from module to env."""

    # Set this in `setup` if the model is to act in another space than the env's.
    action_space: Space[Any]

    def transform(self, actions: np.ndarray) -> np.ndarray:
        return actions

    def undo(self, actions: np.ndarray) -> np.ndarray:
        """Returns the model's actions for the env's, if its traits say that it is reversible."""
        return actions


class RewardConnector(Connector):
    """Changes the rewards that the learner trains on, never those that are recorded."""

    def reset(self, observations: Any, infos: Sequence[dict[str, Any]]) -> None:
        """Takes the env's first observations."""

    def transform(self, step: Step) -> np.ndarray:
        """The rewards to train on. `step` has the env's own observations."""
        return step.rewards


def traits_of(connector: Connector) -> Traits:
    """Returns the traits of the connector's very class, since a subclass may do otherwise."""
    traits: Traits = vars(type(connector)).get("BUILT_IN_TRAITS", Traits())
    return traits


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
