"""Makes the streams in the user's modules anew: their open files, iterators and generators.

A stream cannot be copied or wound back. So its module runs once more, as it would in a new process,
and all that this defines is dropped again, but for the variables that hold the streams.
"""

import gc
import sys
from collections import UserDict
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import ExitStack
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from agentctl.agents.errors import SpecError, describe
from agentctl.agents.user_code.locations import SCRIPT
from agentctl.agents.user_code.reach import ABSENT, MAX_ITEMS, SCALARS, Reach, Variable, is_stream
from agentctl.agents.user_code.scope import Scope, registering_again

# For each variable: its outline in `Streams`, and the value that the last command left.
of_earlier_commands: dict[Variable, tuple[list[Any] | None, Any]] = {}


class Streams:
    """The variables that one command's code can reach, any of which may come to hold a stream."""

    def __init__(self, scope: Scope | None) -> None:
        self._scope = scope
        self.reaches: dict[Variable, Reach] = {}
        # What the streams in each were made of when it was first seen. That tells those which the
        # user has replaced in memory. None if nothing but an import had come before.
        self._outlines: dict[Variable, list[Any] | None] = {}

    def follow(self, reach: Reach) -> list[Variable]:
        """Takes in the variables of some code. Returns those that an earlier command has used."""
        used = []
        for variable in reach.all_variables():
            if not self._scope or variable in self.reaches:
                continue
            self.reaches[variable] = reach
            outline, left = of_earlier_commands.get(variable, (None, ABSENT))
            if variable in of_earlier_commands and left is variable.get():
                used.append(variable)
            elif _module_of(variable) in self._scope.imported:
                outline = None
            else:
                outline = _outline(streams_in(variable.get(), reach))
            self._outlines[variable] = outline
        return used

    def among(self, variables: Iterable[Variable]) -> list[Variable]:
        """Returns the given variables that hold a stream now."""
        return [v for v in variables if streams_in(v.get(), self.reaches[v])]

    def made_anew(self, variables: Collection[Variable]) -> dict[Variable, Any]:
        """Returns new values for variables with streams, and for those that belong with them."""
        values = _after_running_again(self._sources(variables), self.reaches, variables)
        new, parts = {}, set[int]()
        for variable in filter(values.__contains__, variables):
            reach = self.reaches[variable]
            streams = streams_in(values[variable], reach)
            # A stream that is opened on first use is left for the code to open again.
            names = () if streams else reach.filled_with(variable.name)
            if (streams or names) and self._outlines[variable] in (None, _outline(streams)):
                new[variable] = values[variable]
                new |= {v: values[v] for v in values if v.name in names}
                parts |= {id(part) for part in _parts_of(streams) if type(part) not in SCALARS}
        # A generator may have been given an object that the env also uses by its name.
        return new | {v: value for v, value in values.items() if id(value) in parts}

    def end(self) -> None:
        of_earlier_commands.update({v: (seen, v.get()) for v, seen in self._outlines.items()})

    def _sources(self, variables: Collection[Variable]) -> dict[ModuleType, bytes]:
        """Returns the modules that the streams may come from, in the order of their import."""
        assert self._scope
        names, reach = set(map(_module_of, variables)), self.reaches[next(iter(variables))]
        paths = {own.name: own.path for own in self._scope.closure(names - {SCRIPT}, late=True)[0]}
        return {
            module: self._scope.files[paths[name]]
            for name, module in list(sys.modules.items())
            if name in paths and name != SCRIPT
            if name in names or streams_in(list(_globals_of(module).values()), reach)
        }


class _KeepingClasses(UserDict[str, Any]):
    """A module's names while it runs again. Its classes stay, so that its objects are of those."""

    def __init__(self, module: ModuleType, wanted: Collection[Variable]) -> None:
        self.data, self._before, self._wanted = vars(module), dict(vars(module)), wanted

    def __setitem__(self, name: str, value: Any) -> None:
        if isinstance(value, type) and isinstance(old := self._before.get(name), type):
            for variable in self._wanted:
                twin = vars(value).get(variable.name, ABSENT)
                # A method's `super()` would look for the class that is dropped.
                if variable.holder is old and not isinstance(twin, FunctionType):
                    variable.set(twin)
            value = old
        self.data[name] = value


def _after_running_again(
    sources: Mapping[ModuleType, bytes], variables: Iterable[Variable], wanted: Collection[Variable]
) -> dict[Variable, Any]:
    """Returns the variables that the modules then give other values, and puts the old ones back."""
    from agentctl.agents.envs.state.random_state import separate_randomness

    before = {variable: variable.get() for variable in variables}
    with separate_randomness(0), registering_again(), ExitStack() as afterwards:
        for variable, value in before.items():
            afterwards.callback(variable.set, value)
        for module, source in sources.items():
            afterwards.callback(_put_back, module, dict(vars(module)))
            try:
                code = compile(source, module.__file__ or "", "exec", dont_inherit=True)
                exec(code, vars(module), _KeepingClasses(module, wanted))  # noqa: S102  It has been imported.
            except Exception as error:
                raise SpecError(
                    f"{module.__name__} holds an open file or an iterator, which each job needs "
                    f"anew. Running the module again failed with {describe(error)}"
                ) from error
        return {v: v.get() for v, value in before.items() if v.get() is not value}


def _put_back(module: ModuleType, names: Mapping[str, Any]) -> None:
    for name in vars(module).keys() - names.keys():
        delattr(module, name)
    vars(module).update(names)


def _globals_of(module: ModuleType) -> dict[str, Any]:
    return {name: value for name, value in vars(module).items() if not name.startswith("__")}


def _module_of(variable: Variable) -> str:
    holder = variable.holder
    return str(holder.__name__ if isinstance(holder, ModuleType) else holder.__module__)


def streams_in(value: Any, reach: Reach) -> list[Any]:
    """Returns the streams that a variable's value is or holds."""
    return list(filter(is_stream, _walk([value], reach.parts)))


def _parts_of(streams: list[Any]) -> list[Any]:
    """Returns all that streams hold, short of code, which leads to every module."""
    return _walk(streams, lambda part: [] if _is_code(part) else gc.get_referents(part))


def _is_code(value: Any) -> bool:
    return isinstance(value, type | ModuleType | FunctionType)


def _outline(streams: list[Any]) -> list[Any]:
    """Returns a value that is the same for streams which were made in the same way."""
    return [
        hash(part.tobytes()) if isinstance(part, np.ndarray) else repr(part)
        for part in _parts_of(streams)
        if type(part) in SCALARS or isinstance(part, np.ndarray)
    ]


def _walk(values: list[Any], inside: Callable[[Any], list[Any]]) -> list[Any]:
    """Returns the values and what they lead to, nearest first."""
    found, seen = list(values), set[int]()
    for value in found:
        if len(found) < MAX_ITEMS and type(value) not in SCALARS and id(value) not in seen:
            seen.add(id(value))
            found += inside(value)[:MAX_ITEMS]
    return found
