"""A function that steps an env: in machine code where that pays and is proven, and else in Python.

Until it compiles, it imports nothing of the compiler.
"""

import ctypes
import statistics
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from time import perf_counter, thread_time
from typing import TYPE_CHECKING, Any

import numpy as np

from agentctl.agents.specs.env_engines import (
    COMPILED,
    MIN_SHARE,
    PYTHON,
    TOO_SHORT,
    EnvEngineReport,
    Obstacle,
)

if TYPE_CHECKING:
    from agentctl.agents.envs.tracing.machine import Exit, Machine

# So many steps are timed in Python first. Wrappers do other things in the very first one.
TIMED_STEPS = 24
# `auto` compiles if Python would take this long, which is about thrice the cost of compiling.
MIN_SECONDS = 0.3
# What it may spend on paths: this, a share of Python's time, and half of what it has saved.
FREE_SECONDS, FREE_SHARE = 0.1, 0.01
EAGER_SECONDS = 10.0
# The most steps of one path between two checks.
MAX_GAP = 2**14


@dataclass
class Site:
    """A call with arguments that stay, as a kernel: its `address`, and `cache` for its block."""

    args: tuple[Any, ...]
    index: int
    address: int
    cache: np.ndarray


class CompiledFunction:
    """`run` does what `function` does. `steps` is about how often it will be called."""

    machine: "Machine | None" = None

    def __init__(self, function: Callable[..., Any], engine: str, steps: int) -> None:
        self._function, self._is_eager, self._planned = function, engine == COMPILED, steps
        self.run: Callable[..., Any] = function if engine == PYTHON else self._time
        self._times: list[float] = []
        self._python_seconds = self._spent = 0.0
        self._misses = self._earlier_steps = self._checks = 0
        self._reason = None if engine == PYTHON else TOO_SHORT
        self._obstacle: Obstacle | None = None
        self._difference: str | None = None

    @property
    def is_compiled(self) -> bool:
        """Whether kernels may call `machine`."""
        return self.machine is not None and bool(self.machine.paths)

    def report(self) -> EnvEngineReport:
        return EnvEngineReport(
            compiled_steps=self._compiled_steps,
            python_seconds=self._python_seconds,
            paths=len(self.machine.paths) if self.machine else 0,
            compile_seconds=self._spent,
            reason=self._reason,
            obstacle=self._worst_obstacle(),
            difference=self._difference,
        )

    @property
    def epoch(self) -> tuple[np.ndarray, int]:
        """The counter that tells the machine of Python's having run, and by how much it grows."""
        assert self.machine
        return self.machine.epoch, 2

    def python_has_run(self) -> None:
        counter, amount = self.epoch
        counter[0] += amount

    def site(self, args: tuple[Any, ...], index: int) -> Site:
        assert self.machine
        return Site(args, index, self.machine.row, self.machine.new_cache(args))

    def plan_more(self, steps: int) -> None:
        """Takes note of further calls, which may make it worth compiling."""
        self._planned += steps
        if self._reason == TOO_SHORT and self._python_seconds:
            self._start()

    def finish(self, site: Site, error: BaseException | None = None) -> Any:
        """Returns the result of a call that a kernel has made, and that did not give None."""
        from agentctl.agents.envs.tracing.machine import MISSED

        assert self.machine
        if (result := self.machine.take()) is MISSED or error:
            return self._missed(site.args, site.cache, error)
        return result

    @property
    def _compiled_steps(self) -> int:
        return self._earlier_steps + (self.machine.steps if self.machine else 0) - self._checks

    def _time(self, *args: Any) -> Any:
        began = perf_counter()
        result = self._function(*args)
        self._times.append(perf_counter() - began)
        if len(self._times) >= (2 if self._is_eager else TIMED_STEPS):
            self._python_seconds = statistics.median_low(self._times)
            self._start()
        return result

    def _start(self) -> None:
        if not self._is_eager and self._planned * self._python_seconds < MIN_SECONDS:
            self._stop(TOO_SHORT)
            return
        from agentctl.agents.envs.tracing import native

        if reason := native.obstacle():
            self._stop(reason)
            return
        from agentctl.agents.envs.tracing.machine import MISSED, Machine
        from agentctl.agents.envs.tracing.trace import Context

        self._context, self._marker = Context(), MISSED
        self.machine, self.run, self._reason = Machine(), self._without_paths, None

    def _stop(self, reason: str | None) -> None:
        self._obstacle, self._earlier_steps = (
            self._worst_obstacle(),
            self._compiled_steps + self._checks,
        )
        self.machine, self.run, self._reason = None, self._function, reason

    def _without_paths(self, *args: Any) -> Any:
        assert self.machine
        return self._left_at(self.machine.exits[0], args)

    def _in_machine(self, *args: Any) -> Any:
        machine: Any = self.machine
        try:
            result = machine.call(args)
        except BaseException as error:
            return self._missed(args, machine.cache, error)
        return self._missed(args, machine.cache) if result is self._marker else result

    def _missed(
        self, args: tuple[Any, ...], cache: np.ndarray, error: BaseException | None = None
    ) -> Any:
        from agentctl.agents.envs.tracing.trace import Role

        machine: Any = self.machine
        if (at := machine.last_exit()) and at.role is Role.COMMIT and not error:
            return self._check(at, args, cache)
        if at:
            machine.clean_up(at, cache)
        # Python raises the step's own errors again, at their place. Any other is a signal's.
        if error and not (at and at.role is Role.RAISE and isinstance(error, Exception)):
            raise error
        return self._left_at(at, args)

    def _left_at(self, at: "Exit", args: tuple[Any, ...]) -> Any:
        """Takes a step for which there is no path, and compiles one first if that will pay."""
        self._misses += 1
        at.hits += 1
        if at.hits >= at.next_try and self._grow(at, args):
            self._misses -= 1
            return self.run(*args)
        if not self._misses % 1024 and not self._is_eager:
            steps = self._compiled_steps
            if steps < MIN_SHARE * (steps + self._misses) and (
                not steps or not self._has_budget(steps)
            ):
                self._stop(None)
        return self._function(*args)

    def _has_budget(self, steps: int) -> bool:
        free = EAGER_SECONDS if self._is_eager else FREE_SECONDS
        return self._spent < free + self._python_seconds * (FREE_SHARE * self._planned + steps / 2)

    def _grow(self, at: "Exit", args: tuple[Any, ...]) -> bool:
        from agentctl.agents.envs.tracing.machine import Machine
        from agentctl.agents.envs.tracing.trace import Role, Unsupported
        from agentctl.agents.envs.tracing.tracer import trace

        machine, context = self.machine, self._context
        assert machine
        steps = self._compiled_steps
        seen, cost = steps + self._misses, self._spent / (len(machine.paths) + 4)
        # The first hit may be the only one ever.
        gain = (at.hits - 1) / seen * max(self._planned - seen, seen) * self._python_seconds
        at.next_try = at.hits + 1 + at.hits // 4
        if at.role is Role.RAISE:
            at.reason = Unsupported("raises an exception")
            return False
        if not self._has_budget(steps) or (at.path and not self._is_eager and gain < cost):
            return False
        began = thread_time()
        try:
            traced = trace(self._function, args, context)
            if not context.assumed.isdisjoint(context.varying):
                # An earlier path takes something for fixed that this one writes.
                self._earlier_steps += machine.steps
                context.assumed.clear()
                self.machine = machine = Machine()
                self.run, at = self._without_paths, machine.exits[0]
                traced = trace(self._function, args, context)
            machine.add(traced, at)
        except Unsupported as reason:
            at.reason, at.next_try = reason.with_traceback(None), 4 * at.hits
            return False
        finally:
            self._spent += thread_time() - began
        self.run, at.hits, at.reason = self._in_machine, 0, None
        return True

    def _check(self, at: "Exit", args: tuple[Any, ...], cache: np.ndarray) -> Any:
        """Takes a step both ways, and returns Python's result."""
        from agentctl.agents.envs.tracing.checking import difference
        from agentctl.agents.envs.tracing.trace import Role

        machine, path = self.machine, at.path
        assert machine and path
        instructions = path.traced.instructions
        addresses = machine.words(at, instructions[at.index].operands, cache)
        targets = [ctypes.cast(address, ctypes.py_object).value for address in addresses]
        saves = [machine.words(at, i.operands, cache) for i in instructions if i.role is Role.SAVE]
        machine.clean_up(at, cache)
        machine.allow(path, 1)
        self._checks, self._misses = self._checks + 1, self._misses + 1
        memory = [(address, size) for _, address, size in saves]
        try:
            result, name = difference(
                lambda: machine.call(args), lambda: self._function(*args), args, targets, memory
            )
        except Exception:
            self._difference = "whether it raises"
            self._stop(None)
            raise
        if name:
            self._difference = name
            self._stop(None)
        else:
            machine.allow(path, path.gap)
            path.gap = min(4 * path.gap, MAX_GAP)
        return result

    def _worst_obstacle(self) -> Obstacle | None:
        """Returns what has kept the most steps in Python."""
        at = max(self.machine.exits, key=lambda each: each.hits) if self.machine else None
        if not (at and at.hits):
            return self._obstacle
        place = at.reason.place if at.reason else None
        place = place or (at.path.traced.place_of(at.index) if at.path else None)
        what = str(at.reason or "branches on data in more ways than are worth compiling")
        return Obstacle(what, _shown(place.file), place.line) if place else Obstacle(what)


def _shown(file: str) -> str:
    """Returns a path as the user knows it, without the folders of this machine."""
    path = Path(file.rpartition("-packages/")[2])
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)
