"""Puts calls of Python functions among a program's kernels."""

import ctypes
from collections.abc import Callable, Generator, Sequence
from typing import Any

import numpy as np

from agentctl.agents.engines.fast.compiler.kernel import Call, kernel, recorded_calls
from agentctl.agents.engines.fast.compiler.language import Ints, call_row
from agentctl.agents.engines.fast.compiler.program import CallTable, in_sequence, runner

_CALLBACK = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p)


def python_call(function: Callable[[], object]) -> Call:
    """Returns a call that runs the function, and fails with whatever that raises."""
    raised: list[Any] = []

    # A generator is resumed inside its `try`. A function would meet a pending Ctrl-C before that,
    # and ctypes would print it and go on.
    def calls() -> Generator[int, object, None]:
        status = 0
        while True:
            try:
                while True:
                    yield status
                    function()
                    status = 0
            except GeneratorExit:
                return
            except BaseException as error:
                raised[:], status = [error], 1

    next(generator := calls())
    callback = _CALLBACK(generator.send)
    address = ctypes.cast(callback, ctypes.c_void_p).value
    assert address
    return Call(address, np.zeros(1, np.int64), (callback,), lambda: raised[0])


def record(call: Call) -> None:
    """Adds the call to the program that is being recorded. Outside one, it runs at once."""
    if (calls := recorded_calls.get()) is not None:
        calls.append(call)
    else:
        runner(in_sequence([call]))()


class Supervised:
    """Some calls, in whose place `supervisor` runs whenever `countdown` is at 0, as at first."""

    def __init__(self, calls: Sequence[Call], supervisor: Callable[[], None]) -> None:
        whole, instead = in_sequence(calls), python_call(supervisor)
        self.run = runner(whole)
        state, table = np.zeros(2, np.int64), CallTable([whole, instead])
        self.countdown, chosen = state[:1], _choose.bind(state, table.address)

        def error() -> Exception:
            failed = calls[state[1] - 1] if state[1] else instead
            assert failed.error
            return failed.error()

        self.call = Call(chosen.address, chosen.block, (state, table), error)


@kernel("(2)")
def _choose(state: Ints, table: int) -> bool:
    """Runs the supervisor if the countdown is at 0, and otherwise the calls that it watches.

    `state` has the countdown, and takes the status of the table's first row.
    """
    state[1] = 0
    if not state[0]:
        return bool(call_row(table, 1))
    state[0] -= 1
    state[1] = call_row(table, 0)
    return bool(state[1])
