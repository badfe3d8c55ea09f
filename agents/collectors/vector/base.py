"""What the collectors of one agent share: stepping the envs."""

import numpy as np

from agentctl.agents.collectors.vector.stepping import (
    BatchStepper,
    DirectStepper,
    Stepper,
    VecEnvStepper,
    can_step_directly,
)
from agentctl.agents.engines.base import TrainingContext
from agentctl.agents.engines.fast.loop import Collector
from agentctl.agents.engines.idle_rows import idle_rows_of
from agentctl.agents.engines.learner_metrics import LearnerMeter
from agentctl.agents.metrics import keys
from agentctl.agents.sb3 import internals


class VectorCollector(Collector):
    """A collector for one model, whose envs are in this process or in workers."""

    def __init__(self, context: TrainingContext) -> None:
        self.model, self.envs, self._total_steps = context.model, context.envs, context.spec.steps
        self.inference = context.metrics.timer(keys.INFERENCE)
        self.idle_rows = idle_rows_of(self.model, self.envs.venv)

    def start(self, meter: LearnerMeter) -> None:
        super().start(meter)
        internals.setup_learn(self.model, self._total_steps)

    def make_stepper(self, rows: np.ndarray, rewards: np.ndarray, *, may_be_direct: bool) -> None:
        is_direct = may_be_direct and can_step_directly(self.envs)
        kind: type[Stepper] = VecEnvStepper
        if is_direct:
            kind = BatchStepper if self.envs.batch_envs else DirectStepper
        self.stepper: Stepper = kind(self.envs, self.model, rows, rewards)
        self.stepper.idle_rows = self.idle_rows
