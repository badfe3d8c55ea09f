"""Calls whatever is not a function with source: methods of built-in types, libraries and classes."""

import dataclasses
import enum
import inspect
import sys
from typing import Any

import numpy as np

from agentctl.agents.envs.tracing import operators, scalars, ufuncs
from agentctl.agents.envs.tracing.attributes import set_plainly, special_method, type_of
from agentctl.agents.envs.tracing.library import draws, numpy_functions, python_functions
from agentctl.agents.envs.tracing.reading import (
    GENERATORS,
    class_member,
    constant,
    is_named,
    is_plain_class,
    package_of,
    read,
)
from agentctl.agents.envs.tracing.real_calls import adopted, call_real
from agentctl.agents.envs.tracing.trace import Trace, Unsupported
from agentctl.agents.envs.tracing.values import Array, Function, Instance, Sequence, Table

FAST = python_functions.FAST | numpy_functions.FAST
REAL = python_functions.REAL | numpy_functions.REAL
# Ufuncs from elsewhere may call Python, or anything.
_UFUNC_PACKAGES = ("numpy", "scipy.special")


def call_constant(t: Trace, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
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
    fast, is_real = None, name in python_functions.REAL_METHODS or kind is str
    if issubclass(kind, np.ndarray | np.generic):
        fast, is_real = numpy_functions.FAST_METHODS.get(name), name in numpy_functions.REAL_METHODS
    elif isinstance(owner, Sequence | Table):
        is_table = isinstance(owner, Table)
        fast = (
            python_functions.TABLE_METHODS if is_table else python_functions.SEQUENCE_METHODS
        ).get(name)
    if not (fast or is_real):
        raise Unsupported(f"calls {kind.__name__}.{name}")
    return _fast_or_real(t, fast, getattr(kind, name) if is_real else None, (owner, *args), kwargs)


def _is_known(ufunc: np.ufunc) -> bool:
    modules = (sys.modules.get(name) for name in _UFUNC_PACKAGES)
    return any(getattr(module, ufunc.__name__, None) is ufunc for module in modules)


def _ufunc_handler(ufunc: np.ufunc) -> Any:
    is_numpys = getattr(np, ufunc.__name__, None) is ufunc
    return (lambda t, *args: ufuncs.apply(t, ufunc, *args)) if is_numpys else None


def _fast_or_real(
    t: Trace, fast: Any, real: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    """Returns what the handler `fast` gives, or where that declines, what the function `real` does."""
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
    operators.set_item(t, out, ..., result)
    return out


def _construct(t: Trace, kind: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if isinstance(kind, enum.EnumType) and "_missing_" not in vars(kind):
        return kind(*constant(t, args))
    if is_named(kind) and _is_generated(kind.__new__):
        return kind(*args, **kwargs)
    if issubclass(kind, BaseException):
        raise Unsupported(f"raises {kind.__name__}")
    if (
        not is_plain_class(kind)
        or type(kind).__call__ is not type.__call__
        or hasattr(kind, "__del__")
    ):
        raise Unsupported(f"makes a {kind.__name__}")
    made, initializer = Instance(kind, Table(dict, {})), class_member(t, kind, "__init__")
    if isinstance(initializer, Function) and _is_generated(initializer.real):
        _fill_fields(t, made, args, kwargs)
    else:
        t.call(initializer, made, *args, **kwargs)
    return made


def _is_generated(function: Any) -> bool:
    return bool(function.__code__.co_filename == "<string>")


def _fill_fields(t: Trace, made: Instance, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    """Does what the `__init__` of a dataclass does, which has no source."""
    kind: Any = made.kind
    fields = dataclasses.fields(kind)
    given = inspect.signature(kind).bind(*args, **kwargs).arguments
    is_usual = len(fields) == len(kind.__dataclass_fields__) and all(f.init for f in fields)
    if not is_usual or (
        special_method(t, made, "__setattr__") and not kind.__dataclass_params__.frozen
    ):
        raise Unsupported(f"makes a {kind.__name__}")
    for field in fields:
        if field.name in given:
            value = given[field.name]
        elif (factory := field.default_factory) is not dataclasses.MISSING:
            value = t.call(read(t, t.pointer(factory), factory))
        else:
            value = adopted(t, field.default)
        set_plainly(t, made, field.name, value)
    if method := special_method(t, made, "__post_init__"):
        t.call(method)
