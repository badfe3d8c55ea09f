"""Torch's own passes on the kernels' weights: to record them, and to check the kernels."""

import pickle
import random
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import nn

from agentctl.agents.engines.fast.compiler.kernel import Call
from agentctl.agents.engines.fast.compiler.python_calls import Supervised, record
from agentctl.agents.engines.fast.compiler.waiting import notify
from agentctl.agents.engines.fast.graphs.unsupported import Unsupported
from agentctl.agents.engines.fast.networks.parameters import Parameters

# How far results may be from torch's, as a share of their length. Rounding can open a ReLU, which
# moves a gradient by far more than it does an output.
OUTPUT_TOLERANCE, GRADIENT_TOLERANCE = 1e-3, 5e-2
# A result that should be 0 is all rounding. It is measured against the others, or against 1.
NOISE = 1e-4
# After each check of a forward pass, the next waits so many times as long, up to a limit.
BACKOFF, MAX_UNCHECKED = 8, 1024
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
        """Returns those at the named weights, and then at the first input if that takes any."""
        wanted = [self.tensors[name] for name in names]
        wanted += [tensor for tensor in self.inputs[:1] if tensor.requires_grad]
        pairs = [pair for pair in zip(self.outputs, grads, strict=True) if pair[0].requires_grad]
        if not (wanted and pairs):
            return [None] * len(wanted)
        outputs, given = zip(*pairs, strict=True)
        with within:
            return torch.autograd.grad(outputs, wanted, given, allow_unused=True)


class TorchFunction:
    """A function that uses some modules, run on copies of their weights. It leaves no trace."""

    def __init__(
        self, function: Callable[..., Any], modules: Sequence[nn.Module], parameters: Parameters
    ) -> None:
        self._function, self._roots = function, nn.ModuleList(modules)
        self.name, self.modules = type(modules[0]).__name__, list(self._roots.modules())
        self.buffer_names = [*dict(self._roots.named_buffers())]
        named = dict([*self._roots.named_parameters(), *self._roots.named_buffers()])
        self._names = {id(tensor): name for name, tensor in named.items()}
        self._types = {name: tensor.dtype for name, tensor in named.items()}
        # The kernels' values and gradients of each tensor.
        self.copies = {name: parameters.copy_of(tensor) for name, tensor in named.items()}
        # False once the kernels have given other results than torch, which then takes over.
        self.trusts_kernels = True

    def prepare(self, inputs: Sequence[np.ndarray], *, wants_input_grads: bool) -> TorchCall:
        with torch.inference_mode(False):
            tensors = {
                name: _tensor(values).to(self._types[name]).requires_grad_(grads is not None)
                for name, (values, grads) in self.copies.items()
            }
            return TorchCall(
                [_tensor(x).requires_grad_(wants_input_grads) for x in inputs], tensors
            )

    def run(
        self, call: TorchCall, *, is_training: bool, within: AbstractContextManager[Any] = _NOTHING
    ) -> None:
        """Fills in the call's outputs. It raises Unsupported if the function keeps other state."""
        with _running, torch.inference_mode(False), torch.enable_grad(), self._with(call.tensors):
            self._roots.train(is_training)
            before = _state_of(self.modules)
            with within:
                outputs = self._function(*call.inputs)
            now = _state_of(self.modules)
        changed = [what for what in now if before.get(what) != now[what]]
        if changed and within is not _NOTHING:
            raise Unsupported(f"a forward pass that changes {changed[0]}")
        call.outputs = list(outputs) if isinstance(outputs, tuple) else [outputs]

    @contextmanager
    def _with(self, tensors: dict[str, torch.Tensor]) -> Iterator[None]:
        """Lends the modules other tensors, and then puts all their attributes back.

        Torch's `functional_call` would leave those in a module that has two names.
        """
        saved = [(vars(module), dict(vars(module))) for module in self.modules]
        try:
            for attributes, _ in saved:
                for kind in ("_parameters", "_buffers"):
                    attributes[kind] = {
                        key: None if own is None else tensors[self._names[id(own)]]
                        for key, own in attributes[kind].items()
                    }
            yield
        finally:
            for attributes, before in saved:
                for name in attributes.keys() - before.keys():
                    del attributes[name]
                attributes.update(before)


def _tensor(array: np.ndarray) -> torch.Tensor:
    return torch.from_numpy(np.array(array, order="C"))


