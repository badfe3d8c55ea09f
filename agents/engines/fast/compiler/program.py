"""Records calls of kernels once, to run them again and again in one call from Python.

    with Program() as program:
        product(out, a, b, bias)   # Noted, with these very arrays. Nothing is computed yet.
    program.run()                  # Computes `out` from what `a` and `b` hold now.

Only kernels are recorded. NumPy code within the block runs once, and a number stays as it was. So
what changes from run to run, such as a learning rate, is passed as an array of one.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Self

import numpy as np

from agentctl.agents.engines.fast.compiler.kernel import (
    Call,
    is_rehearsal,
    kernel,
    recorded_calls,
)
from agentctl.agents.engines.fast.compiler.language import call_row


class Program:
    """Recorded calls of kernels. While one that `is_brief` runs, Python's other threads wait."""

    run: Callable[[], None]
    # The same as one call, for a table of other calls.
    call: Call

    def __init__(self, *, is_brief: bool = False) -> None:
        self._is_brief = is_brief

    def __enter__(self) -> Self:
        self._calls: list[Call] = []
        self._token = recorded_calls.set(self._calls)
        return self

    def __exit__(self, kind: type | None, *error: object) -> None:
        recorded_calls.reset(self._token)
        if kind is None:
            self.call = in_sequence(self._calls)
            self.run = runner(self.call, is_brief=self._is_brief)


@contextmanager
def recording() -> Iterator[list[Call]]:
    """Notes the block's calls in a list of their own."""
    calls: list[Call] = []
    token = recorded_calls.set(calls)
    try:
        yield calls
    finally:
        recorded_calls.reset(token)


@contextmanager
def rehearsing() -> Iterator[None]:
    """A block whose programs are never run, so nothing is compiled for them."""
    token = is_rehearsal.set(True)
    try:
        with recording():
            yield
    finally:
        is_rehearsal.reset(token)


class CallTable:
    """Calls as compiled code finds them: rows of two addresses, a kernel's and its arguments'."""

    def __init__(self, calls: Sequence[Call]) -> None:
        self.calls = calls
        self.rows = np.array([(call.address, call.block.ctypes.data) for call in calls], np.int64)
        self.address: int = self.rows.ctypes.data


def in_sequence(calls: Sequence[Call]) -> Call:
    """Returns one call that makes the given calls in order."""
    table = CallTable(calls)
    call = _run_rows.bind(table.address, len(calls))
    return Call(call.address, call.block, (table,), None)


@kernel("")
def _run_rows(table: int, count: int) -> int:
    """Runs a table of calls. Returns 0, or the number of the row that failed, from 1."""
    for row in range(count):
        if call_row(table, row):
            return row + 1
    return 0


def runner(whole: Call, *, is_brief: bool = False) -> Callable[[], None]:
    """Returns what makes the calls of a sequence, and raises the error of one that fails."""
    function = whole.function(is_brief=is_brief)

    def run() -> None:
        if failed := function():
            raise whole.arguments[0].calls[failed - 1].error()

    return run
