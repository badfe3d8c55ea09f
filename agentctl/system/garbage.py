"""Spares Python needless tidying up, in the processes that are agentctl's own."""

import atexit
import gc
import os
import sys
from collections.abc import Callable
from contextlib import suppress


def collect_rarely() -> None:
    """Collects garbage less often. Looking through the objects of imports costs a second."""
    gc.set_threshold(300_000)


def prepare_quick_exit() -> Callable[[int], None]:
    """Returns a function that, given the exit status, has the process end without its teardown.

    Taking torch's modules apart costs 0.1 s. Threads are still joined, and the exit handlers that
    are registered after this call still run, so call it first.
    """
    statuses: list[int] = []

    def leave() -> None:
        # Python reports a stream that cannot be flushed as it ends in the usual way.
        with suppress(AttributeError, OSError, ValueError):
            if statuses:
                sys.stdout.flush()
                sys.stderr.flush()
                os._exit(statuses[0])

    atexit.register(leave)
    return statuses.append
