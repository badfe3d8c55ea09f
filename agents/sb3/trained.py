"""What acting needs of a model, apart from its recipe."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from agentctl.agents.sb3.checkpoints import PolicyParts, SavedCheckpoint
from agentctl.agents.sb3.models import Weights
from agentctl.agents.sb3.spaces import describe_both


@dataclass(frozen=True)
class TrainedAgent:
    """What acting needs of a checkpoint, or of a model in training.

    If it is one of several policies, `agents` are those that it plays.
    """

    weights: Weights
    connector_state: Mapping[str, np.ndarray]
    exploration_rate: float | None
    spaces: dict[str, str]
    agents: tuple[str, ...] = ()

    @classmethod
    def load(cls, folder: Path, sha256: str) -> Self:
        return cls.saved_in(SavedCheckpoint.open(folder, sha256))

    @classmethod
    def saved_in(cls, checkpoint: SavedCheckpoint) -> Self:
        return cls(
            checkpoint.weights,
            checkpoint.connector_state(),
            checkpoint.manifest["counters"].get("exploration_rate"),
            checkpoint.spaces,
            tuple(checkpoint.manifest.get("agents", ())),
        )

    @classmethod
    def in_training(cls, policy: PolicyParts) -> Self:
        """Returns the agent of a live model. Its weights are the model's own, and change."""
        model, pipelines = policy.model, policy.pipelines
        return cls(
            model.policy.state_dict(),
            pipelines.state(),
            getattr(model, "exploration_rate", None),
            describe_both(pipelines.observation_space, pipelines.action_space),
            policy.agents,
        )
