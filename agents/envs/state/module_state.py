"""Keeps one job from changing the next through the variables of the user's modules and classes.

An env may count its episodes in a global, or read on in a file that its module holds. Each job
starts from those variables as the command found them, and an evaluation leaves them as they were.
"""

import atexit
import operator
import pickle
import sys
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from types import CellType
from typing import Any
from weakref import WeakKeyDictionary

import gymnasium as gym
import numpy as np

from agentctl.agents.envs.state import streams
from agentctl.agents.envs.state.generators import generator_state, is_seedable, set_generator_state
from agentctl.agents.user_code.reach import (
    ABSENT,
    CONTAINERS,
    MAX_ITEMS,
    SCALARS,
    Reach,
    Variable,
    slots_of,
)
from agentctl.agents.user_code.scope import Scope, current_scope

# An array beyond this is taken for a data set, which nothing changes.
MAX_ARRAY_BYTES = 4 * 2**20


class Held:
    """A variable's value at one moment, with the content of each mutable object in it."""

    def __init__(self, variable: Variable, objects: Iterable[Any]) -> None:
        self.variable, self.value = variable, variable.get()
        self._contents = [(part, _content_of(part)) for part in objects]

    @property
    def objects(self) -> list[Any]:
        return [part for part, _ in self._contents]

    @property
    def is_blank(self) -> bool:
        """Whether it was None, False, empty or not set: how a cache or a list of results begins."""
        if isinstance(self.value, CONTAINERS):
            return bool(self._contents) and not self._contents[0][1]
        return any(self.value is blank for blank in (None, False, ABSENT))

    def again(self) -> "Held":
        """Returns the same variable and objects as they are now."""
        return Held(self.variable, self.objects)

    def has_changed(self, *, in_generators: bool = True) -> bool:
        return not _is_same([self.variable.get()], [self.value]) or not all(
            _is_same(_content_of(part), content)
            for part, content in self._contents
            if in_generators or not (is_seedable(part) or _is_torchs(part))
        )

    def restore(self) -> None:
        """Puts the value back in place, so that whatever else holds a part of it follows."""
        self.variable.set(self.value)
        for part, content in self._contents:
            if not _is_same(_content_of(part), content):
                _refill(part, content)


class ModuleState:
    """The variables that one command's envs and callbacks can reach, with their first values."""

    def __init__(self, scope: Scope | None = None) -> None:
        self.first: dict[Variable, Held] = {}
        self._streams = streams.Streams(scope)
        # Those that only a callback or a connector reaches.
        self._of_training: set[Variable] = set()
        self._reaches: dict[tuple[int, ...], Reach] = {}

    def follow(self, *roots: Any, is_env: bool = True) -> list[Held]:
        """Takes in what classes or functions reach. Returns what is new to this process."""
        if _key(roots) in self._reaches:
            return []
        reach = self._reaches[_key(roots)] = Reach(roots)
        new, used = [], self._streams.follow(reach)
        for variable in reach.variables():
            if is_env:
                self._of_training.discard(variable)
            if variable in self.first:
                continue
            if not is_env:
                self._of_training.add(variable)
            first, left = _of_earlier_commands.get(variable, (None, None))
            # What the user has set since the last command is meant to count.
            if first is None or left is None or left.has_changed():
                first = hold(variable, reach)
            self.first[variable] = first
            self._start_over(first)
            new += [] if left else [first]
        self.renew_streams(used)
        return new

    @property
    def hidden(self) -> list[str]:
        """What the code reaches that may hold state which cannot be read."""
        return sorted({name for reach in self._reaches.values() for name in reach.hidden})

    def held(self) -> list[Held]:
        """Returns the first values, where a variable that has appeared since had none."""
        for reach in self._reaches.values():
            for variable in reach.variables():
                if variable not in self.first:
                    self.first[variable] = Held(variable, ())
                    self.first[variable].value = ABSENT
        return list(self.first.values())

    def start_training(self) -> None:
        """Undoes what planning and earlier runs have done, but for a callback's own results."""
        for first in self.held():
            self._start_over(first)
        self.renew_streams()

    def renew_streams(self, variables: Iterable[Variable] | None = None) -> dict[Variable, Any]:
        """Gives these variables, or all, streams that are unused. Returns the values that went."""
        reaches = self._streams.reaches
        if not (holding := self._streams.among(reaches if variables is None else variables)):
            return {}
        present = [first.again() for first in self.held()]
        new = self._streams.made_anew(holding)
        # A module that runs may add to the objects of others.
        for held in present:
            held.restore()
        old = {variable: variable.get() for variable in new}
        for variable, value in new.items():
            variable.set(value)
        self.first |= {v: hold(v, reaches[v]) for v in new if v in self.first}
        return old

    @contextmanager
    def other_streams(self) -> Iterator[None]:
        """A block with unused streams of its own. The present ones come back after it."""
        firsts, known = dict(self.first), self._streams.reaches.keys()
        unopened = known - self._streams.among(known)
        replaced = self.renew_streams()
        try:
            yield
        finally:
            for variable, value in replaced.items():
                variable.set(value)
            self.first |= {variable: firsts[variable] for variable in firsts.keys() & replaced}
            self.renew_streams(unopened - firsts.keys())

    @contextmanager
    def making(self, *creators: Any) -> Iterator[None]:
        """Surrounds a call of an env's or a wrapper's constructor, and of functions for it."""
        new = self.follow(*creators)
        yield
        # It has filled a cache or set a library up, which is meant to happen once.
        if any(first.is_blank and first.has_changed() for first in new):
            reach = self._reaches[_key(creators)]
            self.first |= {variable: hold(variable, reach) for variable in reach.variables()}

    def _start_over(self, first: Held) -> None:
        if not (first.variable in self._of_training and first.is_blank):
            first.restore()

    def end(self) -> None:
        self._streams.end()
        _of_earlier_commands.update({held.variable: (held, held.again()) for held in self.held()})


