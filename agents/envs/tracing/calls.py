"""Calls whatever is not a function with source: built-in methods, libraries and classes."""

import dataclasses
import enum
import inspect
import sys
import types
from typing import Any

import numpy as np

from agentctl.agents.envs.tracing import scalars, subscripts, ufuncs
from agentctl.agents.envs.tracing.attributes import (
    get_attribute,
    set_attribute,
    set_plainly,
    type_of,
)
from agentctl.agents.envs.tracing.library import (
    draws,
    numpy_functions,
    python_functions,
    python_methods,
)
from agentctl.agents.envs.tracing.library.frames import calls as frames
from agentctl.agents.envs.tracing.library.linear_algebra import matmul
from agentctl.agents.envs.tracing.reading import (
    GENERATORS,
    class_member,
    constant,
    fixed_member,
    is_named,
    is_plain_class,
    package_of,
    read_known,
)
from agentctl.agents.envs.tracing.real_calls import call_real
from agentctl.agents.envs.tracing.trace import Trace, Unsupported
from agentctl.agents.envs.tracing.values import Array, Function, Instance, Sequence, Table, like

FAST = python_functions.FAST | numpy_functions.FAST | frames.FAST
REAL = python_functions.REAL | numpy_functions.REAL
# Ufuncs from elsewhere may call Python, or anything.
_UFUNC_PACKAGES = ("numpy", "scipy.special")
# The name of the code that `dataclass` writes.
_GENERATED = "__create_fn__.<locals>.__init__"


def call_constant(t: Trace, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if frames.is_for_pandas(function, args):
        return frames.call_numpy(t, function, args, kwargs)
    if isinstance(kwargs.get("out"), Array) and function in (np.stack, np.concatenate, np.clip):
        return _into(t, function, args, kwargs)
    if isinstance(function, np.ufunc) and _is_known(function):
        if isinstance(kwargs.get("out"), Array) and len(kwargs) == 1:
            return _into(t, function, args, kwargs)
        return _fast_or_real(
            t, None if kwargs else _ufunc_handler(function), function, args, kwargs
        )
    if function in FAST or function in REAL:
        return _fast_or_real(
            t, FAST.get(function), function if function in REAL else None, args, kwargs
        )
    if function in scalars.DTYPES and len(args) < 2 and not kwargs:
        return numpy_functions.convert(t, function, *args)
    if isinstance(function, type):
        return _construct(t, function, args, kwargs)
    name = getattr(function, "__qualname__", None) or type(function).__name__
    package = package_of(function)
    raise Unsupported(f"calls {name if package in ('', 'builtins') else f'{package}.{name}'}")


def call_method(
    t: Trace, owner: Any, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    kind = type_of(t, owner)
    if kind in GENERATORS:
        return draws.draw(t, owner, name, *args, **kwargs)
    fast, is_real = None, name in python_methods.REAL_METHODS or kind is str
    if issubclass(kind, np.ndarray | np.generic):
        fast, is_real = numpy_functions.FAST_METHODS.get(name), name in numpy_functions.REAL_METHODS
    elif isinstance(owner, Sequence | Table):
        is_table = isinstance(owner, Table)
        fast = (python_methods.TABLE_METHODS if is_table else python_methods.SEQUENCE_METHODS).get(
            name
        )
    if not (fast or is_real):
        raise Unsupported(f"calls {kind.__name__}.{name}")
    return _fast_or_real(t, fast, getattr(kind, name) if is_real else None, (owner, *args), kwargs)


def _is_known(ufunc: np.ufunc) -> bool:
    modules = (sys.modules.get(name) for name in _UFUNC_PACKAGES)
    return any(getattr(module, ufunc.__name__, None) is ufunc for module in modules)


def _ufunc_handler(ufunc: np.ufunc) -> Any:
    if ufunc is np.matmul:
        return matmul
    is_numpys = getattr(np, ufunc.__name__, None) is ufunc
    return (lambda t, *args: ufuncs.apply(t, ufunc, *args)) if is_numpys else None


def _fast_or_real(
    t: Trace, fast: Any, real: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    """Returns what the handler `fast` gives, or where that declines, the function `real`."""
    if fast:
        try:
            inspect.signature(fast).bind(t, *args, **kwargs)
        except TypeError:
            if not real:
                raise Unsupported("passes arguments that are not known to compile") from None
        else:
            try:
                return fast(t, *args, **kwargs)
            except Unsupported:
                if not real:
                    raise
    return call_real(t, real, args, kwargs)


def _into(t: Trace, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Array:
    out: Array = kwargs.pop("out")
    result = ufuncs.as_array(t, call_constant(t, function, args, kwargs))
    if (result.real.shape, result.real.dtype) != (out.real.shape, out.real.dtype):
        raise Unsupported("passes an `out` of another shape or dtype than the result's")
    subscripts.set_item(t, out, ..., result)
    return out


def _construct(t: Trace, kind: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    is_look_up = isinstance(kind, enum.EnumType) and len(args) == 1 and not kwargs
    if is_look_up and fixed_member(t, kind, "_missing_").__module__ == "enum":
        return kind(*constant(t, args))
    if issubclass(kind, BaseException):
        raise Unsupported(f"raises {kind.__name__}")
    fixed_member(t, kind, "__new__")
    initializer = class_member(t, kind, "__init__")
    is_usual = type(kind).__call__ is type.__call__ and not inspect.isabstract(kind)
    if is_usual and is_named(kind) and initializer is object.__init__:
        return _named_tuple(t, kind, args, kwargs)
    if not (is_usual and is_plain_class(kind)) or hasattr(kind, "__del__"):
        raise Unsupported(f"makes a {kind.__name__}")
    made = Instance(kind, Table(dict, {}))
    if kind is types.SimpleNamespace and not args:
        made.attributes.changes |= kwargs
    elif isinstance(initializer, Function) and initializer.real.__code__.co_qualname == _GENERATED:
        _fill_fields(t, made, args, kwargs)
    elif t.call(initializer, made, *args, **kwargs) is not None:
        raise TypeError("__init__ returns something")
    return made


def _named_tuple(t: Trace, kind: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if not kind.__new__.__globals__.get("__name__", "").startswith("namedtuple_"):
        raise Unsupported(f"makes a {kind.__name__}")
    made = kind(*args, **kwargs)
    given = {*kind._fields[: len(args)], *kwargs}
    pairs = zip(kind._fields, made, strict=True)
    return like(made, (item if name in given else read_known(t, item) for name, item in pairs))


def _fill_fields(t: Trace, made: Instance, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    """Does what the `__init__` of a dataclass does, which has no source."""
    initializer = fixed_member(t, made.kind, "__init__")
    kind: Any = next(base for base in made.kind.__mro__ if "__init__" in vars(base))
    fields, signature = dataclasses.fields(kind), inspect.signature(initializer)
    if {*list(signature.parameters)[1:]} != {field.name for field in fields if field.init}:
        raise Unsupported(f"makes a {kind.__name__}")
    given = signature.bind(made, *args, **kwargs).arguments
    assign = set_plainly if kind.__dataclass_params__.frozen else set_attribute
    for field in fields:
        if field.name in given:
            assign(t, made, field.name, given[field.name])
        elif field.default_factory is not dataclasses.MISSING:
            assign(t, made, field.name, t.call(read_known(t, field.default_factory)))
        elif field.init:
            assign(t, made, field.name, read_known(t, field.default))
    if "__post_init__" in initializer.__code__.co_names:
        t.call(get_attribute(t, made, "__post_init__"))
