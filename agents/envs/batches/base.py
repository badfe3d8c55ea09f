"""The protocol of a batch of envs, which reads an array of actions and returns arrays.

Observations are an array with a row for each copy, or a dict or tuple of such arrays.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from gymnasium import Space, spaces

from agentctl.agents.envs.batches.infos import Infos
from agentctl.agents.envs.shutdown import close_in_time
from agentctl.agents.envs.values import StepError
from agentctl.agents.specs.algorithms import MASKS


class BatchStep(NamedTuple):
    """One step of all copies, in arrays that the batch will not write to again."""

    # Where an episode has ended, the first of the next one, unless that copy is to be idle.
    observations: Any
    rewards: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    # The indices of the copies whose episode has ended. Only their last observations count.
    ended: np.ndarray
    last_observations: Any
    infos: Infos
    # Flags the copies that were only reset in this step, which is no transition. None for none.
    idle: np.ndarray | None = None


class Batch(ABC):
    """Copies of an env that one object steps together. A copy whose episode ends is reset.

    The spaces are those of one copy. `layers` are the user's wrappers, and last the env itself.
    """

    # Whether a copy may spend the step after its episode's end on the reset.
    may_idle = False
    # Flags the copies that will do so in the next step. They repeat their previous observation.
    waiting: np.ndarray | None = None
    # What came with the latest first observations.
    reset_infos: Infos

    def __init__(
        self, layers: Sequence[Any], observation_space: Space[Any], action_space: Space[Any]
    ) -> None:
        self.layers, self.n_envs = list(layers), int(layers[0].num_envs)
        self.observation_space, self.action_space = observation_space, action_space
        # Whether `step` takes a list of each copy's dict or tuple.
        self.has_mixed_actions = isinstance(action_space, spaces.Dict | spaces.Tuple)

    @abstractmethod
    def reset(self, seed: int | None) -> Any:
        """Starts a new episode in every copy, and returns the observations."""

    @abstractmethod
    def step(self, actions: np.ndarray) -> BatchStep:
        """Steps every copy. `actions` stays as it is, whatever the env does."""

    @abstractmethod
    def render(self, index: int) -> Any:
        """Returns the frame of one copy."""

    @abstractmethod
    def copies_have(self, name: str) -> bool:
        """Whether the batch is made of single envs that have this attribute."""

    @abstractmethod
    def call_copies(self, name: str, *args: Any, **kwargs: Any) -> Sequence[Any]:
        """Calls a method of each of those single envs."""

    @property
    def time_limit(self) -> int | None:
        """The limit on an episode's steps, if the batch tells it."""
        limit = getattr(self.owner_of("max_episode_steps"), "max_episode_steps", None)
        return int(limit) if isinstance(limit, int | np.integer) and limit > 0 else None

    def owner_of(self, name: str) -> Any:
        """Returns the outermost layer that has the attribute itself, or None."""
        has_it = (each for each in self.layers if name in vars(each) or hasattr(type(each), name))
        return next(has_it, None)

    def has(self, name: str) -> bool:
        return self.owner_of(name) is not None or self.copies_have(name)

    def rows_of(self, method: str) -> np.ndarray:
        """Calls a method that gives a row for each copy, on the batch or else on each copy."""
        owner = self.owner_of(method)
        return np.array(self.call_copies(method) if owner is None else getattr(owner, method)())

    def masks(self) -> np.ndarray:
        """Returns each copy's legal actions. For one that is about to be idle, any will do."""
        masks = self.rows_of(MASKS)
        if masks.ndim < 2 or len(masks) != self.n_envs:
            raise StepError(f"{MASKS}() has to give a row for each of the {self.n_envs} copies.")
        if self.waiting is not None:
            masks[self.waiting] = True
        return masks

    def close(self) -> None:
        close_in_time(self.layers[0].close, type(self.layers[-1]))

    def observed(self, observations: Any, rows: int | None = None) -> Any:
        """Returns observations as arrays of their own, since a batch may reuse its arrays."""
        return _arrays(self.observation_space, observations, rows or self.n_envs)

    def column(self, values: Any, dtype: type, what: str) -> np.ndarray:
        """Returns a copy of a step's rewards or flags, with one number for each copy."""
        array: np.ndarray = np.array(_off_device(values), dtype).reshape(-1)
        if len(array) != self.n_envs:
            raise StepError(f"A step of {self.n_envs} copies gave {len(array)} {what}.")
        return array


def each_part(function: Callable[..., Any], first: Any, *others: Any) -> Any:
    """Applies a function to the arrays that stand in the same place of several observations."""
    if isinstance(first, dict):
        return {k: each_part(function, v, *(o[k] for o in others)) for k, v in first.items()}
    if isinstance(first, tuple):
        return tuple(each_part(function, *parts) for parts in zip(first, *others, strict=True))
    return function(first, *others)


def rows_at(observations: Any, index: Any) -> Any:
    return each_part(lambda part: part[index], observations)


def with_rows(observations: Any, index: np.ndarray, rows: Any) -> Any:
    """Returns a copy of the observations, with `rows` at `index`."""

    def replaced(part: np.ndarray, new: np.ndarray) -> np.ndarray:
        part = part.copy()
        part[index] = new
        return part

    return each_part(replaced, observations, rows)


def _arrays(space: Space[Any], values: Any, rows: int) -> Any:
    if isinstance(space, spaces.Dict):
        return {key: _arrays(part, values[key], rows) for key, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(_arrays(part, values[index], rows) for index, part in enumerate(space))
    array, shape = np.array(_off_device(values), order="C"), (rows, *(space.shape or ()))
    if array.shape != shape and array.squeeze().shape != tuple(n for n in shape if n != 1):
        raise StepError(f"The batch gave observations of shape {array.shape}, and not {shape}.")
    return array.reshape(shape)


def _off_device(values: Any) -> Any:
    return values.detach().cpu().numpy() if hasattr(values, "detach") else values
