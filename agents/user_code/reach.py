"""Finds the functions and variables of the user's that an env or a callback can get at.

It follows the names in the code, and runs none of it.
"""

import dis
import sys
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from enum import Enum
from functools import cache, lru_cache, partial
from importlib.machinery import ExtensionFileLoader
from types import CellType, CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any, NamedTuple

from agentctl.agents.specs.env_names import ENV_LIBRARIES
from agentctl.agents.user_code.locations import SCRIPT, locate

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
CONTAINERS = (dict, list, set, deque)
SCALARS = frozenset({type(None), bool, int, float, complex, str, bytes})
# A container beyond this is taken for a data set, which nothing changes.
MAX_ITEMS = 10_000
# What a variable holds before it is first set.
ABSENT: Any = object()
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
        """The variables that hold data now, or will. A log that is only added to is left out."""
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
        """Whether the code names this, but only to set it, to count it up or to append to it."""
        codes = [code for f in self.functions for code in codes_in(f.__code__)]
        users = [code for code in codes if name in code.co_names]
        is_text = any(name in code.co_consts for code in codes)
        return bool(users) and not is_text and not any(name in _reads(code) for code in users)

    def assigns(self, name: str) -> bool:
        """Whether the code sets a global of this name."""
        codes = (code for f in self.functions for code in codes_in(f.__code__))
        setters = (c for c in codes if name in c.co_names and _SET_GLOBAL in c.co_code[::2])
        return any(
            (s.opcode, s.argval) == (_SET_GLOBAL, name) for c in setters for s in instructions(c)
        )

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
        if isinstance(value, type | ModuleType | Enum) or not hasattr(value, "__dict__"):
            return []
        # A decorator's object, such as that of `lru_cache`, holds the function.
        is_holder = isinstance(value, SimpleNamespace) or "__wrapped__" in vars(value)
        return [vars(value)] if is_holder or self.is_own(type(value)) else []

    def _visit(self, value: Any) -> list[Any]:
        """Notes a value, and returns what it leads to."""
        is_code = isinstance(value, type | FunctionType | ModuleType)
        if type(value) in SCALARS or id(value) in self._seen:
            return []
        self._seen[id(value)] = value
        if not is_code:
            if isinstance(value, Iterator) and _top(type(value)) in ("builtins", "itertools"):
                self.hidden.add(type(value).__name__)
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
        if isinstance(value, type | ModuleType) or hasattr(type(value), "__get__"):
            return False
        return not (type(value) in (list, set) and self.only_writes(variable.name))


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
    found, pending = [], list(names)
    while pending:
        for function in by_name.pop(pending.pop(), ()):
            found.append(function)
            pending += [name for code in codes_in(function.__code__) for name in code.co_names]
    return found


def globals_of(function: FunctionType) -> Mapping[str, Any]:
    """Returns the variables of its module that a function may name."""
    names = {name for code in codes_in(function.__code__) for name in code.co_names}
    return {name: function.__globals__[name] for name in names & function.__globals__.keys()}


def _top(value: Any) -> str:
    name = value.__name__ if isinstance(value, ModuleType) else getattr(value, "__module__", None)
    return str(name or "builtins").partition(".")[0]


@lru_cache(maxsize=1024)
def instructions(code: CodeType) -> list[dis.Instruction]:
    """Returns the code's bytecode, which is slow to work out."""
    return [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]


def _is_log(cell: CellType, name: str, function: CodeType) -> bool:
    """Whether a closure's variable is a list or a set that the function only adds to."""
    is_collection = cell != CellType() and type(cell.cell_contents) in (list, set)
    return is_collection and not any(name in _reads(code) for code in codes_in(function))


def _global_names(code: CodeType) -> set[str]:
    return {step.argval for step in instructions(code) if step.opname.endswith("_GLOBAL")}


@cache
def _reads(code: CodeType) -> set[str]:
    """Returns the names that the code loads, unless for `x.name += 1` or `name.append(1)`."""
    steps = instructions(code)
    return {
        step.argval
        for before, step, after in zip(steps, steps[1:], steps[2:], strict=False)
        if step.opcode in dis.hasname or step.opname == "LOAD_DEREF"
        if not step.opname.startswith(("STORE_", "DELETE_"))
        if not (before.opname == "COPY" and step.opname == "LOAD_ATTR")
        if not (after.opcode in dis.hasname and after.argval in ("append", "extend", "add"))
    }
