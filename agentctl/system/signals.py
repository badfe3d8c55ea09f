"""Turns the first signal into a request to stop, so that a job can save before it ends."""

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

# `timeout` and some launchers deliver one signal twice: to the process, and to its group.
ECHO_SECONDS = 1.0


class StopRequest:
    def __init__(self) -> None:
        self.signal: int | None = None
        self._received_at = 0.0

    def is_set(self) -> bool:
        return self.signal is not None

    def receive(self, number: int, frame: FrameType | None) -> None:
        if self.signal is None:
            self.signal, self._received_at = number, time.monotonic()
        elif time.monotonic() - self._received_at > ECHO_SECONDS:
            raise KeyboardInterrupt


@contextmanager
def stop_on_signals(*, hang_up: bool = True) -> Iterator[StopRequest]:
    """Turns a signal into a request. A second raises KeyboardInterrupt, for an env that hangs."""
    request = StopRequest()
    numbers = [signal.SIGINT, signal.SIGTERM]
    # Under nohup a hang-up is ignored, and has to stay so.
    if hang_up and hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
        numbers.append(signal.SIGHUP)
    if threading.current_thread() is not threading.main_thread():
        numbers = []
    previous = {number: signal.signal(number, request.receive) for number in numbers}
    try:
        yield request
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
