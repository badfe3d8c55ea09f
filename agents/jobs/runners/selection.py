"""Picks the job for a training of one agent on env runners."""

from pathlib import Path
from typing import Any

from agentctl.agents.jobs.runners.on_policy import RolloutTraining
from agentctl.agents.jobs.runners.training import LockStepTraining
from agentctl.agents.jobs.training import TrainingJob
from agentctl.agents.specs.algorithms import ALGORITHMS
from agentctl.agents.specs.training import TrainSpec


def build_training(spec: TrainSpec, folder: Path | None, **given: Any) -> TrainingJob:
    is_off_policy = ALGORITHMS[spec.agent.algo].off_policy
    return (LockStepTraining if is_off_policy else RolloutTraining)(spec, folder, **given)
