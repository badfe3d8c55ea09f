"""Any torch module on kernels. Each pass is held to torch's own result on real batches."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import nn

from agentctl.agents.engines.fast.compiler.kernel import is_rehearsal
from agentctl.agents.engines.fast.compiler.language import padded, zeros
from agentctl.agents.engines.fast.compiler.program import recording
from agentctl.agents.engines.fast.graphs import arrays
from agentctl.agents.engines.fast.graphs.lowering import Lowering
from agentctl.agents.engines.fast.graphs.recorder import Recorder, value_of
from agentctl.agents.engines.fast.graphs.stand_ins import standing_in
from agentctl.agents.engines.fast.graphs.unsupported import Unsupported
from agentctl.agents.engines.fast.networks.parameters import Parameters
from agentctl.agents.engines.fast.networks.python_state import state_of
from agentctl.agents.engines.fast.networks.supervisor import Supervisor, Verdict, agree
from agentctl.agents.engines.fast.networks.torch_passes import TorchFunction
from agentctl.agents.envs.state.random_state import separate_randomness

Examples = Callable[[], Sequence[np.ndarray]]
_verdicts: WeakKeyDictionary[Parameters, Verdict] = WeakKeyDictionary()


class Traced:
    """A function of tensors that uses some modules, whose weights `parameters` has.

    The function returns a tensor with a row for each row of its inputs, or a tuple of such.
    `examples` gives three rows of each input, if not every number will do.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        modules: Sequence[nn.Module],
        parameters: Parameters,
        examples: Examples | None = None,
    ) -> None:
        self.function, self.parameters = TorchFunction(function, modules, parameters), parameters
        self.verdict, self._examples = _verdicts.setdefault(parameters, Verdict()), examples
        self.learns = any(grads is not None for _, grads in self.function.copies.values())

    def inputs_like(self, shapes: Sequence[tuple[int, ...]]) -> list[np.ndarray]:
        """Returns made-up inputs of these shapes."""
        if self._examples:
            return [np.resize(*pair) for pair in zip(self._examples(), shapes, strict=True)]
        return [np.random.default_rng(0).random(shape, np.float32) for shape in shapes]

    def mixes_rows(self, shapes: Sequence[tuple[int, ...]]) -> bool:
        """Returns whether a row's outputs depend on the other rows, outside training."""
        batch, results = self.inputs_like([(3, *shape[1:]) for shape in shapes]), []
        for inputs in batch, *([x[row : row + 1] for x in batch] for row in range(3)):
            call = self.function.prepare(inputs, wants_input_grads=False)
            self.function.run(call, is_training=False)
            results.append(torch.cat(call.outputs, 1).detach().numpy())
        return not agree(results[1:], np.split(results[0], 3))


class TracedPass:
    """One batch's way through a traced function. Each of `outputs` has padded rows.

    A pass `has_effects` if it draws random numbers or changes a buffer, as dropout and batch
    normalisation do in training.
    """

    def __init__(
        self,
        traced: Traced,
        inputs: Sequence[np.ndarray],
        spare_columns: int = 0,
        *,
        is_training: bool,
        wants_input_grads: bool = False,
    ) -> None:
        self._traced, self._inputs, function = traced, inputs, traced.function
        shapes = [x.shape for x in inputs]
        self._call = call = function.prepare(
            traced.inputs_like(shapes), wants_input_grads=wants_input_grads
        )
        buffers = [call.tensors[name] for name in function.buffer_names]
        self._recorder = recorder = Recorder([*call.inputs, *call.tensors.values()], buffers)
        with separate_randomness(0):
            with standing_in(function.modules):
                function.run(call, is_training=is_training, within=self._recording(function))
            if any(out.ndim != 2 or len(out) != len(inputs[0]) for out in call.outputs):
                raise Unsupported("features that are not one row for each observation")
            # The collectors value a step in whatever batch suits them, and at any time.
            if not is_training and recorder.has_effects:
                raise Unsupported(
                    f"{function.name}, which draws noise or changes a buffer as it acts"
                )
            if not is_training and is_rehearsal.get() and traced.mixes_rows(shapes):
                raise Unsupported(f"{function.name}, which mixes the observations of a batch")
        given = [(tensor, array, False) for tensor, array in zip(call.inputs, inputs, strict=True)]
        given += [
            (call.tensors[name], values, name in function.buffer_names)
            for name, (values, _) in function.copies.items()
        ]
        self._lowering = Lowering()
        self._lowering.add((value_of(tensor), array, flag) for tensor, array, flag in given)
        self.sizes = [out.shape[1] for out in call.outputs]
        self.outputs = [zeros(len(inputs[0]), padded(size + spare_columns)) for size in self.sizes]
        own = [rows[:, :size] for rows, size in zip(self.outputs, self.sizes, strict=True)]
        self.has_effects = recorder.has_effects
        self._supervisor = Supervisor(
            function,
            traced.verdict,
            inputs,
            own,
            is_training=is_training,
            wants_input_grads=wants_input_grads,
        )
        self._supervisor.watch_forward(self._lowered(call.outputs, own, is_backward=False))

    def backward(
        self, grads: Sequence[np.ndarray], *, sets_weights: bool = True
    ) -> np.ndarray | None:
        """Sets the weights' gradients, and returns that at the first input if it was wanted."""
        call, recorder = self._call, self._recorder
        grads = [rows[:, :size] for rows, size in zip(grads, self.sizes, strict=True)]
        wanted = {
            name: own
            for name, (_, own) in self._traced.function.copies.items()
            if own is not None and sets_weights
        }
        places, at_input = list(wanted.values()), None
        if call.inputs[0].requires_grad:
            rows, size = self._inputs[0].shape
            at_input = zeros(rows, padded(size))
            places.append(at_input[:, :size])
        given = [torch.zeros(rows.shape) for rows in grads]
        recorder.add_inputs(given)
        self._lowering.add((value_of(t), rows, False) for t, rows in zip(given, grads, strict=True))
        found = call.gradients(given, list(wanted), within=recorder.active())
        if any(tensor is None for tensor in found[: len(wanted)]):
            self._traced.parameters.lacks_gradients = True
        calls = self._lowered(found, places, is_backward=True)
        self._supervisor.watch_backward(calls, grads, list(wanted), places)
        return at_input

    @contextmanager
    def _recording(self, function: TorchFunction) -> Iterator[None]:
        before = state_of(function.owners)
        with self._recorder.active():
            yield
        for what, now in state_of(function.owners).items():
            if before.get(what) != now:
                raise Unsupported(f"a forward pass that changes {what}")

    def _lowered(
        self, results: Sequence[Any], places: Sequence[np.ndarray], *, is_backward: bool
    ) -> Any:
        """Returns the calls for the newest operations, which leave the results in their places."""
        recorder = self._recorder
        with recording() as calls:
            self._lowering.lower(recorder.take_nodes(), is_backward=is_backward)
            for tensor, place in zip(results, places, strict=True):
                if tensor is not None and recorder.varies(tensor):
                    arrays.copy(self._lowering.array(value_of(tensor)), place)
                else:
                    arrays.copy(0.0 if tensor is None else tensor.detach().numpy(), place)
        return calls
