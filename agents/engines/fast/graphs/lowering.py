"""Turns recorded operations into calls of kernels, on arrays in layouts of its own choice."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import as_strided

from agentctl.agents.engines.fast.compiler.language import zeros
from agentctl.agents.engines.fast.graphs import arrays
from agentctl.agents.engines.fast.graphs.operations import OPERATIONS, Context
from agentctl.agents.engines.fast.graphs.recorder import Node, Value
from agentctl.agents.engines.fast.graphs.unsupported import Unsupported


@dataclass
class _Home:
    """Where the numbers of a storage are: `array` is the tensor `value`, which covers all in use.

    Only one that `is_written` changes in place, and so no other home may share its memory.
    """

    value: Value
    array: np.ndarray
    is_written: bool = False
    is_given: bool = False
    # The same numbers in torch's layout, for the views that `array` does not have.
    flat: np.ndarray | None = None

    def view(self, wanted: Value) -> np.ndarray | None:
        """Returns a part of the storage as a view of the array, if it has one."""
        if wanted[1:4] == self.value[1:4]:
            return self.array
        places = np.zeros(max(_extent(self.value), _extent(wanted)), np.int64)
        _part(places, self.value)[...] = arrays.offsets(self.array).reshape(self.array.shape)
        places = _part(places, wanted)
        first = int(places.flat[0])
        strides = [
            int(places[(0,) * axis + (1,)].flat[0]) - first if size > 1 else 0
            for axis, size in enumerate(places.shape)
        ]
        start = as_strided(self.array, [2], [first])[1:]
        found = as_strided(start, wanted.shape, strides)
        return found if np.array_equal(arrays.offsets(found) + first, places.ravel()) else None

    def as_in_torch(self) -> np.ndarray:
        """Returns the flat storage. Its first call records a copy."""
        if self.flat is None:
            self.flat = zeros(_extent(self.value))
            arrays.copy(self.array, _part(self.flat, self.value))
        return self.flat


class Lowering:
    """The arrays of one pass, forwards and backwards."""

    def __init__(self) -> None:
        self._homes: dict[int, _Home] = {}

    def add(self, given: Iterable[tuple[Value, np.ndarray, bool]]) -> None:
        """Takes the arrays of some inputs, each with whether it may be written."""
        self._homes |= {
            value.storage: _Home(value, array, is_written, is_given=True)
            for value, array, is_written in given
        }

    def array(self, value: Value) -> np.ndarray:
        """Returns the array that holds a tensor at this point of the program."""
        if not math.prod(value.shape):
            return zeros(*value.shape)
        home = self._homes[value.storage]
        found = home.view(value)
        return _part(home.as_in_torch(), value) if found is None else found

    def lower(self, nodes: Iterable[Node], *, is_backward: bool = False) -> None:
        """Records the kernels of these operations."""
        for node in nodes:
            for storage, numbers in node.constants.items():
                self._homes[storage] = _Home(_flat(storage, len(numbers)), numbers)
            try:
                self._lower(node, is_backward)
            except Unsupported as error:
                raise Unsupported(f"{error}{node.place}") from None

    def _lower(self, node: Node, is_backward: bool) -> None:
        written: list[np.ndarray] = []

        def resolve(argument: object) -> object:
            if isinstance(argument, Value):
                array = self.array(argument)
                if array.size and self._homes[argument.storage].is_written:
                    written.append(array)
                return array
            return list(map(resolve, argument)) if type(argument) in (list, tuple) else argument  # type: ignore[call-overload]

        first = next(filter(None, node.results))
        context = Context(first.shape, first.strides, first.dtype, is_backward)
        keywords = {key: resolve(value) for key, value in node.kwargs.items()}
        found = OPERATIONS[node.name](context, *map(resolve, node.args), **keywords)
        for value, array in zip(
            node.results, found if type(found) is tuple else [found], strict=True
        ):
            if value is None or not math.prod(value.shape):
                continue
            if any(np.may_share_memory(array, other) for other in written):
                array = arrays.copy(array)
            if array.size == math.prod(value.shape) and array.ndim != len(value.shape):
                lone = tuple(axis for axis, size in enumerate(value.shape) if size == 1)
                array = np.expand_dims(array.squeeze(), lone)
            array = np.broadcast_to(array, value.shape)
            if node.is_in_place:
                self._write(value, array)
            else:
                self._homes[value.storage] = _Home(value, array)

    def _write(self, value: Value, array: np.ndarray) -> None:
        home = self._homes[value.storage]
        if not home.is_given and math.prod(value.shape) == home.array.size:
            self._homes[value.storage] = _Home(value, array)
            return
        if not home.is_written:
            # Earlier results may be views of the flat copy too.
            home.flat = None
            flat = home.as_in_torch()
            home = self._homes[value.storage] = _Home(_flat(value.storage, len(flat)), flat, True)
        if (target := home.view(value)) is None:
            raise Unsupported("this change to a part of a buffer")
        arrays.copy(array, target)
        home.flat = None


def _flat(storage: int, size: int) -> Value:
    return Value(storage, 0, (size,), (1,), None)  # type: ignore[arg-type]


def _extent(value: Value) -> int:
    pairs = zip(value.shape, value.strides, strict=True)
    return value.offset + 1 + sum((size - 1) * stride for size, stride in pairs)


def _part(flat: np.ndarray, value: Value) -> np.ndarray:
    assert _extent(value) <= len(flat)
    return as_strided(flat[value.offset :], value.shape, [s * flat.itemsize for s in value.strides])
