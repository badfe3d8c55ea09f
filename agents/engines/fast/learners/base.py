"""The base classes of learners, which turn what has been collected into new weights."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar

from agentctl.agents.engines.fast.networks.observed import ActingNetwork
from agentctl.agents.engines.learner_metrics import UpdateMeter


class Learner(ABC):
    """What updates one SB3 model on kernels. It knows no env.

    Its constructor records its programs, and so compiles the kernels that it needs.
    """

    # The collector sets this before the first update.
    meter: UpdateMeter

    def __init__(self, model: Any, total_steps: int) -> None:
        self.model, self.total_steps = model, total_steps
        # Rouses the threads that share the kernels' work, if there are any.
        self.wake: Callable[[], None] = lambda: None

    @abstractmethod
    def update(self) -> None:
        """Learns from what the collector has handed over since the last update."""

    @abstractmethod
    def sync_to_torch(self) -> None:
        """Brings the SB3 model's weights and optimizers up to date."""

    @abstractmethod
    def logged(self) -> dict[str, float]:
        """Returns what SB3 logs about the last update."""


class Algorithm(Learner):
    """The learner of one of SB3's algorithms, which says what it supports.

    To add one, derive from OnPolicyLearner or OffPolicyLearner, and list it in the registry.
    """

    # The values of `--algo` that it trains.
    ALGOS: ClassVar[tuple[str, ...]]
    # The path of the class of the SB3 policy whose arithmetic it repeats.
    POLICY: ClassVar[str]
    # False if the policy has no way to sample actions.
    CAN_SAMPLE: ClassVar[bool] = True

    @staticmethod
    @abstractmethod
    def acting_network(policy: Any) -> ActingNetwork:
        """Returns the network from observations to actions before squashing."""

    @staticmethod
    def own_obstacle(model: Any) -> str | None:
        """Returns why this algorithm cannot train the model, beyond obstacles.py's reasons."""
        return None
