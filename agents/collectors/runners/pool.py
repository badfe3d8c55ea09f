"""Sends work to all runners, waits for it, and replaces a runner that dies or hangs."""

import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from time import monotonic
from typing import Any

import torch

from agentctl.agents.collectors.runners.hosts import Host, InlineHost, Runner
from agentctl.agents.collectors.runners.service import (
    CANCEL,
    MESSAGE_SECONDS,
    Alive,
    Done,
    Failed,
    Request,
    Service,
)
from agentctl.agents.envs.vector_envs import CLOSE_SECONDS, EnvWorkerError
from agentctl.agents.errors import Stopped
from agentctl.agents.events import ShouldStop
from agentctl.agents.metrics import keys
from agentctl.agents.metrics.logger import MetricsLogger
from agentctl.agents.processes import Died
from agentctl.agents.specs.training import Spec
from agentctl.agents.user_code.scope import current_snapshot
from agentctl.agents.user_code.snapshots import Snapshot
from agentctl.agents.user_code.stored import running

RESTARTS_TOLD_ONE_BY_ONE = 5
# For messages on their way, which the timeout is not about.
SLACK_SECONDS = 2 * MESSAGE_SECONDS


class _Closed:
    """The runner has closed its envs."""


@dataclass
class Work:
    """What the runners are to do. After a restart, `request` is asked for what is left."""

    request: Callable[[int], Request | None]
    # These take the number of a runner. `take` also gets each message of its own.
    take: Callable[[int, Any], None] = lambda number, message: None
    on_restart: Callable[[int], None] = lambda number: None
    # How much longer than the timeout it may go without a message.
    grace: float = 0.0
    restore_timer: str = "timers/restore_env_runners"
    # False for a call from the learner, whose error is for its caller.
    runs_env: bool = True


@dataclass
class _Slot:
    runner: Runner
    restarts: int = 0
    is_new: bool = True
    # While it has work: when it was last heard of, and how long it may then be silent.
    heard_at: float = 0.0
    patience: float = math.inf
    replaced_at: float | None = None


