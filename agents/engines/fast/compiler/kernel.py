"""The `@kernel` decorator. Compiled code checks no bounds, so arguments are checked here."""

import ctypes
import inspect
import re
import threading
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any, Generic, NamedTuple, ParamSpec

import numpy as np

from agentctl.agents.engines.fast.compiler import cache
from agentctl.agents.engines.fast.compiler.language import LANES, ArrayType
from agentctl.agents.engines.fast.compiler.target import load_function
from agentctl.agents.engines.fast.compiler.waiting import while_compiling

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


class _Number(NamedTuple):
    dtype: str


class _Array(NamedTuple):
    name: str
    type: ArrayType
    # A fixed size, or a name that stands for the same size throughout a call.
    axes: tuple[int | str, ...]


class Kernel(Generic[P]):
    """A function that runs as machine code: at once, or whenever the program that records it."""

    def __init__(
        self, function: Callable[P, Any], shapes: str, error: Callable[[], Exception] | None
    ) -> None:
        self._function, self._error = function, error
        self._name = f"{function.__module__.rpartition('.')[2]}_{function.__name__}"
        self._signature = inspect.signature(function)
        self._parameters = _parameters_of(self._signature, shapes)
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
        """Checks the arguments, and returns the call without making it."""
        # A recorded network has thousands of calls, and `Signature.bind` is slow.
        is_whole = not kwargs and len(args) == len(self._parameters)
        values = args if is_whole else self._signature.bind(*args, **kwargs).args
        sizes: dict[str, int] = {}
        words: list[int] = []
        kinds: list[tuple[str, int]] = []
        value: Any
        for parameter, value in zip(self._parameters, values, strict=True):
            if isinstance(parameter, _Number):
                words.append(np.array(value, parameter.dtype).view(np.int64).item())
                kinds.append((parameter.dtype, 0))
                continue
            if not (_has_type(value, parameter.type) and _has_shape(value, parameter.axes, sizes)):
                found = f"{value.dtype}{list(value.shape)}"
                raise TypeError(f"The kernel {self._name} cannot take {found} as {parameter.name}.")
            words += [value.ctypes.data, *value.shape, *value.strides]
            kinds.append((_name_of(value.dtype), value.ndim))
        return Call(self._address(tuple(kinds)), np.array(words, np.int64), values, self._error)

    def compile(self) -> None:
        """Compiles the kernel before any call. It must have no arguments of `Numbers`."""
        kinds: list[tuple[Any, int]] = [
            (each.dtype, 0) if isinstance(each, _Number) else (each.type.dtype, len(each.axes))
            for each in self._parameters
        ]
        self._address(tuple(kinds))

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


def _parameters_of(signature: inspect.Signature, shapes: str) -> list[_Number | _Array]:
    each_shape = iter(re.findall(r"\((.*?)\)", shapes))
    parameters: list[_Number | _Array] = []
    for name, parameter in signature.parameters.items():
        if dtype := _NUMBERS.get(parameter.annotation):
            parameters.append(_Number(dtype))
        else:
            axes = (int(axis) if axis.isdigit() else axis for axis in next(each_shape).split(","))
            parameters.append(_Array(name, parameter.annotation.__metadata__[0], tuple(axes)))
    return parameters


@lru_cache
def _name_of(dtype: np.dtype[Any]) -> str:
    """Returns the type's name, which NumPy works out anew, in Python, each time."""
    return dtype.name


def _has_type(array: np.ndarray, wanted: ArrayType) -> bool:
    if not (array.dtype.isnative and array.flags.aligned):
        return False
    if wanted.is_padded and (array.shape[-1] % LANES or array.strides[-1] != array.itemsize):
        return False
    return wanted.dtype is None or array.dtype == wanted.dtype


def _has_shape(array: np.ndarray, axes: tuple[int | str, ...], sizes: dict[str, int]) -> bool:
    if array.ndim != len(axes):
        return False
    for axis, size in zip(axes, array.shape, strict=True):
        if size != (sizes.setdefault(axis, size) if isinstance(axis, str) else axis):
            return False
    return True
