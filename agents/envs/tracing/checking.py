"""Holds a compiled step to Python's: both run from one state, and must leave the same behind."""

import copy
import ctypes
import datetime
import random
import types
from collections import deque
from collections.abc import Callable, Iterable
from functools import partial
from itertools import islice
from typing import Any

import numpy as np

from agentctl.agents.envs.tracing import containers, native
from agentctl.agents.envs.tracing.library.draws import BIT_GENERATORS
from agentctl.agents.envs.tracing.reading import is_plain_class
from agentctl.agents.envs.tracing.trace import SET_METHODS, Context

# Beside all that the compiled step writes, so many objects are watched for what only Python does.
MAX_WATCHED = 400
# A larger dict is not compared.
MAX_KEYS = 6400
# Of a longer list, only the end is compared, and of a larger array nothing that no step wrote.
MAX_ITEMS, MAX_BYTES = 32, 2**14
_STATE = (dict, list, deque, set, tuple, np.ndarray, random.Random, *BIT_GENERATORS)
_SCALARS = frozenset({bool, int, str, bytes, type(None)})
# These describe an env, and hold much.
_SKIPPED = frozenset({"spec", "_cached_spec", "_saved_kwargs", "metadata", "_keepers", "_start"})


State = dict[tuple[Any, str], Any]


class Check:
    """Compares one step of machine code with Python's.

    The step changes the containers `targets`, and `memory`, a list of addresses and sizes.
    Call `trial`, step in Python, call `difference`.
    """

    def __init__(
        self, args: tuple[Any, ...], targets: list[Any], memory: list[tuple[int, int]]
    ) -> None:
        self._args, self._targets, self._memory = args, targets, memory
        self._watched = _watched(args, targets)
        # These keep the old objects alive too, so that no new one gets the id of one.
        self._before = [copy.copy(target) for target in targets]
        self._old = {id(each): each for each in _old_objects(self._watched, targets)}

    def trial(self, compiled: Callable[[tuple[Any, ...]], Any], context: Context) -> State:
        """Returns the state after the compiled step, and undoes that step."""
        contents = [ctypes.string_at(*span) for span in self._memory]
        # The order of a set depends on its history, which nothing can undo. So copies change.
        copies = dict(zip(map(id, self._targets), self._before, strict=True))
        context.set_methods[:] = [partial(_on_copy, copies, method) for method in SET_METHODS]
        try:
            return self._state(compiled(self._args), copies)
        finally:
            context.set_methods[:] = SET_METHODS
            for target, content in zip(self._targets, self._before, strict=True):
                _restore(target, content)
            for (address, size), saved in zip(self._memory, contents, strict=True):
                ctypes.memmove(address, saved, size)

    def difference(self, ours: State, result: Any) -> str | None:
        """Returns the name of something that Python's step has done otherwise, if any."""
        theirs = self._state(result, {})
        return next((key[1] for key in ours | theirs if ours.get(key) != theirs.get(key)), None)

    def _state(self, result: Any, copies: dict[int, Any]) -> State:
        """Returns a description of each part of the state, by a key whose second half names it."""
        describe = _Describer(self._old)
        state: State = {}
        for key, (name, value) in self._watched.items():
            if isinstance(value, dict):
                entries = value.items() if len(value) <= MAX_KEYS else ()
                for at, (inner, part) in enumerate(entries):
                    state[(key, inner), f"{name}.{inner}"] = at, describe(part)
            elif isinstance(value, list | deque):
                state[key, name] = len(value), list(map(describe, _end_of(value, self._targets)))
            elif isinstance(value, np.ndarray):
                state[key, name] = value.tobytes() if value.nbytes <= MAX_BYTES else None
            elif isinstance(value, set):
                state[key, name] = set(copies.get(key, value))
            elif isinstance(value, random.Random):
                state[key, name] = value.getstate()
            elif not isinstance(value, tuple):
                state[key, name] = _bytes_of(value)
        state[0, "what step returns"] = describe(result)
        state[1, "an array or a generator"] = [ctypes.string_at(*span) for span in self._memory]
        return state


def _on_copy(copies: dict[int, Any], method: Any, target: set[Any], item: Any) -> None:
    method(copies[id(target)], item)


