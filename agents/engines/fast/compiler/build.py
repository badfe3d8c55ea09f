"""Compiles one kernel with Numba, into an object file that needs nothing of Numba or Python.

Every kernel has the C signature `int64 f(int64 *block)`. The block holds the arguments: a word for
a number, and for an array its address, shape and strides.
"""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numba
import numpy as np
from llvmlite import binding as llvm
from numba import types
from numba.core import event
from numba.extending import intrinsic, register_jitable

from agentctl.agents.engines.fast.compiler import intrinsics
from agentctl.agents.engines.fast.compiler.language import HELPERS
from agentctl.agents.engines.fast.compiler.target import target_machine

# No exceptions and no reference counts, since both would call into Python.
OPTIONS = {"error_model": "numpy", "_nrt": False}
# A user may have set these to debug an env of their own.
SETTINGS = {"DISABLE_JIT": 0, "BOUNDSCHECK": 0, "DEBUGINFO_DEFAULT": 0}
# Only these instructions of LLVM become calls of the C library, whose rounding differs by system.
LIBRARY_MATH = tuple(f"llvm.{name}" for name in ("exp", "log", "pow", "sin", "cos", "tan"))
_registered: set[Callable[..., Any]] = set()


def build(
    function: Callable[..., Any],
    arguments: Sequence[tuple[str, int]],
    name: str,
    poll: Callable[[], None],
) -> bytes:
    """The object code of `function`, under `name`. `arguments` has each one's dtype and axes.

    It calls `poll` many times a second, which may raise.
    """
    listener = _Poller(poll)
    with _own_settings(), event.install_listener("numba:run_pass", listener):
        for helper in {*HELPERS} - _registered:
            register_jitable(**OPTIONS)(helper)
            _registered.add(helper)
        try:
            entry = _entry(function, [_numba_type(*argument) for argument in arguments])
        finally:
            # Numba may have wrapped what the poll raised.
            if listener.error:
                raise listener.error
    poll()
    return _object_code(entry, name)


def _entry(function: Callable[..., Any], kinds: list[Any]) -> Any:
    compiled = numba.njit(no_cpython_wrapper=True, no_cfunc_wrapper=True, **OPTIONS)(function)
    compiled.compile(tuple(kinds))

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        block, offsets = values[0], iter(range(2**31))

        def word() -> Any:
            return builder.load(builder.gep(block, [intrinsics.INT64(next(offsets))]))

        unpacked = [_unpack(context, builder, kind, word) for kind in kinds]
        return context.make_tuple(builder, signature.return_type, unpacked)

    unpack = intrinsic(lambda typing, block: (types.Tuple(kinds)(block), emit))

    def with_status(block: Any) -> Any:
        return compiled(*unpack(block))

    def without_status(block: Any) -> Any:
        compiled(*unpack(block))
        return 0

    has_status = function.__annotations__["return"] is not None
    signature = types.int64(types.CPointer(types.int64))
    return numba.cfunc(signature, **OPTIONS)(with_status if has_status else without_status)


def _numba_type(dtype: str, axes: int) -> Any:
    number = numba.from_dtype(np.dtype(dtype))
    return types.Array(number, axes, "A") if axes else number


def _unpack(context: Any, builder: Any, kind: Any, word: Callable[[], Any]) -> Any:
    if not isinstance(kind, types.Array):
        return builder.bitcast(word(), context.get_value_type(kind))
    array, element = context.make_array(kind)(context, builder), context.get_data_type(kind.dtype)
    context.populate_array(
        array,
        data=builder.inttoptr(word(), element.as_pointer()),
        shape=[word() for _ in range(kind.ndim)],
        strides=[word() for _ in range(kind.ndim)],
        itemsize=context.get_abi_sizeof(element),
        meminfo=None,
    )
    return array._getvalue()  # noqa: SLF001  Numba's manual on extending it does the same.


def _object_code(entry: Any, name: str) -> bytes:
    module, machine = llvm.parse_assembly(entry.inspect_llvm()), target_machine()
    for value in (*module.functions, *module.global_variables):
        if value.name == entry.native_name:
            value.name = name
        elif not value.is_declaration:
            value.linkage = "internal"
    tuning = llvm.create_pipeline_tuning_options(speed_level=2)
    # Numba has done these, and this round only drops what the entry does not need.
    tuning.loop_vectorization = tuning.loop_unrolling = False
    passes = llvm.create_pass_builder(machine, tuning)
    passes.getModulePassManager().run(module, passes)
    for value in (*module.functions, *module.global_variables):
        is_instruction = value.name.startswith("llvm.") and not value.name.startswith(LIBRARY_MATH)
        if value.is_declaration and not is_instruction:
            raise TypeError(f"The kernel {name} may raise, or calls a library: {value.name}.")
    return bytes(machine.emit_object(module))


@contextmanager
def _own_settings() -> Iterator[None]:
    before = {name: getattr(numba.config, name) for name in SETTINGS}
    vars(numba.config).update(SETTINGS)
    try:
        with warnings.catch_warnings(action="ignore", category=numba.NumbaWarning):
            yield
    finally:
        vars(numba.config).update(before)


class _Poller(event.Listener):  # type: ignore[misc]
    def __init__(self, poll: Callable[[], None]) -> None:
        self._poll = poll
        self.error: Exception | None = None

    def on_start(self, event: Any) -> None:
        try:
            self._poll()
        except Exception as error:
            self.error = error
            raise

    def on_end(self, event: Any) -> None:
        pass