def _state_of(modules: Sequence[nn.Module]) -> dict[str, Any]:
    """Returns what tells if a forward pass has changed anything in Python, by its description."""
    state: dict[str, Any] = {
        "the state of Python's random numbers": random.getstate(),
        "the state of NumPy's random numbers": pickle.dumps(np.random.get_state()),
    }
    for module in modules:
        for name, value in vars(module).items():
            # An LSTM notes the weights that it was given.
            if not name.startswith("_flat_weight"):
                what = f"{type(module).__name__}.{name}"
                state[what] = [*state.get(what, ()), _fingerprint(value)]
    return state


def _fingerprint(value: Any) -> Any:
    if isinstance(value, np.random.Generator):
        return repr(value.bit_generator.state)
    if isinstance(value, np.ndarray):
        return value.tobytes()
    items = value.values() if isinstance(value, dict) else value
    is_container = isinstance(value, dict | list | set | deque)
    return id(value), [*map(id, items)] if is_container else None


class Supervisor:
    """Holds one pass to torch's: at its first batch, before any update, and now and then later.

    Where they differ, torch does the function's passes from then on.
    """

    def __init__(
        self,
        function: TorchFunction,
        inputs: Sequence[np.ndarray],
        outputs: Sequence[np.ndarray],
        *,
        is_training: bool,
        wants_input_grads: bool,
    ) -> None:
        self._function, self._inputs, self._outputs = function, inputs, outputs
        self._is_training, self._wants_input_grads = is_training, wants_input_grads
        self._wait, self._awaits_backward = 1, False

    def watch_forward(self, calls: Sequence[Call]) -> None:
        self._forward = Supervised(calls, self._check_forward)
        record(self._forward.call)

    def watch_backward(
        self,
        calls: Sequence[Call],
        grads: Sequence[np.ndarray],
        names: Sequence[str],
        places: Sequence[np.ndarray],
    ) -> None:
        """`places` take the gradients at the named weights, and then any at the input."""

        def check() -> None:
            found = self._call.gradients(list(map(_tensor, grads)), names)
            self._hold(self._backward, places, found, GRADIENT_TOLERANCE, "gradients")
            if self._function.trusts_kernels:
                self._awaits_backward = False
                self._backward.skip(np.iinfo(np.int64).max)
                del self._call

        self._backward, self._awaits_backward = Supervised(calls, check), True
        record(self._backward.call)

    def _check_forward(self) -> None:
        function, generator = self._function, torch.get_rng_state()
        self._call = call = function.prepare(
            self._inputs, wants_input_grads=self._wants_input_grads
        )
        function.run(call, is_training=self._is_training)
        if function.trusts_kernels:
            torch.set_rng_state(generator)
        places = [*self._outputs, *(function.copies[name][0] for name in function.buffer_names)]
        found = [*call.outputs, *(call.tensors[name] for name in function.buffer_names)]
        self._hold(self._forward, places, found, OUTPUT_TOLERANCE, "outputs")
        if not function.trusts_kernels and hasattr(self, "_backward"):
            self._backward.skip(0)
        elif function.trusts_kernels and not self._awaits_backward:
            self._wait = min(self._wait * BACKOFF, MAX_UNCHECKED)
            self._forward.skip(self._wait)

    def _hold(
        self,
        kernels: Supervised,
        places: Sequence[np.ndarray],
        found: Sequence[Any],
        tolerance: float,
        what: str,
    ) -> None:
        """Leaves the kernels' results in the places if they are torch's, and else torch's."""
        function = self._function
        wanted = [0.0 if tensor is None else tensor.detach().numpy() for tensor in found]
        if function.trusts_kernels:
            kernels.run()
            if _agree(places, wanted, tolerance):
                return
            function.trusts_kernels = False
            notify(
                f"The fast engine's {what} for {function.name} differ from torch's. So torch "
                "computes that part from here on, which is slower."
            )
        for place, numbers in zip(places, wanted, strict=True):
            place[...] = numbers


def _agree(ours: Sequence[np.ndarray], theirs: Sequence[Any], tolerance: float) -> bool:
    with np.errstate(all="ignore"):
        lengths = [np.linalg.norm(np.ravel(each)) for each in theirs]
        errors = [np.linalg.norm(np.ravel(a - b)) for a, b in zip(ours, theirs, strict=True)]
    # Where torch has NaN or infinity, the training has its own way to fail.
    finite = [pair for pair in zip(errors, lengths, strict=True) if np.isfinite(pair[1])]
    noise = NOISE * max((length for _, length in finite), default=0) + NOISE**2
    return all(error <= tolerance * length + noise for error, length in finite)
