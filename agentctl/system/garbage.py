"""Tunes Python's garbage collector, in the processes that are agentctl's own."""

import gc


def collect_rarely() -> None:
    """Collects garbage less often. Looking through the objects of imports costs a second."""
    gc.set_threshold(300_000)
