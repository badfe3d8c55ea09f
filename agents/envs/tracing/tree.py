"""Grows the tree of a function's compiled paths where that pays, and has its steps checked."""

import ctypes
from pathlib import Path
from time import thread_time
from typing import Any

import numpy as np

from agentctl.agents.envs.tracing.checking import Check
from agentctl.agents.envs.tracing.compiled import CompiledFunction
from agentctl.agents.envs.tracing.machine import MISSED, Exit, Machine
from agentctl.agents.envs.tracing.trace import Context, Role, Unsupported
from agentctl.agents.envs.tracing.tracer import trace
from agentctl.agents.specs.env_engines import MIN_SHARE, EnvEngineReport, Obstacle
from agentctl.agents.user_code.deferred import without_collections

# What `auto` may spend on paths: this, a share of Python's time, and half of what they save.
FREE_SECONDS, FREE_SHARE = 0.05, 0.01
# In place of the first, once a path has been taken again, and with `compiled`.
PROMISING_SECONDS, EAGER_SECONDS = 0.25, 10.0
# What it costs a step to leave the machine, beside its time in Python.
MISS_SECONDS = 15e-6
# A path's steps between two checks grow by this factor, up to that number.
GAP_FACTOR, MAX_GAP = 3, 2**14
# After each so many steps in Python, `auto` decides whether to give up.
REVIEW_EVERY = 1024
# A step that cannot be traced is tried again after 10, 100 and 1,000 hits: once just before that.
RETRY_FACTOR = 10


