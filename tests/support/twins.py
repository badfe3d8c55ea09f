"""Loads a module twice, steps one copy compiled and the other in Python, and compares all state."""

import ctypes
import enum
import importlib.util
import random
import sys
import types
import warnings
from collections import deque
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from agentctl.agents.envs.tracing.compiled import CompiledFunction, Site

_KERNEL = ctypes.PYFUNCTYPE(ctypes.c_int64, ctypes.c_int64)
_NAME = "twin"


class Difference(AssertionError):
    pass


def load(path: Path) -> Any:
    spec = importlib.util.spec_from_file_location(_NAME, path)
    sys.modules[_NAME] = module = importlib.util.module_from_spec(spec)
    # From the text, as a cached file would hide an edit within the same second.
    code = compile(path.read_text(), str(path), "exec")
    try:
        exec(code, vars(module))  # noqa: S102
    finally:
        del sys.modules[_NAME]
    return module


def play(env: Any, action: np.ndarray, results: list[Any]) -> None:
    results[0] = env.step(int(action[0]))


class Twins:
    """Two copies of a file's `Env`s. As in a rollout, the machine is told when Python has run."""

    def __init__(self, path: Path, n_envs: int = 1) -> None:
        self.function = CompiledFunction(play, "compiled", 10**6)
        self.modules = load(path), load(path)
        self._calls = [
            [(module.Env(), np.zeros(1, int), [None]) for _ in range(n_envs)]
            for module in self.modules
        ]
        self._sites: dict[tuple[object, int], Site] = {}
        self.steps = 0

    def change(self, how: Callable[[Any, list[Any]], object]) -> None:
        """Calls a function of the module and its envs on both copies."""
        for module, calls in zip(self.modules, self._calls, strict=True):
            _outcome(how, module, [env for env, _, _ in calls])
        self._python_has_run()

    def step(self, index: int, action: int) -> str | None:
        """Steps an env of both copies, and returns what both have raised, if anything."""
        ours, theirs = (calls[index] for calls in self._calls)
        ours[1][0] = theirs[1][0] = action
        errors = _outcome(self._compiled_step, index), _outcome(play, *theirs)
        self.steps += 1
        if found := self.function.report().difference:
            raise Difference(f"step {self.steps}: the check found {found}")
        if errors[0] != errors[1]:
            raise Difference(f"step {self.steps}: raised {errors[0]}, and Python {errors[1]}")
        states = [state_of(*each) for each in zip(self.modules, self._calls, strict=True)]
        for one, other in zip(*states, strict=False):
            if one != other:
                raise Difference(f"step {self.steps}: {one}, and in Python {other}")
        return errors[0]

    def _compiled_step(self, index: int) -> None:
        function, args = self.function, self._calls[0][index]
        if not function.is_compiled:
            function.run(*args)
            return
        if (key := (function.machine, index)) not in self._sites:
            self._sites[key] = function.site(args, index)
        site, error = self._sites[key], None
        try:
            if not _KERNEL(site.address)(site.cache.ctypes.data):
                return
        except Exception as raised:
            error = raised
        try:
            function.finish(site, error)
        finally:
            self._python_has_run()

    def _python_has_run(self) -> None:
        if self.function.machine:
            self.function.python_has_run()


def _outcome(function: Callable[..., object], *args: Any) -> str | None:
    try:
        with warnings.catch_warnings(action="error"):
            function(*args)
    except Exception as error:
        return repr(error)
    return None


def state_of(module: Any, calls: list[Any]) -> list[tuple[str, Any]]:
    """Returns all that can be reached, by its path. An object met again gives its first path."""
    lines: list[tuple[str, Any]] = []
    seen: dict[int, str] = {}
    memories: dict[int, tuple[str, int]] = {}
    waiting = deque([("envs", calls), ("module", _public(vars(module)))])
    while waiting:
        path, value = waiting.popleft()
        kind = type(value)
        if kind in (int, bool, float, str, type(None)) or isinstance(value, np.generic):
            lines.append((path, (kind, repr(value))))
        elif id(value) in seen and not isinstance(value, tuple | types.MethodType):
            lines.append((path, seen[id(value)]))
        elif kind is np.ndarray:
            seen[id(value)], address = path, value.ctypes.data
            owner = value if value.base is None else value.base
            first, start = memories.setdefault(id(owner), (path, address))
            layout = value.size and (first, address - start), value.flags.writeable
            lines.append((path, (value.dtype, value.shape, repr(value.tolist()), layout)))
        else:
            seen[id(value)] = path
            summary, parts = _contents(value)
            lines.append((path, (kind.__name__, summary, len(parts))))
            waiting += [(f"{path}.{key!r}", part) for key, part in parts]
    return [*lines, ("end", None)]


def _public(variables: Any) -> dict[str, Any]:
    return {name: value for name, value in variables.items() if not name.startswith("_")}


def _contents(value: Any) -> tuple[Any, list[tuple[Any, Any]]]:
    """Returns what describes an object, and the objects that it holds."""
    if isinstance(value, dict):
        return None, list(value.items())
    if isinstance(value, list | tuple | deque):
        return getattr(value, "maxlen", None), list(enumerate(value))
    if isinstance(value, set | frozenset | range | slice):
        return repr(value), []
    if isinstance(value, np.random.Generator):
        return value.bit_generator.state, []
    if isinstance(value, random.Random):
        return hash(value.getstate()), []
    if isinstance(value, types.MethodType):
        return value.__name__, [("self", value.__self__)]
    if getattr(value, "__module__", None) != _NAME:
        return getattr(value, "__name__", None), []
    if isinstance(value, type):
        return value.__name__, list(_public(vars(value)).items())
    if isinstance(value, types.FunctionType):
        return value.__name__, list(enumerate(c.cell_contents for c in value.__closure__ or ()))
    if isinstance(value, enum.Enum):
        return value.name, [("value", value.value), *_public(vars(value)).items()]
    slots = [name for base in type(value).__mro__ for name in vars(base).get("__slots__", ())]
    held = [(name, getattr(value, name)) for name in slots if hasattr(value, name)]
    return None, [*held, *getattr(value, "__dict__", {}).items()]
