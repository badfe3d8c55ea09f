"""What an engine is given, and what it offers."""

from dataclasses import dataclass
from typing import Any, Protocol

from agentctl.agents.connectors.connected_envs import ConnectedEnvs
from agentctl.agents.engines.learner_metrics import LearnerMeter
from agentctl.agents.metrics.logger import MetricsLogger
from agentctl.agents.sb3.callbacks import UserCallbacks
from agentctl.agents.specs.training import TrainSpec


@dataclass(frozen=True)
class TrainingContext:
    spec: TrainSpec
    model: Any
    envs: ConnectedEnvs
    metrics: MetricsLogger
    user_callbacks: UserCallbacks


class LoopCallback(Protocol):
    """What an engine calls during its loop. Each call may raise, to end the training."""

    learner: LearnerMeter

    def on_rollout_start(self) -> None: ...

    def on_step(self) -> None: ...

    def on_update_beside(self, seconds: float) -> None:
        """Takes the time of an update that was made during this rollout."""

    def on_rollout_end(self) -> None: ...


class Engine(Protocol):
    def learn(self, callback: LoopCallback) -> None:
        """Trains to the end of the plan, and calls `callback` around each rollout and step."""

    def sync_to_torch(self) -> None:
        """Brings the SB3 model's weights and optimizer up to date."""

    def logged(self) -> dict[str, float]:
        """What SB3 logs about the last update, unless it is in SB3's logger."""