class RunnerPool:
    """Starts the runners, sends them requests, and replaces one that fails.

    `set_up` gives the first requests of a runner, from its number and its restarts.
    """

    def __init__(
        self,
        spec: Spec,
        host: Host,
        count: int,
        metrics: MetricsLogger,
        notify: Callable[[str], None],
        set_up: Callable[[int, int], list[Request]] = lambda number, restarts: [],
    ) -> None:
        self._spec, self._host, self._metrics = spec, host, metrics
        self._notify, self._set_up = notify, set_up
        self._limit = (spec.env_timeout or math.inf) + SLACK_SECONDS
        is_here = isinstance(host, InlineHost)
        self._first: list[Request] = [] if is_here else [partial(_start, current_snapshot())]
        self._slots = [_Slot(host.start_runner(is_replacement=False)) for _ in range(count)]
        self._busy: set[int] = set()
        self._is_cancelled = False
        self._causes: Counter[str] = Counter()
        metrics.log_value(keys.RESTARTS, 0, reduce="lifetime_sum")

    def __len__(self) -> int:
        return len(self._slots)

    @property
    def restarts(self) -> int:
        return self._causes.total()

    @property
    def summary(self) -> str:
        """How often runners were replaced, and why. Empty if none was."""
        causes = "; ".join(f"{count}×: {cause}" for cause, count in self._causes.most_common(4))
        return causes and f"Restarts of env runners: {self.restarts} ({causes})."

    def submit(self, work: Work) -> None:
        if self._busy:
            raise EnvWorkerError("The runners were left in the middle of their work.")
        self._work, self._is_cancelled = work, False
        for number in range(len(self)):
            self._send(number)

    def gather(self, should_stop: ShouldStop = lambda: False) -> dict[int, Any]:
        """The results of the submitted work. `should_stop` is called as it waits, and may raise."""
        results: dict[int, Any] = {}
        failure = None
        for slot in self._slots:
            # What they sent while the learner was busy may take a moment to arrive.
            slot.heard_at = max(slot.heard_at, monotonic() + 1 - slot.patience)
        while self._busy:
            arrived = self._host.receive(MESSAGE_SECONDS)
            now, numbers = monotonic(), {id(s.runner): n for n, s in enumerate(self._slots)}
            for runner, message in arrived:
                number = numbers.get(id(runner))
                if number is None or self._slots[number].runner is not runner:
                    continue
                if isinstance(message, Failed) and not self._work.runs_env:
                    failure, message = message, Done(None)
                self._handle(number, message, results)
            for number in sorted(self._busy):
                if now > self._slots[number].heard_at + self._slots[number].patience:
                    self._replace(number, f"did not answer within {self._spec.env_timeout:g} s")
            if not self._is_cancelled and should_stop():
                self._is_cancelled = True
                for number in self._busy:
                    self._slots[number].runner.send(CANCEL)
        self._metrics.log_value("fault_tolerance/num_healthy_workers", len(self), window=1)
        if self._is_cancelled:
            raise Stopped
        if failure:
            raise _error_of(failure)
        return results

    def run(self, work: Work, should_stop: ShouldStop = lambda: False) -> dict[int, Any]:
        self.submit(work)
        return self.gather(should_stop)

    def close(self) -> None:
        """Lets each runner close its envs, and ends it whether or not it does."""
        slots, self._slots = self._slots, []
        try:
            waiting = {id(slot.runner) for slot in slots if not slot.is_new}
            for slot in slots:
                slot.runner.send(CANCEL)
                slot.runner.send([_close])
            deadline = monotonic() + CLOSE_SECONDS
            while waiting and monotonic() < deadline:
                for runner, message in self._host.receive(MESSAGE_SECONDS):
                    if isinstance(message, Died | _Closed):
                        waiting.discard(id(runner))
        finally:
            for slot in slots:
                self._host.remove(slot.runner)

    def _send(self, number: int) -> None:
        slot, request = self._slots[number], self._work.request(number)
        if request is None or self._is_cancelled:
            self._busy.discard(number)
            return
        first = [*self._first, *self._set_up(number, slot.restarts)] if slot.is_new else []
        # A new one may wait for a node, and import for long. It says when that is over.
        slot.patience = math.inf if first else self._limit + self._work.grace
        slot.heard_at, slot.is_new = monotonic(), False
        self._busy.add(number)
        begin = [partial(_begin, self._work.grace)] if first else []
        slot.runner.send([*first, *begin, request])

    def _handle(self, number: int, message: Any, results: dict[int, Any]) -> None:
        slot = self._slots[number]
        slot.heard_at, slot.patience = monotonic(), self._limit + self._work.grace
        match message:
            case Alive(grace):
                slot.patience = self._limit + grace
                if slot.replaced_at and grace == self._work.grace:
                    self._metrics.timer(self._work.restore_timer).add(
                        monotonic() - slot.replaced_at
                    )
                    slot.replaced_at = None
            case Done(result):
                results[number] = result
                self._busy.discard(number)
            case Died(cause):
                self._replace(number, cause)
            case Failed(text, error) if self._spec.restart_on_error and not error:
                self._replace(number, f"raised {text.splitlines()[-1][:200].rstrip('.')}")
            case Failed():
                raise _error_of(message)
            case _:
                self._work.take(number, message)

    def _replace(self, number: int, cause: str) -> None:
        old, allowed = self._slots[number], self._spec.max_restarts
        self._host.remove(old.runner)
        if self.restarts >= allowed:
            old.is_new = True
            raise EnvWorkerError(
                f"Env runner {number} {cause}, and --max-restarts {allowed} allows no more."
            )
        self._causes[cause] += 1
        self._metrics.log_value(keys.RESTARTS, 1)
        if self.restarts <= RESTARTS_TOLD_ONE_BY_ONE:
            self._notify(f"Env runner {number} {cause}, and was replaced.")
        began = monotonic()
        runner = self._host.start_runner(is_replacement=True)
        self._slots[number] = _Slot(runner, old.restarts + 1, replaced_at=began)
        self._work.on_restart(number)
        if number in self._busy:
            self._send(number)


def _error_of(failed: Failed) -> Exception:
    return failed.error or EnvWorkerError(f"An env failed in its runner:\n{failed.traceback}")


def _start(code: Snapshot, service: Service) -> None:
    torch.set_num_threads(1)
    service.resources.enter_context(running(code))


def _begin(grace: float, service: Service) -> None:
    service.send(Alive(grace))


def _close(service: Service) -> None:
    service.resources.close()
    service.send(_Closed())
