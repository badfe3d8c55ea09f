"""What happens while the fast engine sets itself up: the user is told, and a stop is answered."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from agentctl.agents.errors import Stopped
from agentctl.agents.events import Emit, Notice, ShouldStop, Waiting

COMPILING = "Compiling the fast engine's kernels. Later runs on this machine reuse them."


class _Wait:
    """One job's way to its user, who is told only once."""

    def __init__(self, emit: Emit, should_stop: ShouldStop) -> None:
        self._emit, self._should_stop, self._has_told = emit, should_stop, False

    def tell(self) -> None:
        if not self._has_told:
            self._has_told = True
            self._emit(Waiting(COMPILING))

    def notify(self, text: str) -> None:
        self._emit(Notice(text))

    def check_for_stop(self) -> None:
        if self._should_stop():
            raise Stopped


def _print(event: Any) -> None:
    print(event.text, file=sys.stderr)


_OUTSIDE_JOBS = _Wait(_print, lambda: False)
_wait: ContextVar[_Wait] = ContextVar("wait", default=_OUTSIDE_JOBS)


@contextmanager
def reporting_compiles(emit: Emit, should_stop: ShouldStop) -> Iterator[None]:
    """Makes compiling within the block emit an event, and raise Stopped when asked to."""
    token = _wait.set(_Wait(emit, should_stop))
    try:
        yield
    finally:
        _wait.reset(token)


def while_compiling() -> None:
    """Tells the user once that kernels compile, and raises if the job was asked to stop.

    Call it many times a second while a kernel compiles, here or in another process.
    """
    _wait.get().tell()
    check_for_stop()


def notify(text: str) -> None:
    """Tells the user something that also stays with the run."""
    _wait.get().notify(text)


def check_for_stop() -> None:
    """Raises Stopped if the job was asked to stop."""
    _wait.get().check_for_stop()
