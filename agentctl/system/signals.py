"""Turns the first signal, or a deadline, into a request to stop, so that a job can save first."""

import math
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType

from agentctl.agents.processes import STOP_SIGNALS, catch_signal, is_under_nohup

# `timeout` and some launchers deliver one signal twice: to the process, and to its group.
ECHO_SECONDS = 1.0


class StopRequest:
    def __init__(self, deadline: float = math.inf) -> None:
        # On the clock of `time.monotonic`.
        self.deadline = deadline
        self.signal: int | None = None
        self._received_at = 0.0

    def is_set(self) -> bool:
        """Whether a training has to stop."""
        return self.signal is not None or time.monotonic() >= self.deadline

    def is_signalled(self) -> bool:
        """Whether an evaluation has to stop. It cannot be resumed, so the deadline spares it."""
        return self.signal is not None

    def has_timed_out(self, status: str) -> bool:
        """Whether it was the deadline that left some work in this status."""
        return (
            status == "interrupted"
            and not self.is_signalled()
            and time.monotonic() >= self.deadline
        )

    def receive(self, number: int, frame: FrameType | None) -> None:
        if self.signal is None:
            self.signal, self._received_at = number, time.monotonic()
        elif time.monotonic() - self._received_at > ECHO_SECONDS:
            raise KeyboardInterrupt


@contextmanager
def stop_on_signals(deadline: float = math.inf, *, hang_up: bool = True) -> Iterator[StopRequest]:
    """Turns a signal into a request. A second raises KeyboardInterrupt, for an env that hangs.

    Without `hang_up`, it takes only SIGINT and SIGTERM.
    """
    request = StopRequest(deadline)
    numbers = [signal.SIGINT, signal.SIGTERM]
    if hang_up:
        numbers += [number for number in STOP_SIGNALS if number not in numbers and _is_free(number)]
    if threading.current_thread() is not threading.main_thread():
        numbers = []
    previous = {number: catch_signal(number, request.receive) for number in numbers}
    try:
        yield request
    finally:
        for number, handler in previous.items():
            # The user's code may have taken it over meanwhile.
            if signal.getsignal(number) == request.receive:
                signal.signal(number, handler)


def _is_free(number: signal.Signals) -> bool:
    """A user's handler of SIGUSR1, unlike one of the other signals, need not mean to stop."""
    is_users = number.name == "SIGUSR1" and signal.getsignal(number) != signal.SIG_DFL
    return not (is_users or is_under_nohup(number))


_last_acts: list[Callable[[], None]] = []
# How many blocks hold SIGTERM back, and whether it has come meanwhile.
_holds = threading.local()


@contextmanager
def before_termination(act: Callable[[], None]) -> Iterator[None]:
    """A block in which SIGTERM calls `act`, and then ends the process as it would have.

    A program that has its own handler keeps that.
    """
    is_main = threading.current_thread() is threading.main_thread()
    if is_main and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
        catch_signal(signal.SIGTERM, _terminate)
    _last_acts.append(act)
    try:
        yield
    finally:
        _last_acts.remove(act)
        if is_main and not _last_acts and signal.getsignal(signal.SIGTERM) is _terminate:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)


@contextmanager
def termination_held_back() -> Iterator[None]:
    """A block whose end `before_termination` waits for, as it must for a write to the store."""
    _holds.count = getattr(_holds, "count", 0) + 1
    try:
        yield
    finally:
        _holds.count -= 1
        if not _holds.count and vars(_holds).pop("is_due", False):
            _end_process()


def _terminate(number: int, frame: FrameType | None) -> None:
    # Otherwise a handler of the program's has called this one, and decides for itself.
    if signal.getsignal(number) is _terminate:
        with termination_held_back():
            _holds.is_due = True


def _end_process() -> None:
    _holds.count = 1
    try:
        for act in _last_acts[::-1]:
            act()
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        signal.raise_signal(signal.SIGTERM)
