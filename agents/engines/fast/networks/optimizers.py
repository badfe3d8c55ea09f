"""torch's Adam and RMSprop over one flat array. Their state comes from torch and goes back."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, ClassVar

import numpy as np
import torch
from stable_baselines3.common.sb2_compat.rmsprop_tf_like import RMSpropTFLike

from agentctl.agents.engines.fast.compiler.kernel import is_rehearsal
from agentctl.agents.engines.fast.compiler.language import zeros
from agentctl.agents.engines.fast.graphs.unsupported import Unsupported
from agentctl.agents.engines.fast.kernels import optimizers
from agentctl.agents.engines.fast.kernels.optimizers import GRADIENT_SCALE, LEARNING_RATE, STEPS
from agentctl.agents.engines.fast.networks.parameters import Parameters


class Optimizer(ABC):
    # Each moment by torch's name, with the value it starts from.
    MOMENTS: ClassVar[dict[str, float]]
    # The settings that are honoured. Any other must be off.
    SETTINGS: ClassVar[tuple[str, ...]]

    def __init__(self, original: torch.optim.Optimizer, parameters: Parameters) -> None:
        self.original, self.parameters = original, parameters
        self._state = np.zeros(3)
        self._moments = {name: zeros(len(parameters.trained)) for name in self.MOMENTS}
        held = {id(tensor) for tensor in original.param_groups[0]["params"] if tensor.requires_grad}
        if not held.issuperset(map(id, self.weights)):
            raise Unsupported("a frozen log_std, or a weight that its optimizer does not have")
        self.load_from_torch()

    def load_from_torch(self) -> None:
        """Copies the learning rate and the state out of torch's optimizer."""
        original, parameters = self.original, self.parameters
        (self._settings,) = original.param_groups
        steps = max((int(state.get("step", 0)) for state in self._states()), default=0)
        self._state[[LEARNING_RATE, STEPS, GRADIENT_SCALE]] = self._settings["lr"], steps, 0
        if is_rehearsal.get():
            return
        for name, flat in self._moments.items():
            for tensor, view in parameters.by_tensor(flat):
                # Torch has no state for a weight that the network never uses.
                state = original.state.get(tensor)
                view[...] = state[name].numpy() if state else self.MOMENTS[name]

    @property
    def learning_rate(self) -> float:
        return float(self._state[LEARNING_RATE])

    @learning_rate.setter
    def learning_rate(self, rate: float) -> None:
        self._state[LEARNING_RATE] = self._settings["lr"] = rate

    @property
    def step_count(self) -> int:
        return int(self._state[STEPS])

    @property
    def gradient_scale(self) -> float:
        """The factor by which its last step has clipped the gradients, or 0 before the first."""
        return float(self._state[GRADIENT_SCALE])

    @property
    def weights(self) -> list[torch.Tensor]:
        """The tensors whose copies it steps."""
        return [tensor for tensor, _ in self.parameters.by_tensor(self.parameters.trained)]

    def pairs(self) -> Iterator[tuple[torch.Tensor, np.ndarray]]:
        """Yields each weight, and each tensor that torch has as state, with its copy here."""
        parameters, states = self.parameters, self.original.state
        yield from parameters.by_tensor(parameters.values)
        for name, flat in self._moments.items():
            for tensor, view in parameters.by_tensor(flat):
                if name in states.get(tensor, ()):
                    yield states[tensor][name], view
        for state in self._states():
            if isinstance(state.get("step"), torch.Tensor):
                yield state["step"], self._state[STEPS : STEPS + 1].reshape(())

    def gradient_pairs(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """Returns the memory of each weight's `grad`, which it makes if need be, with its copy."""
        pairs = []
        for tensor, view in self.parameters.by_tensor(self.parameters.gradients):
            if tensor.grad is None:
                tensor.grad = torch.zeros_like(tensor)
            pairs.append((tensor.grad.detach().numpy(), view))
        return pairs

    def show_last_step(self, gradient_pairs: list[tuple[np.ndarray, np.ndarray]]) -> None:
        """Gives torch what a step leaves beside `pairs`: clipped gradients, and plain counts."""
        for memory, view in gradient_pairs:
            np.multiply(view, np.float32(self.gradient_scale), out=memory)
        for state in self._states():
            if type(state.get("step")) is int:
                state["step"] = self.step_count

    def state_arrays(self) -> list[np.ndarray]:
        """Returns the arrays of the optimizer's whole state. Writing into them sets it."""
        return [self._state, *self._moments.values()]

    def step(self, max_norm: float = math.inf) -> None:
        """Clips the gradients as `clip_grad_norm_` does, and applies them."""
        parameters = self.parameters
        if parameters.lacks_gradients and self._settings["weight_decay"]:
            raise Unsupported("weight decay beside weights that get no gradient and are not frozen")
        optimizers.begin_step(self._state, parameters.gradients, max_norm)
        arrays = parameters.trained, parameters.gradients, *self._moments.values()
        for block in parameters.blocks_in_parallel():
            self._apply(*(array[block] for array in arrays))

    def sync_to_torch(self) -> None:
        """Copies weights and state back into torch."""
        self.parameters.sync_to_torch()
        self._settings["lr"] = self.learning_rate
        if not (steps := self.step_count):
            return
        for name, flat in self._moments.items():
            for tensor, view in self.parameters.by_tensor(flat):
                state = self.original.state[tensor]
                state["step"] = self._step_for_torch(steps)
                state[name] = torch.from_numpy(view.copy())

    def _states(self) -> list[dict[str, Any]]:
        """Torch's state for each weight that it steps. One that was frozen keeps its own."""
        return [self.original.state.get(tensor, {}) for tensor in self.weights]

    def _step_for_torch(self, steps: int) -> Any:
        return torch.tensor(float(steps))

    @abstractmethod
    def _apply(self, *arrays: np.ndarray) -> None:
        """Steps a block of the weights, their gradients and their moments."""


class Adam(Optimizer):
    MOMENTS: ClassVar = {"exp_avg": 0.0, "exp_avg_sq": 0.0}
    SETTINGS = ("betas", "eps", "weight_decay", "decoupled_weight_decay")

    def _apply(self, *arrays: np.ndarray) -> None:
        (weights, gradients, means, squares), settings = arrays, self._settings
        beta1, beta2 = settings["betas"]
        decay = settings["weight_decay"], bool(settings.get("decoupled_weight_decay"))
        optimizers.adam(
            weights, gradients, means, squares, self._state, beta1, beta2, settings["eps"], *decay
        )


class RmsProp(Optimizer):
    MOMENTS: ClassVar = {"square_avg": 0.0}
    SETTINGS = ("alpha", "eps", "weight_decay")

    def _apply(self, *arrays: np.ndarray) -> None:
        weights, gradients, squares = arrays
        alpha, decay = self._settings["alpha"], self._settings["weight_decay"]
        optimizers.rms_prop(
            weights, gradients, squares, self._state, alpha, *self._epsilons(), decay
        )

    def _epsilons(self) -> tuple[float, float]:
        return 0.0, self._settings["eps"]


class TensorFlowRmsProp(RmsProp):
    MOMENTS: ClassVar = {"square_avg": 1.0}

    def _epsilons(self) -> tuple[float, float]:
        return self._settings["eps"], 0.0

    def _step_for_torch(self, steps: int) -> Any:
        return steps


OPTIMIZERS: dict[type, type[Optimizer]] = {
    torch.optim.Adam: Adam,
    torch.optim.AdamW: Adam,
    torch.optim.RMSprop: RmsProp,
    RMSpropTFLike: TensorFlowRmsProp,
}


def optimizer_for(original: torch.optim.Optimizer, parameters: Parameters) -> Optimizer:
    return OPTIMIZERS[type(original)](original, parameters)