class PathTree:
    """Takes the steps of its `owner`, and sets that one's `run` and `machine`."""

    def __init__(self, owner: CompiledFunction) -> None:
        self._owner, self._function, self._context = owner, owner.function, Context()
        self._misses = self._earlier_steps = self._checks = self._doubtful_steps = 0
        self._traces = 0
        self._spent = self._path_seconds = 0.0
        self._difference: str | None = None
        self._begin()

    def report(self) -> EnvEngineReport:
        return EnvEngineReport(
            compiled_steps=self._steps,
            paths=len(self._machine.paths),
            compile_seconds=self._spent,
            obstacle=self._worst_obstacle(),
            difference=self._difference,
            doubtful_steps=self._doubtful_steps,
        )

    def finish(self, args: tuple[Any, ...], cache: np.ndarray, error: BaseException | None) -> Any:
        result = self._machine.take()
        return self._missed(args, cache, error) if result is MISSED or error else result

    @property
    def _steps(self) -> int:
        return self._earlier_steps + self._machine.steps - self._checks

    def _begin(self) -> None:
        self._owner.machine = self._machine = Machine()
        self._owner.run = lambda *args: self._left_at(self._machine.exits[0], args)

    def _give_up(self) -> None:
        self._owner.machine, self._owner.run = None, self._function

    def _run(self, *args: Any) -> Any:
        machine = self._machine
        try:
            result = machine.call(args)
        except BaseException as error:
            return self._missed(args, machine.cache, error)
        return self._missed(args, machine.cache, None) if result is MISSED else result

    def _missed(self, args: tuple[Any, ...], cache: np.ndarray, error: BaseException | None) -> Any:
        if (at := self._machine.last_exit()) and at.role is Role.COMMIT and not error:
            return self._check(at, args, cache)
        if at:
            self._machine.clean_up(at, cache)
        # Python raises the step's own errors again, at their place. Any other is a signal's.
        if error and not (at and at.role is Role.RAISE and isinstance(error, Exception)):
            raise error
        assert at
        return self._left_at(at, args)

    def _left_at(self, at: Exit, args: tuple[Any, ...]) -> Any:
        """Takes a step for which there is no path, and compiles one first if that will pay."""
        at.hits += 1
        if at.hits >= at.next_try and self._pays(at) and self._grow(at, args):
            return self._run(*args)
        self._misses += 1
        if not self._misses % REVIEW_EVERY and not self._owner.is_eager:
            steps = self._steps
            is_rare = steps < MIN_SHARE * (steps + self._misses)
            if is_rare and not (steps and self._has_budget(steps)):
                self._give_up()
        return self._function(*args)

    def _has_budget(self, steps: int) -> bool:
        owner, seen = self._owner, steps + self._misses + 1
        share = FREE_SHARE + steps / seen / 2
        earned = share * owner.gain_seconds * max(owner.planned_steps, seen)
        free = EAGER_SECONDS if owner.is_eager else PROMISING_SECONDS if steps else FREE_SECONDS
        # The first trace can use all that up on an unusual step, such as an episode's last.
        return self._traces < 2 or self._spent < earned + free

    def _pays(self, at: Exit) -> bool:
        at.next_try = at.hits + 1 + at.hits // 4
        if at.role is Role.RAISE:
            at.reason = Unsupported("raises an exception")
            return False
        owner, steps = self._owner, self._steps
        seen = steps + self._misses + 1
        # The first hit may be the only one ever.
        hits_to_come = (at.hits - 1) / seen * max(owner.planned_steps - seen, seen)
        gain = hits_to_come * (owner.gain_seconds + MISS_SECONDS)
        is_worth_it = not at.path or owner.is_eager or gain >= self._path_seconds
        return is_worth_it and self._has_budget(steps)

    @without_collections()
    def _grow(self, at: Exit, args: tuple[Any, ...]) -> bool:
        context, began = self._context, thread_time()
        self._traces += 1
        try:
            traced = trace(self._function, args, context)
            if not context.assumed.isdisjoint(context.varying):
                # An earlier path takes something for fixed that this one writes.
                self._earlier_steps += self._machine.steps
                context.assumed.clear()
                self._begin()
                at, traced = self._machine.exits[0], trace(self._function, args, context)
            self._machine.add(traced, at)
        except Unsupported as reason:
            at.reason, at.next_try = reason.with_traceback(None), RETRY_FACTOR * at.hits
            return False
        finally:
            self._spent += (seconds := thread_time() - began)
        # The first path also pays for reading the source.
        self._path_seconds += (seconds - self._path_seconds) / 4
        self._owner.run, at.hits, at.reason = self._run, 0, None
        return True

    def _check(self, at: Exit, args: tuple[Any, ...], cache: np.ndarray) -> Any:
        """Takes a step both ways, and returns Python's result."""
        machine, path = self._machine, at.path
        assert path
        instructions = path.traced.instructions
        addresses = machine.words(at, instructions[at.index].operands, cache)
        targets = [ctypes.cast(address, ctypes.py_object).value for address in addresses]
        saves = [machine.words(at, i.operands, cache) for i in instructions if i.role is Role.SAVE]
        machine.clean_up(at, cache)
        machine.allow(path, 1)
        self._checks, self._misses = self._checks + 1, self._misses + 1
        path.checks += 1
        check = Check(args, targets, [(address, size) for _, address, size in saves])
        ours = check.trial(machine.call, self._context)
        # The env's own error ends the training, as it would without the compiler.
        result = self._function(*args)
        if name := check.difference(ours, result):
            # Paths share code and operations, so the fault need not be this one's alone.
            self._difference, self._doubtful_steps = name, self._steps
            self._give_up()
        else:
            machine.allow(path, min(GAP_FACTOR ** min(path.checks, 16), MAX_GAP))
        return result

    def _worst_obstacle(self) -> Obstacle | None:
        """Returns what has kept the most steps in Python."""
        at = max(self._machine.exits, key=lambda each: each.hits)
        if not at.hits:
            return None
        place = at.reason.place if at.reason else None
        place = place or (at.path.traced.place_of(at.index) if at.path else None)
        what = str(at.reason or "branches on data in more ways than are worth compiling")
        return Obstacle(what, _shown(place.file), place.line) if place else Obstacle(what)


def _shown(file: str) -> str:
    """Returns a path as the user knows it, without the folders of this machine."""
    path = Path(file.rpartition("-packages/")[2])
    if path.is_relative_to(Path.cwd()):
        return str(path.relative_to(Path.cwd()))
    return path.name if path.is_absolute() else str(path)
