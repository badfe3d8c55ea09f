"""Python's operators on traced values: arithmetic, comparisons, truth and membership."""

import enum
import operator
from collections.abc import Sized
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from agentctl.agents.envs.tracing import arrays, containers, scalars, ufuncs
from agentctl.agents.envs.tracing.attributes import special_method, type_of
from agentctl.agents.envs.tracing.boxing import StandIn
from agentctl.agents.envs.tracing.library.linear_algebra import matmul
from agentctl.agents.envs.tracing.reading import (
    as_index,
    constant,
    fixed_member,
    opened,
    real_member,
)
from agentctl.agents.envs.tracing.real_calls import adopted, call_real, real_value
from agentctl.agents.envs.tracing.scalars import COMPARISONS, is_number, real_of, settled
from agentctl.agents.envs.tracing.subscripts import extend, items, iterate, length, set_item
from agentctl.agents.envs.tracing.trace import Trace, Unsupported
from agentctl.agents.envs.tracing.values import (
    MISSING,
    Array,
    Instance,
    Iteration,
    Keys,
    Mixed,
    Number,
    Opaque,
    Sequence,
    Table,
    Traced,
    is_constant,
)

# Each operator, with the ufunc that arrays have for it.
BINARY: dict[Any, np.ufunc] = {
    operator.add: np.add,
    operator.sub: np.subtract,
    operator.mul: np.multiply,
    operator.truediv: np.true_divide,
    operator.floordiv: np.floor_divide,
    operator.mod: np.remainder,
    operator.pow: np.power,
    operator.matmul: np.matmul,
    operator.and_: np.bitwise_and,
    operator.or_: np.bitwise_or,
    operator.xor: np.bitwise_xor,
    operator.lshift: np.left_shift,
    operator.rshift: np.right_shift,
    operator.lt: np.less,
    operator.le: np.less_equal,
    operator.gt: np.greater,
    operator.ge: np.greater_equal,
    operator.eq: np.equal,
    operator.ne: np.not_equal,
}
UNARY: dict[Any, np.ufunc] = {
    operator.neg: np.negative,
    operator.pos: np.positive,
    operator.invert: np.invert,
    abs: np.absolute,
}
# These work for every type that a number may have, so its type need not be settled.
_FOR_ANY_TYPE = (operator.add, operator.sub, operator.mul, operator.truediv, *COMPARISONS)


class _Spy(np.ndarray):
    """An array whose operators return the ufunc that they would call."""

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **kwargs: Any) -> Any:
        return ufunc


def binary(t: Trace, op: Any, a: Any, b: Any) -> Any:
    name = op.__name__.rstrip("_")
    if _is_asked_first(t, op, name, a, b):
        raise Unsupported(f"computes with a {a.kind.__name__} and an object of its subclass")
    if method := special_method(t, a, f"__{name}__"):
        return _implemented(t.call(method, b))
    if op not in COMPARISONS and (method := special_method(t, b, f"__r{name}__")):
        kind = type_of(t, method.owner)
        if not issubclass(kind, StandIn) and _takes_any_object(t, op, a):
            raise Unsupported(f"computes with a {type_of(t, a).__name__} and a {kind.__name__}")
        return _implemented(t.call(method, a))
    if is_constant(a) and is_constant(b):
        return adopted(t, op(a, b))
    if isinstance(a, enum.IntEnum) or isinstance(b, enum.IntEnum):
        a, b = _as_int(t, op, a, b), _as_int(t, op, b, a)
    if is_number(a) and is_number(b):
        return _of_numbers(t, op, a, b)
    if isinstance(a, enum.IntEnum) or isinstance(b, enum.IntEnum):
        return call_real(t, op, (a, b))
    if isinstance(a, Array) or isinstance(b, Array):
        with suppress(Unsupported):
            return _of_arrays(t, op, a, b)
    elif op is operator.ne and (method := special_method(t, a, "__eq__")):
        return negation(t, _implemented(t.call(method, b)))
    elif op in (operator.eq, operator.ne) and (found := _equal_objects(t, a, b)) is not None:
        return found if op is operator.eq else negation(t, found)
    elif op in (operator.add, operator.mul) and type_of(t, a) in (list, tuple):
        return _repeated_or_joined(t, op, a, b)
    return call_real(t, op, (a, b))


