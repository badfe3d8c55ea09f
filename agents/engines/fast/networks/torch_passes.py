"""Torch's own passes on the kernels' weights: to record them, and to check the kernels."""

import threading
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import nn

from agentctl.agents.engines.fast.networks.parameters import Parameters
from agentctl.agents.engines.fast.networks.python_state import kept_as_they_are, owners_in

_TENSORS = "_parameters", "_buffers"
_NOTHING = nullcontext()
# A module has other weights while it runs here, and acting may go on beside an update.
_running = threading.RLock()


@dataclass
class TorchCall:
    """The tensors of one pass in torch. `tensors` has the weights and buffers, by their names."""

    inputs: list[torch.Tensor]
    tensors: dict[str, torch.Tensor]
    outputs: list[torch.Tensor] = field(default_factory=list)

    def gradients(
        self,
        grads: Sequence[torch.Tensor],
        names: Sequence[str],
        within: AbstractContextManager[Any] = _NOTHING,
    ) -> Sequence[torch.Tensor | None]:
        """Returns the gradients at the named weights, then at the first input if it has any."""
        wanted = [self.tensors[name] for name in names]
        wanted += [tensor for tensor in self.inputs[:1] if tensor.requires_grad]
        pairs = [pair for pair in zip(self.outputs, grads, strict=True) if pair[0].requires_grad]
        if not (wanted and pairs):
            return [None] * len(wanted)
        outputs, given = zip(*pairs, strict=True)
        with within:
            return torch.autograd.grad(outputs, wanted, given, allow_unused=True)


class TorchFunction:
    """A function that uses some modules, run on copies of their weights."""

    def __init__(
        self, function: Callable[..., Any], modules: Sequence[nn.Module], parameters: Parameters
    ) -> None:
        self._function, self._roots = function, nn.ModuleList(modules)
        self.name, self.modules = type(modules[0]).__name__, list(self._roots.modules())
        self.owners = owners_in(self.modules)
        self.buffer_names = [*dict(self._roots.named_buffers())]
        named = dict([*self._roots.named_parameters(), *self._roots.named_buffers()])
        self._names = {id(tensor): name for name, tensor in named.items()}
        self._types = {name: tensor.dtype for name, tensor in named.items()}
        # The kernels' values and gradients of each tensor.
        self.copies = {name: parameters.copy_of(tensor) for name, tensor in named.items()}

    def prepare(self, inputs: Sequence[np.ndarray], *, wants_input_grads: bool) -> TorchCall:
        with torch.inference_mode(False):
            tensors = {
                name: as_tensor(values).to(self._types[name]).requires_grad_(grads is not None)
                for name, (values, grads) in self.copies.items()
            }
            return TorchCall(
                [as_tensor(x).requires_grad_(wants_input_grads) for x in inputs], tensors
            )

    def run(
        self, call: TorchCall, *, is_training: bool, within: AbstractContextManager[Any] = _NOTHING
    ) -> None:
        """Fills in the call's outputs, and leaves the modules as they were.

        Torch's `functional_call` would leave the call's tensors in a module that has two names.
        """
        kept = kept_as_they_are(self.owners)
        with _running, torch.inference_mode(False), torch.enable_grad(), kept:
            for members in (vars(module)[kind] for module in self.modules for kind in _TENSORS):
                own = {key: id(tensor) for key, tensor in members.items() if tensor is not None}
                members |= {key: call.tensors[self._names[known]] for key, known in own.items()}
            self._roots.train(is_training)
            with within:
                outputs = self._function(*call.inputs)
        call.outputs = list(outputs) if isinstance(outputs, tuple) else [outputs]


def as_tensor(array: np.ndarray) -> torch.Tensor:
    """Returns a contiguous copy."""
    return torch.from_numpy(np.array(array, order="C"))
