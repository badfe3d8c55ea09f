"""A function that steps an env: in machine code where that pays and is proven, and else in Python.

Until it compiles, it imports nothing of the compiler.
"""

import statistics
from collections.abc import Callable
from dataclasses import dataclass, replace
from time import perf_counter
from typing import TYPE_CHECKING, Any

import numpy as np

from agentctl.agents.specs.env_engines import COMPILED, PYTHON, TOO_SHORT, EnvEngineReport

if TYPE_CHECKING:
    from agentctl.agents.envs.tracing.machine import Machine
    from agentctl.agents.envs.tracing.tree import PathTree

# So many steps are timed in Python first. Wrappers do other things in the very first one.
TIMED_STEPS = 24
# `auto` compiles if that may save this long, which is about twice what it costs.
MIN_SECONDS = 0.4
# A call from Python repeats all guards, and so takes about this long. One from a kernel does not.
CALL_SECONDS = 7e-6


@dataclass
class Site:
    """A call with arguments that stay, as a kernel: its `address`, and `cache` for its block."""

    args: tuple[Any, ...]
    index: int
    address: int
    cache: np.ndarray


class CompiledFunction:
    """A function whose `run` goes over from Python to machine code, once that pays.

    `steps` is about how often it will be called.
    """

    _tree: "PathTree"
    # None while Python takes every step.
    machine: "Machine | None" = None

    def __init__(self, function: Callable[..., Any], engine: str, steps: int) -> None:
        self.function, self.is_eager, self.planned_steps = function, engine == COMPILED, steps
        self.run: Callable[..., Any] = function if engine == PYTHON else self._time
        self.python_seconds, self.is_for_kernels = 0.0, False
        self._times: list[float] = []
        self._report: Callable[[], EnvEngineReport] = EnvEngineReport
        self._reason = None if engine == PYTHON else TOO_SHORT

    @property
    def is_compiled(self) -> bool:
        """Whether kernels may call `machine`."""
        return self.machine is not None and bool(self.machine.paths)

    @property
    def gain_seconds(self) -> float:
        """About what a compiled step saves."""
        return max(self.python_seconds - CALL_SECONDS * (not self.is_for_kernels), 0)

    def report(self) -> EnvEngineReport:
        return replace(self._report(), python_seconds=self.python_seconds, reason=self._reason)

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

    def finish(self, site: Site, error: BaseException | None = None) -> Any:
        """Returns the result of a call that a kernel has made, and that did not give None."""
        return self._tree.finish(site.args, site.cache, error)

    def plan_more(self, steps: int) -> None:
        """Takes note of further calls, which may make it worth compiling."""
        self.planned_steps += steps
        if self._reason == TOO_SHORT and self.python_seconds:
            self._start()

    def _time(self, *args: Any) -> Any:
        began = perf_counter()
        result = self.function(*args)
        self._times.append(perf_counter() - began)
        if len(self._times) >= (2 if self.is_eager else TIMED_STEPS):
            self.python_seconds = statistics.median_low(self._times)
            self._start()
        return result

    def _start(self) -> None:
        self.run = self.function
        if not self.is_eager and self.planned_steps * self.gain_seconds < MIN_SECONDS:
            return
        from agentctl.agents.envs.tracing import native

        self._reason = native.obstacle()
        if not self._reason:
            from agentctl.agents.envs.tracing.tree import PathTree

            self._tree = PathTree(self)
            self._report = self._tree.report
