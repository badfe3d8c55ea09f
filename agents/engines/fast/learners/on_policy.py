"""What the learners of PPO and A2C share: an actor, a critic, and a table of steps."""

from abc import abstractmethod
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, ClassVar

import numpy as np

from agentctl.agents.engines.fast.learners.base import Algorithm
from agentctl.agents.engines.fast.networks.actor_critic import ActorCritic
from agentctl.agents.engines.fast.networks.policy_networks import PolicyNetworks

# How many sizes of batch keep their programs. With several agents, the sizes vary.
MAX_SIZES_KEPT = 32


class OnPolicyLearner(Algorithm):
    """Learns from some rows of `networks.rollout`, which has room for `capacity`.

    A collector fills those rows, with their advantages, and names them in `take`.
    """

    POLICY: ClassVar[str] = "stable_baselines3.common.policies.ActorCriticPolicy"

    def __init__(self, model: Any, total_steps: int, capacity: int) -> None:
        super().__init__(model, total_steps)
        self.networks = ActorCritic(model, capacity)
        self.rows = np.zeros(0, np.int64)
        # Those of the rows that follow none of the others in time.
        self.first_rows = np.arange(model.n_envs)
        self.sizes: Sequence[int] = ()
        self.record = lru_cache(MAX_SIZES_KEPT)(self._record)

    @staticmethod
    def acting_network(policy: Any) -> PolicyNetworks:
        return PolicyNetworks(policy, only_acts=True)

    @property
    def batch_size(self) -> int | None:
        """The rows of a gradient step, or None for all at once."""
        return getattr(self.model, "batch_size", None)

    def take(self, rows: np.ndarray, sizes: Sequence[int]) -> None:
        """Sets the rows of the coming updates, and the sizes of their batches, which add up."""
        self.rows, self.sizes = rows, sizes
        for size in set(sizes):
            self.record(size)

    def update(self) -> None:
        if len(self.rows):
            self.networks.follow_schedule(self.total_steps)
            self.train()

    def sync_to_torch(self) -> None:
        self.networks.optimizer.sync_to_torch()

    def logged(self) -> dict[str, float]:
        return self.networks.logged(self.losses())

    def record_again(self) -> None:
        """Makes the programs of updates take up the model's present settings."""
        self.record.cache_clear()

    @abstractmethod
    def _record(self, size: int) -> Any:
        """Returns new programs for a batch of that size."""

    @abstractmethod
    def train(self) -> None:
        """Makes the gradient steps of one update."""

    @abstractmethod
    def losses(self) -> dict[str, float]:
        """Returns the losses of the last update."""
