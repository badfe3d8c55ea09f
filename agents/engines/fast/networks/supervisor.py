"""Holds recorded passes to torch's own results, and lets torch take over where they differ."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from agentctl.agents.engines.fast.compiler.kernel import Call
from agentctl.agents.engines.fast.compiler.python_calls import Supervised, record
from agentctl.agents.engines.fast.compiler.waiting import notify
from agentctl.agents.engines.fast.networks.torch_passes import TorchFunction, as_tensor

# How far results may be from torch's, as a share of their length. Rounding can open a ReLU, which
# moves a gradient by far more than it does an output.
OUTPUT_TOLERANCE, GRADIENT_TOLERANCE = 1e-3, 5e-2
# A result that should be 0 is all rounding. So this much always passes, and for a gradient this
# share of the longest one.
OUTPUT_NOISE, GRADIENT_NOISE = 1e-5, 1e-4
# After each check of a forward pass, the next waits so many times as long, up to a limit.
BACKOFF, MAX_UNCHECKED = 8, 1024


class Verdict:
    """Whether the kernels are right, for all recorded passes that use one set of weights."""

    def __init__(self) -> None:
        self.is_right = True
        # Those of the forward passes, each of which brings its backward pass along.
        self.countdowns: list[np.ndarray] = []

    def find_wrong(self, what: str) -> None:
        self.is_right = False
        for countdown in self.countdowns:
            countdown[...] = 0
        notify(
            f"The fast engine's {what} differ from torch's. So torch computes that part from "
            "here on, which is slower."
        )


class Supervisor:
    """Checks one pass: at its first batch, before any update, and now and then later."""

    def __init__(
        self,
        function: TorchFunction,
        verdict: Verdict,
        inputs: Sequence[np.ndarray],
        outputs: Sequence[np.ndarray],
        *,
        is_training: bool,
        wants_input_grads: bool,
    ) -> None:
        self._function, self._verdict = function, verdict
        self._inputs, self._outputs = inputs, outputs
        self._is_training, self._wants_input_grads = is_training, wants_input_grads
        self._wait, self._awaits_backward = 1, False
        self._backward: Supervised | None = None

    def watch_forward(self, calls: Sequence[Call]) -> None:
        self._forward = Supervised(calls, self._check_forward)
        self._verdict.countdowns.append(self._forward.countdown)
        record(self._forward.call)

    def watch_backward(
        self,
        calls: Sequence[Call],
        grads: Sequence[np.ndarray],
        names: Sequence[str],
        places: Sequence[np.ndarray],
    ) -> None:
        """Records a backward pass's calls, to be checked against torch's gradients.

        `places` take the gradients at the named weights, and then any at the input.
        """

        def check() -> None:
            found = self._call.gradients(list(map(as_tensor, grads)), names)
            if self._hold(backward, places, found, "gradients"):
                self._awaits_backward, backward.countdown[...] = False, np.iinfo(np.int64).max
                del self._call

        self._backward = backward = Supervised(calls, check)
        self._awaits_backward = True
        record(backward.call)

    def _check_forward(self) -> None:
        function, generator = self._function, torch.get_rng_state()
        call = function.prepare(self._inputs, wants_input_grads=self._wants_input_grads)
        function.run(call, is_training=self._is_training)
        if self._verdict.is_right:
            torch.set_rng_state(generator)
        places = [*self._outputs, *(function.copies[name][0] for name in function.buffer_names)]
        found = [*call.outputs, *(call.tensors[name] for name in function.buffer_names)]
        if self._hold(self._forward, places, found, "outputs") and not self._awaits_backward:
            self._forward.countdown[...] = self._wait = min(self._wait * BACKOFF, MAX_UNCHECKED)
        elif self._backward:
            self._call, self._backward.countdown[...] = call, 0

    def _hold(
        self, kernels: Supervised, places: Sequence[np.ndarray], found: Sequence[Any], what: str
    ) -> bool:
        """Fills the places, with the kernels' results if they are torch's. Returns whether so."""
        wanted = [0.0 if tensor is None else tensor.detach().numpy() for tensor in found]
        if self._verdict.is_right:
            kernels.run()
            if agree(places, wanted, are_gradients=what == "gradients"):
                return True
            self._verdict.find_wrong(f"{what} for {self._function.name}")
        for place, numbers in zip(places, wanted, strict=True):
            place[...] = numbers
        return False


def agree(ours: Sequence[Any], theirs: Sequence[Any], *, are_gradients: bool = False) -> bool:
    """Returns whether each of some results is the same in both, but for rounding."""
    with np.errstate(all="ignore"):
        lengths = [np.linalg.norm(np.ravel(each)) for each in theirs]
        errors = [np.linalg.norm(np.ravel(a - b)) for a, b in zip(ours, theirs, strict=True)]
    # Where torch has NaN or infinity, the training has its own way to fail.
    finite = [pair for pair in zip(errors, lengths, strict=True) if np.isfinite(pair[1])]
    tolerance, noise = OUTPUT_TOLERANCE, OUTPUT_NOISE
    if are_gradients:
        longest = max((length for _, length in finite), default=0)
        tolerance, noise = GRADIENT_TOLERANCE, GRADIENT_NOISE * (longest + GRADIENT_NOISE)
    return all(error <= tolerance * length + noise for error, length in finite)
