"""The base class of the fast algorithms, through which each says what it supports."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

from agentctl.agents.engines.base import Engine, TrainingContext


class FastEngine(Engine, ABC):
    """One algorithm in NumPy. To add one, derive from OnPolicyEngine or OffPolicyEngine."""

    # The values of `--algo` that it trains.
    ALGOS: ClassVar[tuple[str, ...]]
    # The exact class of the SB3 policy whose arithmetic it repeats.
    POLICY: ClassVar[Any]
    # False if the policy has no way to sample actions.
    CAN_SAMPLE: ClassVar[bool] = True

    def __init__(self, context: TrainingContext) -> None:
        self.model = context.model
        self._steps, self._envs = context.spec.steps, context.envs

    @staticmethod
    @abstractmethod
    def acting_layers(policy: Any) -> list[Any]:
        """The modules from observations to actions before squashing, as `Mlp` takes them."""

    @staticmethod
    def acting_obstacle(policy: Any) -> str | None:
        """Why this algorithm can neither act with nor train the policy. See obstacles.py."""
        return None

    @staticmethod
    def training_obstacle(model: Any) -> str | None:
        """Why this algorithm cannot train the model, though it could act with its policy."""
        return None
