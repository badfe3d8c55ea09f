"""Holds the machine code of one operation to Python's own, on many operands.

A path is traced on one set of operands and run on others, without the checks of a real run. It has
to do just what Python does, or else leave the step with nothing changed. The variable
AGENTCTL_TEST_SCALE multiplies the number of types that are tried, and also seeds them. Odd
types then come up that may be refused.
"""

import enum
import itertools
import linecache
import math
import os
import random
import types
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from traced_operands import EDGES, MOODS, ORDINARY, WIDE, ZEROS, operand

from agentctl.agents.envs.tracing import native
from agentctl.agents.envs.tracing.machine import MISSED, Machine
from agentctl.agents.envs.tracing.trace import Context, Unsupported
from agentctl.agents.envs.tracing.tracer import trace

SCALE = int(os.environ.get("AGENTCTL_TEST_SCALE", "1"))
_RUNS = [ORDINARY, WIDE, WIDE, ZEROS, ZEROS, ZEROS, *[EDGES] * 8]
# Before a kind, a sign says how the operand comes about: as a literal, as a setting that is only
# read again after Python has run, or as a number whose type depends on data.
_SETUPS = {"=": "{name} = {literal}", "@": "{name} = {name}[0]", "?": "{name} = max(1, {name})"}
_numbers = itertools.count()


class Level(enum.IntEnum):
    LOW = 1
    HIGH = 2


class Case(NamedTuple):
    """Statements on a, b, c and d that end in an expression, and the kinds that each may be of."""

    source: str
    kinds: tuple[list[str], ...]
    # Whether ordinary operands have to compile.
    compiles: bool = True


def case(source: str, *kinds: str | list[str], compiles: bool = True) -> Case:
    return Case(source, tuple([k] if isinstance(k, str) else k for k in kinds), compiles)


class Path:
    """The one path that a function takes for some arguments."""

    def __init__(self, function: Callable[..., Any], args: tuple[Any, ...]) -> None:
        self._context, self._machine = Context(), Machine()
        traced = trace(function, args, self._context)
        self._machine.add(traced, self._machine.exits[0])
        self._machine.allow(self._machine.paths[0], 2**40)
        call = str(native.address_of("PyObject_Vectorcall"))
        self.calls_python = any(call in each.text for each in traced.instructions)

    def __call__(self, *args: Any) -> Any:
        """Returns the step's result, or MISSED."""
        try:
            result = self._machine.call(args)
        except Exception:
            result = MISSED
        if result is MISSED:
            self._machine.clean_up(self._machine.last_exit(), self._machine.cache)
        return result


def function_of(source: str, count: int) -> Callable[..., Any]:
    *statements, last = source.split("; ")
    lines = "\n".join([*statements, f"return {last}"]).replace("\n", "\n    ")
    text, name = (
        f"def step({', '.join('abcd'[:count])}):\n    {lines}\n",
        f"<case {next(_numbers)}>",
    )
    linecache.cache[name] = len(text), None, text.splitlines(keepends=True), name
    with warnings.catch_warnings(action="ignore"):
        code = compile(text, name, "exec").co_consts[0]
    return types.FunctionType(code, globals())


def check(cases: list[Case], tries: int = 2) -> list[Path]:
    """Checks each case with so many choices of kinds that Python takes, and returns the paths."""
    paths = []
    for each in cases:
        choices = list(itertools.product(*each.kinds))
        rng = random.Random(f"{each.source} {SCALE}")
        # The first is the most usual one.
        choices[1:] = rng.sample(choices[1:], len(choices) - 1)
        found = (check_kinds(each, kinds, rng) for kinds in choices)
        valid = list(itertools.islice(filter(lambda f: f is not None, found), tries * SCALE))
        assert valid or SCALE > 1, f"Python takes no operands for {each.source}"
        paths += itertools.chain(*valid)
    return paths


def check_kinds(each: Case, kinds: tuple[str, ...], rng: random.Random) -> list[Path] | None:
    """Returns the paths that were checked, or None if Python refuses operands of those kinds."""
    trial = _Trial(each.source, kinds, rng)
    inputs = ((rng.getrandbits(32), ORDINARY) for _ in range(4))
    first = next((at for at in inputs if trial.is_quiet(at)), None)
    if first is None:
        return None
    paths = []
    # What happens to hold while a path is traced must not be taken for granted.
    for at in [first, (rng.getrandbits(32), rng.choice(MOODS[1:]))][: 1 + (rng.random() < 0.4)]:
        is_needed = at is first and each.compiles and trial.is_ordinary and SCALE == 1
        try:
            paths.append(path := Path(trial.function, trial.args(at)))
        except Unsupported as reason:
            assert not is_needed, f"{trial} is refused: it {reason} ({reason.__cause__!r})"
            continue
        assert trial.is_taken(path, at) or not is_needed, f"{trial} leaves its own path"
        for mood in _RUNS:
            trial.is_taken(path, (rng.getrandbits(32), mood))
    return paths


