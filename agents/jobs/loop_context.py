"""What the training loop and its hooks need of a training, of one model or of several."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from agentctl.agents.engines.learner_metrics import LearnerMeter
from agentctl.agents.events import Outcome, Outcomes, ShouldStop
from agentctl.agents.jobs.judging.curriculum import Curriculum, Stage
from agentctl.agents.jobs.resumption import TrainingState
from agentctl.agents.metrics.logger import MetricsLogger
from agentctl.agents.sb3.callbacks import UserCallbacks
from agentctl.agents.sb3.checkpoints import PolicyParts
from agentctl.agents.sb3.trained import TrainedAgent
from agentctl.agents.specs.env_engines import EnvEngineReport
from agentctl.agents.specs.evaluation import EvalSpec
from agentctl.agents.specs.training import TrainSpec


class Evaluation(Protocol):
    def episodes(self, should_stop: ShouldStop) -> Iterator[Outcome]: ...

    def close(self) -> None: ...


@dataclass(frozen=True)
class LoopContext:
    spec: TrainSpec
    policies: Sequence[PolicyParts]
    metrics: MetricsLogger
    learner: LearnerMeter
    # The engine puts each episode that ends here, and the loop takes them out.
    ended: list[Outcome] | list[Outcome | Outcomes]
    state: TrainingState
    # Takes a spec, and the policies by name.
    build_evaluation: Callable[[EvalSpec, Mapping[str, TrainedAgent]], Evaluation]
    user_callbacks: UserCallbacks
    # The metrics of a periodic evaluation that need no episode.
    validate: Callable[[], dict[str, float]] = dict
    curriculum: Curriculum | None = None
    # One from each process that has an env engine.
    engine_reports: Callable[[], list[EnvEngineReport]] = list

    def stage(self) -> Stage:
        """Returns the calls that make of the validation env the task that is being trained."""
        return self.curriculum.stage() if self.curriculum else ()

    @property
    def model(self) -> Any:
        """The first policy's model. Each one's `num_timesteps` counts the env steps."""
        return self.policies[0].model