def _parts(value: Any) -> Iterable[tuple[Any, Any]]:
    if isinstance(value, dict):
        return value.items() if len(value) <= MAX_WATCHED else ()
    if isinstance(value, list | deque | tuple):
        return enumerate(value) if len(value) <= MAX_ITEMS else ()
    return ()


def _watched(args: tuple[Any, ...], targets: list[Any]) -> dict[int, tuple[str, Any]]:
    """Returns containers, arrays and generators within reach, each with a name, by their ids."""
    found: dict[int, tuple[str, Any]] = {}
    waiting = deque(("the observation", arg) for arg in args)
    while waiting and len(found) < MAX_WATCHED:
        name, value = waiting.popleft()
        if isinstance(value, np.random.Generator | np.random.RandomState):
            value = getattr(value, "_bit_generator")  # noqa: B009
        elif hasattr(type(value), "__dictoffset__") and _is_object(value):
            name, value = type(value).__name__, vars(value)
        if isinstance(value, _STATE) and id(value) not in found:
            found[id(value)] = name, value
            waiting += [
                (f"{name}.{key}" if isinstance(key, str) else name, part)
                for key, part in _parts(value)
                if type(part) not in _SCALARS and type(part) is not float and key not in _SKIPPED
            ]
    return {id(target): ("a variable", target) for target in targets} | found


def _is_object(value: Any) -> bool:
    is_code = isinstance(value, type | types.ModuleType | types.FunctionType)
    return not is_code and is_plain_class(type(value))


def _old_objects(watched: dict[int, tuple[str, Any]], targets: list[Any]) -> Iterable[Any]:
    for _, value in watched.values():
        yield value
        if isinstance(value, dict):
            yield from value.values()
        elif isinstance(value, list | deque):
            yield from _end_of(value, targets)


def _end_of(row: Any, targets: list[Any]) -> list[Any]:
    is_whole = len(row) <= containers.MAX_ITEMS and any(row is target for target in targets)
    return list(islice(reversed(row), None if is_whole else MAX_ITEMS))


def _bytes_of(value: object) -> bytes:
    header = 2 * native.WORD
    return ctypes.string_at(id(value) + header, type(value).__basicsize__ - header)


class _Describer:
    """Describes values so that two descriptions are equal only if no step could tell them apart."""

    def __init__(self, old: dict[int, Any]) -> None:
        self._old = old
        self._new: dict[int, int] = {}

    def __call__(self, value: Any) -> Any:
        kind = type(value)
        if kind in _SCALARS:
            return kind, value
        if kind is float or isinstance(value, np.generic):
            return kind, value.hex() if kind is float else (value.dtype, value.tobytes())
        if isinstance(value, tuple):
            return kind, *map(self, value)
        if isinstance(value, range | slice | frozenset | np.dtype):
            return kind, value
        if isinstance(value, datetime.date | datetime.timedelta):
            return kind, repr(value), getattr(value, "unit", None)
        if id(value) in self._old:
            return id(value)
        if id(value) in self._new:
            return "again", self._new[id(value)]
        self._new[id(value)] = len(self._new)
        if isinstance(value, np.ndarray):
            return self._array(value)
        if isinstance(value, dict):
            return kind, [(self(key), self(part)) for key, part in value.items()]
        if isinstance(value, list | deque | set):
            return kind, getattr(value, "maxlen", None), list(map(self, value))
        return (kind, self(vars(value))) if _is_object(value) else id(value)

    def _array(self, array: np.ndarray) -> Any:
        base = array.base if isinstance(array.base, np.ndarray) else array
        is_old = id(base) in self._old
        place = array.size and native.data_of(array)
        shares = place if is_old else self._new.setdefault(-id(base), len(self._new))
        strides = [step for step, size in zip(array.strides, array.shape, strict=True) if size > 1]
        return array.dtype, array.shape, array.size and strides, shares, array.tobytes()


def _restore(target: Any, content: Any) -> None:
    if isinstance(target, dict):
        for key in target.keys() - content.keys():
            del target[key]
        target.update(content)
    elif not isinstance(target, set):
        target.clear()
        target.extend(content)
