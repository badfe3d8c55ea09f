"""Finds the functions and variables of the user's that an env or a callback can get at.

It follows the names in the code, and runs none of it.
"""

import dis
import sys
from argparse import Namespace
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from enum import Enum
from functools import cache, lru_cache, partial
from importlib.machinery import ExtensionFileLoader
from io import IOBase
from types import (
    BuiltinMethodType,
    CellType,
    CodeType,
    FunctionType,
    MemberDescriptorType,
    MethodType,
    MethodWrapperType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any, NamedTuple

from agentctl.agents.specs.env_names import ENV_LIBRARIES
from agentctl.agents.user_code.locations import SCRIPT, locate
from agentctl.agents.user_code.usage import READS_FILES, WRITES_FILES, Usage, usage_of

# Libraries that keep a simulation's state in its objects, and none for the whole process.
_STATELESS = frozenset(
    {*ENV_LIBRARIES, *sys.stdlib_module_names} - {"ctypes", "_ctypes"}
    | {"numpy", "scipy", "pandas", "polars", "pyarrow", "h5py", "sklearn", "sympy", "networkx"}
    | {"torch", "jax", "jaxlib", "numba", "llvmlite", "shapely", "simpy", "chess", "rlcard"}
    | {"mujoco", "Box2D", "pymunk", "supersuit", "rl_zoo3", "minari", "gym", "shimmy"}
    | {"matplotlib", "seaborn", "plotly", "pygame", "pyglet", "OpenGL", "glfw", "imageio"}
    | {"PIL", "cv2", "skimage", "yaml", "dotenv", "pydantic", "attr", "attrs", "omegaconf"}
    | {"tqdm", "rich", "loguru", "colorama", "termcolor", "tabulate", "typing_extensions"}
    | {"wandb", "tensorboard", "mlflow", "requests", "httpx", "pytest", "dateutil", "pytz"}
)
# Libraries whose iterators go through data. A database's cursor is one too, but is used anew.
_WITH_STREAMS = frozenset(
    {"builtins", "itertools", "collections", "_collections", "csv", "_csv", "fileinput"}
    | {"numpy", "pandas", "torch"}
)
CONTAINERS = (dict, list, set, deque)
SCALARS = frozenset({type(None), bool, int, float, complex, str, bytes})
# A container beyond this is taken for a data set, which nothing changes.
MAX_ITEMS = 10_000
# What a variable holds before it is first set.
ABSENT: Any = object()
_MEMO: Any = type(cache(len))
_IMPORT, _SET_GLOBAL = dis.opmap["IMPORT_NAME"], dis.opmap["STORE_GLOBAL"]


class Variable(NamedTuple):
    """A name in a module, on a class or on a function."""

    holder: Any
    name: str

    def __str__(self) -> str:
        holder = self.holder
        if isinstance(holder, ModuleType):
            return f"{holder.__name__}.{self.name}"
        return f"{holder.__module__}.{holder.__qualname__}.{self.name}"

    def get(self) -> Any:
        return vars(self.holder).get(self.name, ABSENT)

    def set(self, value: Any) -> None:
        if value is ABSENT and self.get() is not ABSENT:
            delattr(self.holder, self.name)
        elif value is not self.get():
            setattr(self.holder, self.name, value)


class Reach:
    """All that some classes, functions or objects lead to within the user's code.

    An installed package that defines one of the `roots` counts as the user's too.
    """

    def __init__(self, roots: Sequence[Any]) -> None:
        self.roots, roots = (*roots,), list(roots)
        classes = [root if isinstance(root, type | FunctionType) else type(root) for root in roots]
        defining = {_top(base) for kind in classes for base in getattr(kind, "__mro__", [kind])}
        # Whether each top-level module is the user's.
        self._is_own = dict.fromkeys(defining - _STATELESS, True)
        self.functions: list[FunctionType] = []
        self.classes: list[type] = []
        # What may keep state for the whole process where it cannot be read, as a C library does.
        self.hidden: set[str] = set()
        self._globals: dict[Variable, None] = {}
        self._modules: list[ModuleType] = []
        self._names: set[str] = set()
        self._verdicts: dict[tuple[Variable, str], bool] = {}
        # The functions that read files behind `functools.cache`.
        self.memos: list[Any] = []
        self._seen: dict[int, Any] = {}
        while roots:
            while roots:
                roots += self._visit(roots.pop())
            # A module can be passed around, so any function's names may be its attributes.
            for module in self._modules:
                for name in self._names & vars(module).keys():
                    roots += self._add_global(Variable(module, name))
        self._seen.clear()

    def variables(self) -> list[Variable]:
        """Returns the variables that hold data now, or will, less logs and caches."""
        return [v for v in self.all_variables() if not (self._is_log(v) or self.is_cache(v))]

    def is_cache(self, variable: Variable) -> bool:
        """Whether one function fills it once, from a file or as a sign that it has been called."""
        value, name = variable.get(), variable.name
        if (variable, "cache") not in self._verdicts:
            setters = [pair for pair in self._usages(name) if name in pair[1].changed]
            is_once = len(setters) == 1 and name in setters[0][1].filled_once
            self._verdicts[variable, "cache"] = is_once and (
                isinstance(value, bool) or may_open_files(setters[0][0])
            )
        return self._verdicts[variable, "cache"]

    @property
    def has_cache(self) -> bool:
        """Whether it may keep what it has read from a file for the rest of the process."""
        return bool(self.memos) or any(map(self.is_cache, self.all_variables()))

    def all_variables(self) -> list[Variable]:
        """Returns the variables that hold data now, or will, with logs and caches."""
        on_others = [
            Variable(holder, name)
            for holder in (*self.classes, *self.functions)
            if not (isinstance(holder, type) and issubclass(holder, Enum))
            for name in vars(holder)
            if not name.startswith(("__", "_abc_"))
        ]
        return [variable for variable in (*self._globals, *on_others) if self._is_data(variable)]

    def is_own(self, value: Any) -> bool:
        """Whether a module, a class or a function is the user's."""
        return self.is_own_module(_top(value))

    def is_own_module(self, name: str) -> bool:
        top = name.partition(".")[0]
        if top not in self._is_own:
            is_candidate = top not in sys.stdlib_module_names and top not in ENV_LIBRARIES
            self._is_own[top] = top == SCRIPT or (is_candidate and bool(locate(top)))
        return self._is_own[top]

    def only_writes(self, name: str) -> bool:
        """Whether the code names this, but only to set it, to count it up or to add to it."""
        usages = self._usages(name)
        is_text = any(
            name in code.co_consts for f in self.functions for code in codes_in(f.__code__)
        )
        return bool(usages) and not is_text and not any(name in usage.read for _, usage in usages)

    def changes(self, name: str) -> bool:
        """Whether the code sets a variable or an attribute of this name, or changes it in place."""
        return any(name in usage.changed for _, usage in self._usages(name))

    def filled_with(self, name: str) -> set[str]:
        """Returns what is set together with a name that the code fills only while it is empty."""
        filled = (usage.filled_once for _, usage in self._usages(name))
        return {other for names in filled if name in names for other in names}

    def logs_as_it_plays(self) -> bool:
        """Whether anything but a constructor adds to a log in a module or a class."""
        logs = [v.name for v in self.all_variables() if self._is_log(v)]
        return any(f.__name__ != "__init__" for name in logs for f, _ in self._usages(name))

    def parts(self, value: Any) -> list[Any]:
        """What a container, a function or an object of the user's holds."""
        if isinstance(value, (*CONTAINERS, tuple)):
            items = value.values() if isinstance(value, dict) else value
            return [v for v in items if type(v) not in SCALARS] if len(value) <= MAX_ITEMS else []
        if isinstance(value, FunctionType):
            cells = zip(value.__code__.co_freevars, value.__closure__ or (), strict=True)
            kept = [cell for name, cell in cells if not _is_log(cell, name, value.__code__)]
            return [value.__defaults__, value.__kwdefaults__, *kept]
        if isinstance(value, MethodType):
            return [value.__func__, value.__self__]
        if isinstance(value, partial):
            return [value.func, value.args, value.keywords]
        if isinstance(value, staticmethod | classmethod):
            return [value.__func__]
        if isinstance(value, property):
            return [value.fget, value.fset]
        if isinstance(value, CellType):
            with suppress(ValueError):
                return [value.cell_contents]
        if isinstance(value, type | ModuleType | Enum):
            return []
        is_own = self.is_own(type(value))
        in_slots = [getattr(value, name, None) for name in slots_of(value)] if is_own else []
        if not type(value).__dictoffset__:
            return in_slots
        # A decorator's object, such as that of `lru_cache`, holds the function.
        is_holder = isinstance(value, SimpleNamespace | Namespace) or "__wrapped__" in vars(value)
        # A distribution of SciPy's holds a generator.
        is_holder = is_holder or type(value).__module__.startswith("scipy.stats")
        return [vars(value), *in_slots] if is_holder or is_own else []

    def _visit(self, value: Any) -> list[Any]:
        """Notes a value, and returns what it leads to."""
        is_code = isinstance(value, type | FunctionType | ModuleType)
        if type(value) in SCALARS or id(value) in self._seen:
            return []
        self._seen[id(value)] = value
        if not is_code:
            if is_stream(value):
                self.hidden.add(
                    "an open file" if isinstance(value, IOBase) else type(value).__name__
                )
            elif isinstance(value, _MEMO) and isinstance(cached := value.__wrapped__, FunctionType):
                self.memos += [value] if may_open_files(cached) else []
                # Without arguments, it holds the one object of its kind.
                if not (cached.__code__.co_argcount or may_open_files(cached)):
                    self.hidden.add(cached.__name__)
            # A function of a C library belongs to its module.
            module = getattr(value, "__self__", None) if type(value) is type(len) else None
            is_data_set = len(self._seen) > MAX_ITEMS and not callable(value)
            return [type(value), module, *([] if is_data_set else self.parts(value))]
        if not self.is_own(value):
            self.hidden |= {_top(value)} - _STATELESS
            return self.parts(value)
        if is_compiled(value):
            self.hidden.add(_top(value))
        if isinstance(value, ModuleType):
            self._modules.append(value)
            return []
        if isinstance(value, type):
            self.classes.append(value)
            own = (part for name, part in vars(value).items() if not name.startswith("_abc_"))
            return [*value.__bases__, *own]
        self.functions.append(value)
        return [*self.parts(value), *vars(value).values(), *self._named_by(value)]

    def _named_by(self, function: FunctionType) -> Iterator[Any]:
        module = sys.modules.get(function.__globals__.get("__name__", ""))
        for code in codes_in(function.__code__):
            self._names.update(code.co_names)
            operations = code.co_code[::2]
            if _IMPORT in operations:
                yield from self._imported_by(code, function.__globals__.get("__package__") or "")
            if module is None:
                continue
            for name in code.co_names:
                value = vars(module).get(name, ABSENT)
                if value is ABSENT and _SET_GLOBAL not in operations:
                    continue
                # `co_names` has attributes too, and a script may well have a variable `env`.
                is_code = isinstance(value, type | FunctionType | ModuleType)
                if is_code or type(value) in SCALARS or name in _global_names(code):
                    yield from self._add_global(Variable(module, name))

    def _imported_by(self, code: CodeType, package: str) -> Iterator[Any]:
        for name in (step.argval for step in instructions(code) if step.opcode == _IMPORT):
            module = sys.modules.get(f"{package}.{name}".rstrip(".")) or sys.modules.get(name)
            if not module and not self.is_own_module(name):
                self.hidden |= {name.partition(".")[0]} - _STATELESS
            yield module

    def _add_global(self, variable: Variable) -> list[Any]:
        if variable in self._globals or variable.name.startswith("__"):
            return []
        self._globals[variable] = None
        return [variable.get()]

    def _is_data(self, variable: Variable) -> bool:
        value = variable.get()
        if isinstance(value, FunctionType):
            return bool(value.__defaults__ or value.__kwdefaults__ or value.__closure__)
        return not (isinstance(value, type | ModuleType) or hasattr(type(value), "__get__"))

    def _is_log(self, variable: Variable) -> bool:
        if (variable, "log") not in self._verdicts:
            is_plain = isinstance(variable.get(), (*CONTAINERS, int, float))
            self._verdicts[variable, "log"] = is_plain and self.only_writes(variable.name)
        return self._verdicts[variable, "log"]

    def _usages(self, name: str) -> list[tuple[FunctionType, Usage]]:
        """Returns each function that has the name, with what it does."""
        if name not in self._names:
            return []
        users = [f for f in self.functions if any(name in c.co_names for c in codes_in(f.__code__))]
        return [(function, usage_of(function.__code__)) for function in users]


def is_stream(value: Any) -> bool:
    """Whether it is a file that is being read, an iterator or a generator, or a method of one."""
    if isinstance(value, BuiltinMethodType | MethodWrapperType):
        value = value.__self__
    if isinstance(value, IOBase):
        return not value.closed and not value.writable()
    return isinstance(value, Iterator) and _top(type(value)) in _WITH_STREAMS


def slots_of(value: Any) -> list[str]:
    """Returns the names of an object's slots."""
    members = (item for kind in type(value).__mro__ for item in vars(kind).items())
    return [name for name, member in members if isinstance(member, MemberDescriptorType)]


def may_open_files(function: FunctionType) -> bool:
    """Whether a function names one of the usual calls that read or write a file."""
    names = (name for code in codes_in(function.__code__) for name in code.co_names)
    return any(READS_FILES.fullmatch(name) or WRITES_FILES.fullmatch(name) for name in names)


def is_compiled(module: Any) -> bool:
    """Whether it is a module of native code."""
    loader = vars(module).get("__loader__") if isinstance(module, ModuleType) else None
    return isinstance(loader, ExtensionFileLoader)


def codes_in(code: CodeType) -> Iterator[CodeType]:
    """Yields a function's code, and that of the functions and comprehensions inside it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from codes_in(constant)


def called_from(functions: Iterable[FunctionType], names: Iterable[str]) -> list[FunctionType]:
    """Returns those of the functions that have these names, and all that those name in turn."""
    by_name: dict[str, list[FunctionType]] = {}
    for function in functions:
        is_constructor = function.__name__ == "__init__"
        name = function.__qualname__.split(".")[-2] if is_constructor else function.__name__
        by_name.setdefault(name, []).append(function)
    # Python calls these without their being named.
    found, pending = [], [*names, "__getitem__", "__next__", "__iter__", "__call__"]
    while pending:
        for function in by_name.pop(pending.pop(), ()):
            found.append(function)
            pending += [name for code in codes_in(function.__code__) for name in code.co_names]
    return found


def _top(value: Any) -> str:
    name = value.__name__ if isinstance(value, ModuleType) else getattr(value, "__module__", None)
    return str(name or "builtins").partition(".")[0]


@lru_cache(maxsize=1024)
def instructions(code: CodeType) -> list[dis.Instruction]:
    """Returns the code's bytecode, which is slow to work out."""
    return [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]


def _is_log(cell: CellType, name: str, function: CodeType) -> bool:
    """Whether a closure's variable is a container that the function only adds to."""
    is_collection = cell != CellType() and isinstance(cell.cell_contents, CONTAINERS)
    return is_collection and name not in usage_of(function).read


def _global_names(code: CodeType) -> set[str]:
    return {step.argval for step in instructions(code) if step.opname.endswith("_GLOBAL")}
