"""What the accelerator's collectors are given, and what they share."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from stable_baselines3.common.callbacks import BaseCallback, ConvertCallback

from agentctl.agents.engines.accelerated.patches import patched_part
from agentctl.agents.engines.fast.buffers.priorities import CompiledPriorities
from agentctl.agents.engines.idle_rows import IdleRows
from agentctl.agents.engines.learner_metrics import LearnerMeter
from agentctl.agents.sb3.callbacks import nested_callbacks
from agentctl.agents.specs.algorithms import PACKAGES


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
    # Whether anyone reads the meter. Only then are the replay buffer's methods wrapped.
    is_measured: bool = True


@dataclass(slots=True)
class Rollout:
    """One call of `collect_rollouts`, and how far it has come. `names` are its arguments."""

    names: dict[str, Any]
    watcher: Watcher | None
    # Whether there is any callback, and whether one may read tensors or change the model unseen.
    is_heard: bool
    may_meddle: bool
    steps: int = 0
    episodes: int = 0
    # Whether a callback has ended the training.
    is_stopped: bool = False

    def call_back(self) -> bool:
        """Tells the callbacks of the step in `names`, and returns whether training goes on."""
        names = self.names
        names["callback"].update_locals(names)
        self.is_stopped = not names["callback"].on_step()
        # SB3's loop over the envs leaves these behind for the next step's callbacks.
        names["idx"], names["done"] = len(names["dones"]) - 1, names["dones"][-1]
        return not self.is_stopped


def audience_of(callback: Any) -> tuple[bool, bool]:
    """Returns `is_heard` and `may_meddle` for a rollout under this callback.

    SB3's own callbacks read no tensor of a step, and change nothing in the model.
    """
    if type(callback) is ConvertCallback:
        return (callback.callback is not None,) * 2
    if not isinstance(callback, BaseCallback):
        return True, True
    callbacks = [callback, *nested_callbacks(callback)]
    are_sb3s = all(type(each).__module__.startswith(PACKAGES) for each in callbacks)
    has_function = any(type(each) is ConvertCallback and each.callback for each in callbacks)
    return True, not are_sb3s or has_function or bool(patched_part(callbacks))


def log_update(model: Any, values: dict[str, float]) -> None:
    """Gives SB3's logger the values of an update, as `train` does."""
    record = model.logger.record
    for key, value in values.items():
        if key == "train/n_updates":
            record(key, int(value), exclude="tensorboard")
        else:
            record(key, value)
