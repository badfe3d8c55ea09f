"""A runner's side of the exchange, the same in a process, on Ray and in the learner's own process.

An order is a list of requests, or CANCEL. A request is a function that takes the service. An order
is answered by any number of messages of its own, and then by `Done` or `Failed`.
"""

import os
import traceback
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from queue import SimpleQueue
from time import monotonic
from typing import Any, Literal

from agentctl.agents.connectors.finite import NotFinite
from agentctl.agents.errors import SpecError, Stopped

CANCEL: Literal["cancel"] = "cancel"
# A runner at work sends something about this often, so silence means that its env hangs.
MESSAGE_SECONDS = 0.1
# Beyond the timeout, for making the envs and compiling.
SETUP_SECONDS = 120.0
Request = Callable[["Service"], Any]
Order = Sequence[Request] | Literal["cancel"]


@dataclass(frozen=True)
class Alive:
    """A runner's sign of life. The next message may take `grace` longer than the timeout."""

    grace: float = 0.0


@dataclass(frozen=True)
class Done:
    result: Any


@dataclass(frozen=True)
class Failed:
    traceback: str
    # Set if it is one of ours, which the learner raises as it is.
    error: Exception | None = None


class Service:
    """Carries out a runner's orders, and sends the answers.

    `sampler` is there once a training has set it up. `resources` last until it is closed.
    """

    sampler: Any = None

    def __init__(self, send: Callable[[object], None]) -> None:
        self._send, self._sent_at = send, 0.0
        self.resources = ExitStack()
        self._orders: SimpleQueue[Sequence[Request]] = SimpleQueue()
        self._taken = self._begun = self._cancelled = 0

    def take(self, order: Order) -> None:
        """Queues an order, from any thread. CANCEL is for all the orders before it."""
        if order == CANCEL:
            self._cancelled = self._taken
        else:
            self._taken += 1
            self._orders.put(order)

    def serve(self) -> None:
        """Carries out orders until the process is ended."""
        try:
            while True:
                self.perform_next()
        finally:
            # The learner hears of a dead process, but would wait for ever on a dead thread.
            os._exit(1)

    @property
    def has_orders(self) -> bool:
        return not self._orders.empty()

    def perform_next(self) -> None:
        requests = self._orders.get()
        self._begun, self._sent_at = self._begun + 1, monotonic()
        try:
            self.send(Done([request(self) for request in requests][-1]))
        except Stopped:
            self.send(Done(None))
        except (Exception, SystemExit) as error:
            ours = error if isinstance(error, NotFinite | SpecError) else None
            self.send(Failed(traceback.format_exc().strip(), ours))

    def send(self, message: object) -> None:
        self._send(message)
        self._sent_at = monotonic()

    @property
    def is_message_due(self) -> bool:
        return monotonic() - self._sent_at >= MESSAGE_SECONDS

    @property
    def is_cancelled(self) -> bool:
        return self._cancelled >= self._begun
