"""torch's Adam and RMSprop over one flat array. Their state comes from torch and goes back."""

import math
from abc import ABC, abstractmethod
from typing import Any, ClassVar

import numpy as np
import torch
from stable_baselines3.common.sb2_compat.rmsprop_tf_like import RMSpropTFLike

from agentctl.agents.engines.fast.kernels.network import Parameters, aligned
from agentctl.agents.errors import Diverged

# The moments of a dead unit decay into denormal numbers, on which many CPUs are very slow.
NEGLIGIBLE = 1e-30
STEPS_BETWEEN_FLUSHES = 128


class Optimizer(ABC):
    # Each moment by torch's name, with the value it starts from.
    MOMENTS: ClassVar[dict[str, float]]
    # The settings that are honoured. Any other must be off.
    SETTINGS: ClassVar[tuple[str, ...]]

    def __init__(self, original: torch.optim.Optimizer, parameters: Parameters) -> None:
        self._original, self._parameters = original, parameters
        (self._settings,) = original.param_groups
        self.learning_rate: float = self._settings["lr"]
        self._scratch = aligned(parameters.values.shape, 0)
        self._moments = {k: aligned(parameters.values.shape, v) for k, v in self.MOMENTS.items()}
        self._steps = max((int(state["step"]) for state in original.state.values()), default=0)
        if not self._steps:
            return
        for name, flat in self._moments.items():
            for tensor, view in parameters.by_tensor(flat):
                view[...] = original.state[tensor][name].numpy()

    def step(self, max_norm: float = math.inf) -> None:
        """Clips the gradients as `clip_grad_norm_` does, and applies them."""
        weights, gradients = self._parameters.values, self._parameters.gradients
        norm = math.sqrt(gradients.dot(gradients))
        if not math.isfinite(norm):
            raise Diverged(
                "the gradients hold NaN or infinity. Look for those in the env's observations and "
                "rewards, or lower the learning rate."
            )
        if (scale := max_norm / (norm + 1e-6)) < 1:
            gradients *= scale
        if decay := self._settings["weight_decay"]:
            if self._settings.get("decoupled_weight_decay"):
                weights *= 1 - self.learning_rate * decay
            else:
                gradients += decay * weights
        self._steps += 1
        weights -= self._weight_change(gradients, self._scratch)
        if self._steps % STEPS_BETWEEN_FLUSHES == 0:
            for moment in self._moments.values():
                moment[np.abs(moment) < NEGLIGIBLE] = 0

    def sync_to_torch(self) -> None:
        """Writes weights and state back into torch."""
        self._parameters.sync_to_torch()
        self._settings["lr"] = self.learning_rate
        if not self._steps:
            return
        for name, flat in self._moments.items():
            for tensor, view in self._parameters.by_tensor(flat):
                state = self._original.state[tensor]
                state["step"] = self._step_for_torch()
                state[name] = torch.from_numpy(view.copy())

    def _step_for_torch(self) -> Any:
        return torch.tensor(float(self._steps))

    @abstractmethod
    def _weight_change(self, gradients: np.ndarray, scratch: np.ndarray) -> np.ndarray:
        """Updates the moments, and returns what to subtract. May overwrite both arguments."""


class Adam(Optimizer):
    MOMENTS: ClassVar = {"exp_avg": 0.0, "exp_avg_sq": 0.0}
    SETTINGS = ("betas", "eps", "weight_decay", "decoupled_weight_decay")

    def _weight_change(self, gradients: np.ndarray, scratch: np.ndarray) -> np.ndarray:
        mean, square = self._moments.values()
        beta1, beta2 = self._settings["betas"]
        _average_into(square, np.square(gradients, scratch), beta2)
        _average_into(mean, gradients, beta1)
        # Both bias corrections are moved into the two scalars.
        correction = math.sqrt(1 - beta2**self._steps)
        np.sqrt(square, scratch)
        scratch += self._settings["eps"] * correction
        np.divide(mean, scratch, scratch)
        scratch *= self.learning_rate * correction / (1 - beta1**self._steps)
        return scratch


class RmsProp(Optimizer):
    MOMENTS: ClassVar = {"square_avg": 0.0}
    SETTINGS = ("alpha", "eps", "weight_decay")

    def _weight_change(self, gradients: np.ndarray, scratch: np.ndarray) -> np.ndarray:
        square = self._moments["square_avg"]
        _average_into(square, np.square(gradients, scratch), self._settings["alpha"])
        gradients /= self._root(square, scratch)
        gradients *= self.learning_rate
        return gradients

    def _root(self, square: np.ndarray, out: np.ndarray) -> np.ndarray:
        return np.asarray(np.add(np.sqrt(square, out), self._settings["eps"], out))


class TensorFlowRmsProp(RmsProp):
    MOMENTS: ClassVar = {"square_avg": 1.0}

    def _root(self, square: np.ndarray, out: np.ndarray) -> np.ndarray:
        return np.asarray(np.sqrt(np.add(square, self._settings["eps"], out), out))

    def _step_for_torch(self) -> Any:
        return self._steps


OPTIMIZERS: dict[type, type[Optimizer]] = {
    torch.optim.Adam: Adam,
    torch.optim.AdamW: Adam,
    torch.optim.RMSprop: RmsProp,
    RMSpropTFLike: TensorFlowRmsProp,
}


def optimizer_for(original: torch.optim.Optimizer, parameters: Parameters) -> Optimizer:
    return OPTIMIZERS[type(original)](original, parameters)


def _average_into(average: np.ndarray, values: np.ndarray, decay: float) -> None:
    """Moves an exponential average towards `values`, which it overwrites."""
    average *= decay
    values *= 1 - decay
    average += values
