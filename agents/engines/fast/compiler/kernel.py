"""The `@kernel` decorator. Compiled code checks no bounds, so arguments are checked here."""

import ctypes
import inspect
import re
import threading
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic, ParamSpec

import numpy as np

from agentctl.agents.engines.fast.compiler import cache
from agentctl.agents.engines.fast.compiler.language import LANES, ArrayType
from agentctl.agents.engines.fast.compiler.target import load_function
from agentctl.agents.engines.fast.compiler.waiting import (
    while_compiling,
)

P = ParamSpec("P")
# The first runs without the interpreter's lock. Neither names its argument, which ctypes would
# then convert at each call.
_FUNCTION, _BRIEF_FUNCTION = ctypes.CFUNCTYPE(ctypes.c_int64), ctypes.PYFUNCTYPE(ctypes.c_int64)
_NUMBERS = {int: "int64", bool: "int64", float: "float64"}
_loading = threading.RLock()


@dataclass(frozen=True)
class Call:
    """A kernel with its arguments. It keeps them alive, since `block` has only addresses."""

    address: int
    block: np.ndarray
    arguments: tuple[Any, ...]
    error: Callable[[], Exception] | None

    def function(self, *, is_brief: bool = False) -> Callable[[], int]:
        """Returns a function that makes the call and gives its status, while this object lives.

        One that `is_brief` keeps the interpreter's lock, which costs as much to hand over.
        """
        block = ctypes.byref(ctypes.c_int64.from_address(self.block.ctypes.data))
        return partial((_BRIEF_FUNCTION if is_brief else _FUNCTION)(self.address), block)


# While a program is being recorded, the list of its calls.
recorded_calls: ContextVar[list[Call] | None] = ContextVar("recorded_calls", default=None)
# Whether calls are only recorded to see if that can be done, and so need no machine code.
is_rehearsal = ContextVar("is_rehearsal", default=False)


class Kernel(Generic[P]):
    """A function that runs as machine code: at once, or whenever the program that records it."""

    def __init__(
        self, function: Callable[P, Any], shapes: str, error: Callable[[], Exception] | None
    ) -> None:
        self._function, self._error = function, error
        self._name = f"{function.__module__.rpartition('.')[2]}_{function.__name__}"
        self._signature = inspect.signature(function)
        self._shapes = [shape.split(",") for shape in re.findall(r"\((.*?)\)", shapes)]
        self._addresses: dict[tuple[tuple[str, int], ...], int] = {}

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> None:
        call = self.bind(*args, **kwargs)
        if (calls := recorded_calls.get()) is not None:
            calls.append(call)
        elif call.function()() and call.error:
            raise call.error()

    def interpret(self, *arrays: np.ndarray) -> None:
        """Runs a kernel of flat arrays as plain Python, where there may be no compiler."""
        function: Callable[..., Any] = self._function
        # Their items are Python's numbers, which are many times faster than NumPy's.
        function(*(array.data for array in arrays))

    def bind(self, *args: P.args, **kwargs: P.kwargs) -> Call:
        values = self._signature.bind(*args, **kwargs).args
        shapes, sizes = iter(self._shapes), dict[str, int]()
        words: list[int] = []
        kinds: list[tuple[str, int]] = []
        for (name, parameter), value in zip(
            self._signature.parameters.items(), values, strict=True
        ):
            if dtype := _NUMBERS.get(parameter.annotation):
                words.append(np.array(value, dtype).view(np.int64).item())
                kinds.append((dtype, 0))
                continue
            (array_type,), axes = parameter.annotation.__metadata__, next(shapes)
            if not (_has_type(value, array_type) and _has_shape(value, axes, sizes)):
                found = f"{value.dtype}{list(value.shape)}"
                raise TypeError(f"The kernel {self._name} cannot take {found} as {name}.")
            words += [value.ctypes.data, *value.shape, *value.strides]
            kinds.append((value.dtype.name, value.ndim))
        return Call(self._address(tuple(kinds)), np.array(words, np.int64), values, self._error)

    def compile(self) -> None:
        """Compiles the kernel before any call. It must have no arguments of `Numbers`."""
        shapes, annotations = iter(self._shapes), self._signature.parameters.values()
        self._address(
            tuple(
                (_NUMBERS[kind], 0)
                if kind in _NUMBERS
                else (kind.__metadata__[0].dtype, len(next(shapes)))
                for kind in (parameter.annotation for parameter in annotations)
            )
        )

    def _address(self, kinds: tuple[tuple[str, int], ...]) -> int:
        if is_rehearsal.get():
            return 0
        with _loading:
            if kinds not in self._addresses:
                types = "".join(np.dtype(dtype).str[1:] for dtype, _ in kinds)
                name = f"{self._name}_{types}"
                code = cache.object_code(name, partial(self._build, kinds, name), while_compiling)
                self._addresses[kinds] = load_function(code, name)
            return self._addresses[kinds]

    def _build(self, kinds: tuple[tuple[str, int], ...], name: str) -> bytes:
        while_compiling()
        try:
            from agentctl.agents.engines.fast.compiler.build import build
        except Exception as error:
            # The engine was chosen on the strength of the kernels that were in the cache.
            reason = cache.explain_failure(error)
            raise RuntimeError(f"The fast engine {reason}. Use --engine stock.") from error
        return build(self._function, kinds, name, while_compiling)


def kernel(
    shapes: str, error: Callable[[], Exception] | None = None
) -> Callable[[Callable[P, Any]], Kernel[P]]:
    """Makes a kernel of a function. `shapes` names the axes of its arrays, as "(n,k) (k) (1)".

    Equal names are equal sizes. A function that returns True has failed, which raises `error()`.
    """
    return lambda function: Kernel(function, shapes, error)


def _has_type(array: np.ndarray, wanted: ArrayType) -> bool:
    if not (array.dtype.isnative and array.flags.aligned):
        return False
    if wanted.is_padded and (array.shape[-1] % LANES or array.strides[-1] != array.itemsize):
        return False
    return wanted.dtype is None or array.dtype == wanted.dtype


def _has_shape(array: np.ndarray, axes: list[str], sizes: dict[str, int]) -> bool:
    return array.ndim == len(axes) and all(
        size == (int(axis) if axis.isdigit() else sizes.setdefault(axis, size))
        for axis, size in zip(axes, array.shape, strict=True)
    )
