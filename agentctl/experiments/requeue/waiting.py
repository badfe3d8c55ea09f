"""Waits until the process that had the same work before is known to be dead."""

import math
import time
from collections.abc import Callable

from agentctl.errors import InputError, OutOfTimeError
from agentctl.runs.recorder import Observer
from agentctl.store.db.connection import Store
from agentctl.store.write.liveness import Holder, mark_lost_runs

POLL_SECONDS = 0.5


def wait_out(
    store: Store,
    what: str,
    find_holders: Callable[[], list[Holder]],
    deadline: float,
    observer: Observer,
) -> None:
    """Returns once no holder is left, and raises if one proves alive.

    One on this host does so by its lock. One on another does so by its next heartbeat.
    """
    first_seen: dict[str, float] = {}
    while holders := find_holders():
        is_announced = bool(first_seen)
        for holder in holders:
            has_beaten = first_seen.setdefault(holder.id, holder.heartbeat_at) < holder.heartbeat_at
            if has_beaten or (not holder.seconds_in_doubt() and holder.is_alive()):
                raise InputError(
                    f"{what} is still running on {holder.host}. Stop that, or let it finish."
                )
        last = max(holders, key=Holder.seconds_in_doubt)
        if not is_announced:
            observer.remark(
                f"{what} was running on {last.host}. Waiting up to "
                f"{math.ceil(last.seconds_in_doubt())} s to be sure that it has stopped."
            )
        if time.monotonic() >= deadline:
            raise OutOfTimeError(f"--max-time ran out while waiting for {last.host}.")
        time.sleep(POLL_SECONDS)
    mark_lost_runs(store)