class _Trial:
    """A case with one kind for each operand. A seed and a mood stand for its operands."""

    def __init__(self, source: str, kinds: tuple[str, ...], rng: random.Random) -> None:
        mood = rng.choice(MOODS) if any(kind[0] == "=" for kind in kinds) else ORDINARY
        setups = [
            _SETUPS[kind[0]].format(name=name, literal=_literal(operand(kind[1:], rng, mood)))
            for name, kind in zip("abcd", kinds, strict=False)
            if kind[0] in _SETUPS
        ]
        self._source, self._kinds = "; ".join([*setups, source]), kinds
        self.is_ordinary = mood == ORDINARY
        self.function = function_of(self._source, len(kinds))

    def __str__(self) -> str:
        return f"`{self._source}` for {' '.join(self._kinds)}"

    def args(self, at: tuple[int, int]) -> tuple[Any, ...]:
        seed, mood = at
        if "random." in self._source:
            random.seed(seed)
            np.random.seed(seed)
        rng = random.Random(seed)
        moods = [mood if mood != EDGES or rng.random() < 0.75 else ORDINARY for _ in self._kinds]
        made = (operand(k.lstrip("=@?"), rng, m) for k, m in zip(self._kinds, moods, strict=True))
        return tuple((x,) if k[0] == "@" else x for k, x in zip(self._kinds, made, strict=True))

    def is_quiet(self, at: tuple[int, int]) -> bool:
        outcome = self._outcome(self.function, self.args(at))
        return not (outcome["raises"] or outcome["warnings"])

    def is_taken(self, path: Path, at: tuple[int, int]) -> bool:
        """Returns whether the path has taken the step, after asserting that it has done right."""
        before = self._state(args := self.args(at))
        ours = self._outcome(path, args)
        if is_taken := ours["result"] is not MISSED:
            theirs = self._outcome(self.function, self.args(at))
        else:
            theirs = ours | {"state": before}
        differences = {key: (ours[key], theirs[key]) for key in ours if ours[key] != theirs[key]}
        assert not differences, f"{self}, on {self.args(at)}: ours and Python's are {differences}"
        return is_taken

    def _outcome(self, function: Callable[..., Any], args: tuple[Any, ...]) -> dict[str, Any]:
        result = raises = None
        with warnings.catch_warnings(record=True, action="always") as caught:
            try:
                result = function(*args)
            except Exception as error:
                raises = repr(error)
        known = [arg for arg in args if isinstance(arg, np.ndarray | list)]
        return {
            "result": result if result is MISSED else described(result, known),
            "raises": raises,
            "warnings": {str(each.message) for each in caught},
            "state": self._state(args),
        }

    def _state(self, args: tuple[Any, ...]) -> Any:
        shared = [random._inst, np.random.mtrand._rand] if "random." in self._source else []
        return [described(_memory(arg), []) for arg in (*args, *shared)]


def _literal(number: Any) -> str:
    plain = number.item() if isinstance(number, np.generic) else number
    text = repr(plain) if math.isfinite(plain) else f"float('{plain}')"
    return text if plain is number else f"np.{type(number).__name__}({text})"


def _memory(value: Any) -> Any:
    return value.base if isinstance(value, np.ndarray) and value.base is not None else value


def described(value: Any, known: list[Any]) -> Any:
    """Returns all that a step could tell of a value, such as which `known` arrays it views."""
    if isinstance(value, np.random.Generator):
        return described(value.bit_generator.state, [])
    if isinstance(value, np.random.RandomState):
        return described(value.get_state(legacy=False), [])
    if isinstance(value, random.Random):
        return value.getstate()
    if isinstance(value, dict):
        return described(tuple(value.items()), known)
    if isinstance(value, tuple | list):
        is_known = [value is each for each in known if type(each) is list]
        return type(value), is_known, [described(item, known) for item in value]
    if isinstance(value, np.ndarray):
        steps = [step for step, size in zip(value.strides, value.shape, strict=True) if size > 1]
        others = [each for each in known if isinstance(each, np.ndarray)]
        sharing = [(value is each, np.shares_memory(value, each)) for each in others]
        known.append(value)
        layout = value.shape, value.size and steps, value.flags.writeable
        # The text is exact, but for the sign of a NaN, which NumPy's own loops do not agree on.
        return value.dtype, layout, sharing, repr(value.tolist())
    return type(value), repr(value.item() if isinstance(value, np.generic) else value)
