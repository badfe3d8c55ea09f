"""Tunes Python's garbage collector, in the processes that are agentctl's own."""

import gc


def collect_rarely() -> None:
    """Imports make a great many objects and no garbage. Looking through them costs a second."""
    gc.set_threshold(300_000)
