"""What an engine is given, and what it offers."""

from dataclasses import dataclass
from typing import Any, Protocol

from agentctl.agents.connectors.connected_envs import ConnectedEnvs
from agentctl.agents.engines.learner_metrics import LearnerMeter
from agentctl.agents.metrics.logger import MetricsLogger
from agentctl.agents.specs.training import TrainSpec


@dataclass(frozen=True)
class TrainingContext:
    spec: TrainSpec
    model: Any
    envs: ConnectedEnvs
    metrics: MetricsLogger


class LoopHooks(Protocol):
    """What an engine tells of its loop. Each call may raise, to end the training."""

    learner: LearnerMeter

    def between_rollouts(self) -> None: ...

    def stepped(self) -> None: ...

    def rollout_ended(self) -> None: ...


class Engine(Protocol):
    def learn(self, hooks: LoopHooks) -> None:
        """Calls `between_rollouts`, `stepped` after each step, and `rollout_ended`, in turn."""

    def publish(self) -> None:
        """Brings the SB3 model's weights and optimizer up to date."""

    def logged(self) -> dict[str, float]:
        """What SB3 logs about the last update, unless it is in SB3's logger."""
