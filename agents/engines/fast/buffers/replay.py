"""The arrays on either side of SB3's replay buffer: the envs' last step, and a learner's batch."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.buffers import DictReplayBuffer, NStepReplayBuffer, ReplayBuffer

from agentctl.agents.engines.fast.buffers.priorities import CompiledPriorities
from agentctl.agents.engines.fast.compiler.language import zeros
from agentctl.agents.engines.fast.kernels.sums import MAX_SUMMED
from agentctl.agents.engines.fast.kernels.value_losses import bellman_targets
from agentctl.agents.engines.fast.networks.observations import Observations, survives_float32


class EpisodeEnd(NamedTuple):
    """The end of an episode in one of several envs."""

    env: int
    is_timeout: bool
    # None if the env gave none.
    last_observation: Any


class Batch:
    """The transitions of one update. An episode has really ended where `dones > timeouts`."""

    def __init__(
        self, model: Any, observations: Observations, priorities: CompiledPriorities | None = None
    ) -> None:
        size, self.priorities = model.batch_size, priorities
        self.observations, self.next_observations = zeros(2, size, observations.width)
        self.actions = zeros(size, math.prod(model.action_space.shape))
        self.rewards, self.dones, self.timeouts, self.discounts = zeros(4, size)
        self.discounts[...] = model.gamma
        # A buffer that knows the legal actions after each transition puts an array here.
        self.next_masks: np.ndarray | None = None

    def targets(self, next_values: np.ndarray) -> np.ndarray:
        """Records the Bellman targets, and returns their array."""
        targets = zeros(*next_values.shape)
        bellman_targets(
            targets, next_values, self.rewards, self.dones, self.timeouts, self.discounts
        )
        return targets


class Transitions:
    """The envs' last step: the actions for the buffer, their rewards, and the next observations."""

    def __init__(self, model: Any, observations: Observations) -> None:
        space = model.action_space
        dtype = np.int64 if isinstance(space, spaces.Discrete) else space.dtype
        self.actions: np.ndarray = np.zeros((model.n_envs, *space.shape), dtype)
        self.observations, self.rewards = (
            zeros(model.n_envs, observations.width),
            zeros(model.n_envs),
        )


def has_plain_buffer(model: Any) -> bool:
    """Whether kernels can read and write the arrays of the model's replay buffer."""
    buffer = model.replay_buffer
    return (
        type(buffer) in (ReplayBuffer, DictReplayBuffer, NStepReplayBuffer)
        and getattr(buffer, "n_steps", 1) <= MAX_SUMMED
        and not buffer.optimize_memory_usage
        and survives_float32(model.observation_space)
    )


def buffer_tables(
    buffer: Any, name: str, rows: np.ndarray, observations: Observations
) -> Iterator[tuple[Any, np.ndarray, np.ndarray]]:
    """Yields each key of the buffer's array of that name, its columns in `rows`, and its own table.

    Both have a row for each transition. What is no Dict has the one key None.
    """
    stored = getattr(buffer, name)
    parts = observations.columns(rows) if "observations" in name else {None: rows}
    for key, part in parts.items():
        table = stored if key is None else stored[key]
        yield key, part.reshape(len(part), -1), table.reshape(buffer.rewards.size, -1)


def by_key(columns: dict[Any, np.ndarray], source: Any) -> list[tuple[np.ndarray, Any]]:
    return [(ours, source if key is None else source[key]) for key, ours in columns.items()]
