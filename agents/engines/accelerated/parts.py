"""What the accelerator's collectors are given, and what they share."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from stable_baselines3.common.callbacks import ConvertCallback

from agentctl.agents.engines.fast.buffers.priorities import CompiledPriorities
from agentctl.agents.engines.idle_rows import IdleRows
from agentctl.agents.engines.learner_metrics import LearnerMeter


class Watcher(Protocol):
    """What follows a training from outside, on either engine. It hears of a step first."""

    def rollout_began(self) -> None: ...

    def stepped(
        self, rewards: np.ndarray, dones: np.ndarray, infos: list[dict[str, Any]]
    ) -> None: ...

    def rollout_ended(self) -> None: ...


@dataclass(frozen=True)
class JobParts:
    """What a training job of ours has, and a script has not."""

    meter: LearnerMeter
    threads: int
    priorities: Callable[[], CompiledPriorities | None] = lambda: None
    idle_rows: IdleRows | None = None
    # Whether the replay buffer's methods may be wrapped, to measure them and draw by priority.
    wraps_buffer: bool = True


@dataclass(slots=True)
class Rollout:
    """One call of `collect_rollouts`, and how far it has come. `names` are its arguments."""

    names: dict[str, Any]
    watcher: Watcher | None
    steps: int = 0
    episodes: int = 0
    # Whether a callback has ended the training.
    is_stopped: bool = False


def is_silent(callback: Any) -> bool:
    """Whether it is what SB3 makes of no callback."""
    return type(callback) is ConvertCallback and callback.callback is None


def log_update(model: Any, values: dict[str, float]) -> None:
    """Gives SB3's logger the values of an update, as `train` does."""
    record = model.logger.record
    for key, value in values.items():
        if key == "train/n_updates":
            record(key, int(value), exclude="tensorboard")
        else:
            record(key, value)