# For each variable: its first value, and the one that the last command left.
_of_earlier_commands: dict[Variable, tuple[Held, Held]] = {}
_states = WeakKeyDictionary[Scope, ModuleState]()
# A file that a module has left open is flushed only once nothing holds it.
atexit.register(_of_earlier_commands.clear)
atexit.register(streams.of_earlier_commands.clear)
atexit.register(_states.clear)


def module_state() -> ModuleState:
    """Returns the present command's ModuleState. Outside a command, nothing is remembered."""
    if (scope := current_scope()) is None:
        return ModuleState()
    if scope not in _states:
        _states[scope] = ModuleState(scope)
        scope.at_exit(_states[scope].end)
    return _states[scope]


@contextmanager
def untouched_modules() -> Iterator[None]:
    """A block that starts from the variables' first values, and whose changes are undone."""
    state = module_state()
    outside = {first.variable: first.again() for first in state.held()}
    for first in state.held():
        first.restore()
    try:
        with state.other_streams():
            yield
    finally:
        for first in state.held():
            outside.get(first.variable, first).restore()


def hold(variable: Variable, reach: Reach) -> Held:
    """Returns a variable's value as it is now."""
    found, seen, pending = [], set[int](), [variable.get()]
    is_changed = reach.changes(variable.name)
    while pending and len(seen) < MAX_ITEMS:
        value = pending.pop()
        if type(value) in SCALARS or id(value) in seen:
            continue
        seen.add(id(value))
        if _is_mutable(value, is_changed) or (reach.is_own(type(value)) and slots_of(value)):
            found.append(value)
        if isinstance(value, gym.Space):
            inner = getattr(value, "spaces", ())
            pending += inner.values() if isinstance(inner, dict) else inner
            pending.append(vars(value).get("_np_random"))
        else:
            pending += reach.parts(value)
    return Held(variable, found)


def _key(roots: Iterable[Any]) -> tuple[int, ...]:
    """A callable object need not be hashable. Its Reach keeps it alive."""
    return tuple(map(id, roots))


def _is_mutable(value: Any, is_changed: bool) -> bool:
    """Whether its content is kept. That of a data set is only if the code is seen to change it."""
    if isinstance(value, np.ndarray):
        is_small = is_changed or value.nbytes <= MAX_ARRAY_BYTES
        return bool(is_small and value.flags.writeable and not value.dtype.hasobject)
    if isinstance(value, CONTAINERS):
        return is_changed or len(value) <= MAX_ITEMS
    if _is_table(value):
        return is_changed
    return isinstance(value, CellType | gym.Space) or is_seedable(value) or _is_torchs(value)


def _is_table(value: Any) -> bool:
    return type(value).__module__.startswith("pandas") and hasattr(value, "iloc")


def _is_torchs(value: Any) -> bool:
    """Whether it is a generator of torch's, which need not be imported yet."""
    return type(value) is getattr(sys.modules.get("torch"), "Generator", None)


def _content_of(value: Any) -> bytes | list[Any]:
    if isinstance(value, np.ndarray):
        return value.tobytes()
    if isinstance(value, dict):
        return [*value, *value.values()]
    if isinstance(value, CONTAINERS):
        return list(value)
    if isinstance(value, gym.Space):
        return [vars(value).get("_np_random")]
    if isinstance(value, CellType):
        return [] if value == CellType() else [value.cell_contents]
    if _is_table(value):
        return pickle.dumps(value.__getstate__())
    if _is_torchs(value):
        return bytes(value.get_state().numpy())
    if is_seedable(value):
        return pickle.dumps(generator_state(value))
    return [getattr(value, name, ABSENT) for name in slots_of(value)]


def _is_same(now: bytes | list[Any], then: bytes | list[Any]) -> bool:
    if isinstance(now, bytes):
        return now == then
    return len(now) == len(then) and (
        all(map(operator.is_, now, then)) or all(map(_is_equal, now, then))
    )


def _is_equal(now: Any, then: Any) -> bool:
    is_number = type(now) in SCALARS or isinstance(now, np.generic)
    return now is then or bool(is_number and type(now) is type(then) and now == then)


def _refill(value: Any, content: Any) -> None:
    if isinstance(value, np.ndarray):
        value[...] = np.frombuffer(content, value.dtype).reshape(value.shape)
    elif isinstance(value, dict):
        value.clear()
        count = len(content) // 2
        # A Counter's `update` would count the pairs.
        for key, part in zip(content[:count], content[count:], strict=True):
            value[key] = part
    elif isinstance(value, set):
        value.clear()
        value.update(content)
    elif isinstance(value, list | deque):
        value.clear()
        value.extend(content)
    elif isinstance(value, gym.Space):
        vars(value)["_np_random"] = content[0]
    elif isinstance(value, CellType):
        if content:
            value.cell_contents = content[0]
    elif _is_torchs(value):
        value.set_state(value.get_state().new_tensor(list(content)))
    elif isinstance(content, bytes):
        state = pickle.loads(content)  # noqa: S301  `_content_of` wrote it.
        value.__setstate__(state) if _is_table(value) else set_generator_state(value, state)
    else:
        for name, part in zip(slots_of(value), content, strict=True):
            if part is not ABSENT:
                object.__setattr__(value, name, part)