def _is_asked_first(t: Trace, op: Any, name: str, a: Any, b: Any) -> bool:
    """Returns whether Python may turn to the right object first, as that of a subclass."""
    if not (isinstance(a, Instance) and isinstance(b, Instance)) or issubclass(b.kind, StandIn):
        return False
    if b.kind is a.kind or not issubclass(b.kind, a.kind):
        return False
    own, inherited = (fixed_member(t, x.kind, f"__r{name}__") for x in (b, a))
    return op in COMPARISONS or own is not inherited


def _takes_any_object(t: Trace, op: Any, a: Any) -> bool:
    """Returns whether a built-in type's operator deals with an object, and does not give way."""
    kind = type_of(t, a)
    return issubclass(kind, np.ndarray | np.generic) or (kind is str and op is operator.mod)


def _as_int(t: Trace, op: Any, value: Any, other: Any) -> Any:
    """Returns an IntEnum as an int, unless that would give way to the type of NumPy's `other`."""
    if not isinstance(value, enum.IntEnum):
        return value
    kind = type_of(t, other)
    is_numpys = issubclass(kind, np.ndarray | np.generic) and kind not in (np.int64, np.float64)
    is_small = op in COMPARISONS and abs(value) < 2**24
    return value if is_numpys and not is_small else int(value)


def _implemented(result: Any) -> Any:
    if result is NotImplemented:
        raise Unsupported("calls an operator that returns NotImplemented")
    return result


def _of_numbers(t: Trace, op: Any, a: Any, b: Any) -> Any:
    b = settled(t, b) if op is operator.truediv else b
    is_mixed = isinstance(a, Mixed) or isinstance(b, Mixed)
    if is_mixed and op in _FOR_ANY_TYPE and _has_no_bool(a) and _has_no_bool(b):
        return scalars.distribute(t, partial(_of_numbers, t, op), a, b)
    a, b = settled(t, a), settled(t, b)
    with suppress(Unsupported):
        return scalars.binary(t, op, a, b)
    real = op(real_of(a), real_of(b))
    if op in (operator.mod, operator.floordiv):
        scalars.guard_divisor(t, b)
        return ufuncs.run(t, BINARY[op], [a, b], (scalars.dtype_of(real),) * 3, real)
    return call_real(t, op, (a, b))


def _of_arrays(t: Trace, op: Any, a: Any, b: Any) -> Any:
    if op is operator.matmul:
        return matmul(t, a, b)
    ufunc = BINARY[op]
    if op is operator.pow and not (isinstance(b, Array) and b.real.ndim):
        if not (isinstance(a, Array) and is_number(b) and a.real.dtype.kind == "f"):
            raise Unsupported("computes this power")
        # Which exponents NumPy has a shorter way for depends on its version.
        ufunc = a.real.view(_Spy) ** (b := constant(t, b))
        if not isinstance(ufunc, np.ufunc) or op(a.real, b).dtype != a.real.dtype:
            raise Unsupported("computes this power")
    return ufuncs.apply(t, ufunc, *(a, b)[: ufunc.nin])


def _equal_objects(t: Trace, a: Any, b: Any) -> Any:
    """Returns whether strings, dicts' keys or objects that have no `==` of their own are equal."""
    if isinstance(a, Keys) and isinstance(b, Keys):
        return set(a.values) == set(b.values)
    kinds = type_of(t, a), type_of(t, b)
    if all(kind is str for kind in kinds):
        return constant(t, a) == constant(t, b)
    is_by_identity = [real_member(kind, "__eq__") is vars(object)["__eq__"] for kind in kinds]
    is_builtin = all(kind.__module__ == "builtins" for kind in kinds)
    return (
        identical(t, a, b) if all(is_by_identity) or (any(is_by_identity) and is_builtin) else None
    )


def _repeated_or_joined(t: Trace, op: Any, a: Any, b: Any) -> Any:
    if op is operator.add and type_of(t, a) is not type_of(t, b):
        raise Unsupported("adds something else to a list or a tuple")
    right = list(items(t, b)) if op is operator.add else constant(t, as_index(t, b))
    joined = op(list(items(t, a)), right)
    return Sequence(list, joined) if type_of(t, a) is list else tuple(opened(t, i) for i in joined)


def in_place(t: Trace, op: Any, a: Any, b: Any) -> Any:
    """Returns what `a op= b` assigns."""
    name = f"__i{op.__name__.rstrip('_')}__"
    if method := special_method(t, a, name):
        return _implemented(t.call(method, b))
    if isinstance(a, Array) and op is not operator.matmul:
        if op is operator.pow and not ufuncs.is_plain_target(t, a):
            raise Unsupported("raises a part of an array to a power")
        # It raises if the result has too large a type or shape.
        getattr(operator, name)(a.real.copy(), real_value(t, b))
        set_item(t, a, ..., binary(t, op, a, b))
        return a
    if isinstance(a, Sequence) and op is operator.add and a.kind is not tuple:
        # Python asks an array on the right first, which then adds element by element.
        kind = list if isinstance(b, Iteration) else type_of(t, b)
        if kind is not list and fixed_member(t, kind, "__radd__") is not MISSING:
            return binary(t, op, a, b)
        extend(t, a, b)
        return a
    if isinstance(a, Sequence | Table | Array | Opaque) and type_of(t, a) not in (tuple, str):
        raise Unsupported(f"changes a {type_of(t, a).__name__} with an operator")
    return binary(t, op, a, b)


def unary(t: Trace, op: Any, a: Any) -> Any:
    if method := special_method(t, a, f"__{op.__name__}__"):
        return t.call(method)
    if is_number(a):
        a = a if op is not operator.invert and _has_no_bool(a) else settled(t, a)
        return scalars.distribute(t, partial(scalars.unary, t, op), a)
    return ufuncs.apply(t, UNARY[op], a) if isinstance(a, Array) else call_real(t, op, (a,))


def _has_no_bool(number: Any) -> bool:
    """Returns whether it cannot be one of NumPy's bools, which refuse some arithmetic."""
    options = [option.value for option in number.options] if isinstance(number, Mixed) else [number]
    return all(type(real_of(option)) is not np.bool_ for option in options)


def truth(t: Trace, value: Any) -> Any:
    """Returns `bool(value)`, as a constant or a Number."""
    if isinstance(value, Array):
        value = arrays.only_element(t, value)
    if is_number(value):
        return scalars.converted(t, value, bool)
    if method := special_method(t, value, "__bool__") or special_method(t, value, "__len__"):
        return truth(t, t.call(method))
    if isinstance(value, Sequence | Table):
        return truth(t, length(t, value))
    if isinstance(value, Opaque) and isinstance(value.real, str):
        return bool(constant(t, value))
    kind = type_of(t, value)
    if isinstance(value, Traced) and (hasattr(kind, "__bool__") or hasattr(kind, "__len__")):
        raise Unsupported(f"asks whether a {kind.__name__} is true")
    return bool(value)


def negation(t: Trace, value: Any) -> Any:
    found = truth(t, value)
    return Number(not found.real, t.negated(found.node)) if isinstance(found, Number) else not found


def decide(t: Trace, value: Any) -> bool:
    """Returns `bool(value)`, which the path then insists on."""
    found = truth(t, value)
    return t.fork(found.node, found.real) if isinstance(found, Number) else bool(found)


def identical(t: Trace, a: Any, b: Any) -> Any:
    """Returns `a is b`."""
    if is_number(b) and not is_constant(b):
        a, b = b, a
    if isinstance(a, Number | Mixed) and type(b) in (bool, np.bool_):
        is_alike = type_of(t, a := settled(t, a)) is type(b)
        return is_alike and truth(t, binary(t, operator.eq, a, b))
    nodes = [getattr(each, "node", None) for each in (a, b) if isinstance(each, Traced)]
    if len(nodes) == 2 and None not in nodes and not is_number(a):
        return Number(a.real is b.real, t.compare("eq", a.node, b.node))
    # Whether equal numbers, strings and tuples are one object is up to the interpreter.
    for kinds in (is_number, lambda x: isinstance(getattr(x, "real", x), str | tuple)):
        if kinds(a) and kinds(b) and not (type(a) is bool or type(b) is bool):
            raise Unsupported("compares numbers, strings or tuples with `is`")
    return a is b


def contains(t: Trace, container: Any, item: Any) -> Any:
    if method := special_method(t, container, "__contains__"):
        return truth(t, t.call(method, item))
    if isinstance(container, Table):
        return containers.find(t, container, item) is not MISSING
    if isinstance(item, Opaque):
        item = constant(t, item)
    if isinstance(container, Sequence) and container.node is None:
        container = tuple(iterate(t, container))
    if isinstance(container, Iteration) and not isinstance(container.values, Sized):
        # Python stops at the first match, and to look further might have effects.
        return any(decide(t, contains(t, (each,), item)) for each in container.values)
    if isinstance(container, Iteration):
        container = tuple(container.values)
    return call_real(t, operator.contains, (container, item))
