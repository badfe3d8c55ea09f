"""Arithmetic on single numbers, with Python's and NumPy's types and roundings.

Only what IEEE 754 defines exactly is inline. Where Python would raise, or an integer would
overflow, a guard leaves the step to Python.
"""

import itertools
import operator
import struct
from collections.abc import Callable
from typing import Any

import numpy as np

from agentctl.agents.envs.tracing.trace import FALSE, TRUE, Node, Trace, Unsupported, c_call
from agentctl.agents.envs.tracing.values import Mixed, Number, Option

Dtype = np.dtype[Any]
BOOL, INT, FLOAT = np.dtype(bool), np.dtype(np.int64), np.dtype(float)
LLVM_TYPES: dict[Dtype, str] = {BOOL: "i1", np.dtype("f4"): "float", FLOAT: "double"} | {
    np.dtype(code): f"i{8 * int(code[1])}" for code in ("i1", "i2", "i4", "i8", "u1", "u2", "u4")
}
PYTHON_TYPES: dict[type, Dtype] = {bool: BOOL, int: INT, float: FLOAT}
DTYPES: dict[type, Dtype] = PYTHON_TYPES | {dtype.type: dtype for dtype in LLVM_TYPES}
# Up to here, every integer is a double.
EXACT = 2**53
MAX_EXPONENT = 8

# LLVM's names, for integers and for floats.
ARITHMETIC: dict[Any, tuple[str | None, str | None]] = {
    operator.add: ("add", "fadd"),
    operator.sub: ("sub", "fsub"),
    operator.mul: ("mul", "fmul"),
    operator.truediv: (None, "fdiv"),
}
BITWISE: dict[Any, str] = {operator.and_: "and", operator.or_: "or", operator.xor: "xor"}
COMPARISONS: dict[Any, tuple[str, str]] = {
    operator.lt: ("slt", "olt"),
    operator.le: ("sle", "ole"),
    operator.gt: ("sgt", "ogt"),
    operator.ge: ("sge", "oge"),
    operator.eq: ("eq", "oeq"),
    operator.ne: ("ne", "une"),
}


def is_number(value: Any) -> bool:
    return type(value) in DTYPES or isinstance(value, Number | Mixed)


def real_of(value: Any) -> Any:
    """Returns the real value of a number."""
    if isinstance(value, Mixed):
        value = next(option.value for option in value.options if option.is_taken)
    return value.real if isinstance(value, Number) else value


def llvm_type(dtype: Dtype) -> str:
    if dtype not in LLVM_TYPES:
        raise Unsupported(f"computes with {dtype}")
    return LLVM_TYPES[dtype]


def dtype_of(value: Any) -> Dtype:
    if (kind := type(real_of(value))) not in DTYPES:
        raise Unsupported(f"computes with a {kind.__name__}")
    return DTYPES[kind]


def literal(number: Any, dtype: Dtype) -> str:
    if dtype.kind == "b":
        return TRUE if number else FALSE
    if dtype.kind == "f":
        if isinstance(number, int | np.integer) and abs(int(number)) > EXACT:
            raise Unsupported("computes with an integer that no float holds")
        return "0x" + struct.pack(">d", dtype.type(number)).hex()
    if not np.iinfo(dtype).min <= int(number) <= np.iinfo(dtype).max:
        raise Unsupported(f"computes with an integer beyond {dtype}")
    return str(int(number))


def node_as(t: Trace, value: Any, dtype: Dtype) -> Node:
    """Returns the node of a number in a dtype, which has to be able to hold it."""
    kind = llvm_type(dtype)
    if isinstance(value, Mixed):
        node = node_as(t, value.options[0].value, dtype)
        for option in value.options[1:]:
            node = t.select(option.condition, node_as(t, option.value, dtype), node, kind)
        return node
    old = dtype_of(value)
    if not isinstance(value, Number) or isinstance(value.node, str):
        return literal(real_of(value), dtype)
    if old.kind in "iu" and dtype.kind in "iu" and not np.can_cast(old, dtype):
        _guard_range(t, value, np.iinfo(dtype).min, np.iinfo(dtype).max)
    elif old == INT and dtype.kind == "f":
        _guard_range(t, value, -EXACT, EXACT)
    elif old.kind == "f" and dtype.kind in "iu":
        limits = np.iinfo(dtype)
        _guard_range(t, value, max(limits.min, -EXACT), min(limits.max, EXACT))
    text = conversion(old, dtype)
    return t.value(text, kind, value.node) if text else value.node


def conversion(old: Dtype, new: Dtype) -> str:
    """Returns the expression that converts $0, or nothing if its bits stay."""
    source, target = llvm_type(old), llvm_type(new)
    if source == target:
        return ""
    if new.kind == "b":
        return f"fcmp une {source} $0, 0.0" if old.kind == "f" else f"icmp ne {source} $0, 0"
    if old.kind == "f":
        grows = "fpext" if new == FLOAT else "fptrunc"
        name = {"f": grows, "i": "fptosi", "u": "fptoui"}[new.kind]
    elif new.kind == "f":
        name = "sitofp" if old.kind == "i" else "uitofp"
    else:
        name = "trunc" if new.itemsize < old.itemsize else "sext" if old.kind == "i" else "zext"
    return f"{name} {source} $0 to {target}"


def converted(t: Trace, value: Any, kind: type) -> Any:
    """Returns `kind(value)`, for a type of number."""
    if not isinstance(value, Number | Mixed):
        return kind(value)
    return Number(kind(real_of(value)), node_as(t, value, DTYPES[kind]))


def settled(t: Trace, value: Any) -> Any:
    """Returns a value of one type: that which a Mixed has now, and the path then insists on."""
    if not isinstance(value, Mixed):
        return value
    option = next(option for option in value.options if option.is_taken)
    t.guard(option.condition)
    return option.value


def constant_number(t: Trace, value: Any) -> Any:
    """Returns the real value of an integer or a bool, which the path then insists on."""
    if not isinstance(value := settled(t, value), Number):
        return value
    if (dtype := dtype_of(value)).kind == "f" and not t.is_fixed(value.node):
        raise Unsupported("needs a float as a constant")
    if dtype.kind == "f":
        bits = t.value("bitcast double $0 to i64", "i64", node_as(t, value, FLOAT))
        t.expect(bits, np.float64(value.real).view(np.int64).item())
    else:
        t.expect(node_as(t, value, INT), int(value.real))
    return value.real


def choose(t: Trace, condition: Number, a: Any, b: Any) -> Any:
    """Returns `a if condition else b` for two numbers, without a fork."""
    sides = (condition.node, condition.real, a), (t.negated(condition.node), not condition.real, b)
    return _mix(
        t,
        [
            Option(t.both(node, option.condition), option.value, holds and option.is_taken)
            for node, holds, value in sides
            for option in _options(value)
        ],
    )


def distribute(t: Trace, function: Callable[..., Any], *values: Any) -> Any:
    """Returns a function of numbers, for every type that they may have."""
    results = []
    for options in itertools.product(*map(_options, values)):
        condition: Node = TRUE
        for option in options:
            condition = t.both(condition, option.condition)
        result = function(*(option.value for option in options))
        results.append(Option(condition, result, all(option.is_taken for option in options)))
    return _mix(t, results)


def _options(value: Any) -> list[Option]:
    return value.options if isinstance(value, Mixed) else [Option(TRUE, value, True)]


def _mix(t: Trace, options: list[Option]) -> Any:
    by_type: dict[type, Option] = {}
    for option in options:
        kind = type(real_of(option.value))
        if other := by_type.get(kind):
            dtype = dtype_of(option.value)
            a, b = (node_as(t, each.value, dtype) for each in (option, other))
            node = t.select(option.condition, a, b, llvm_type(dtype))
            real = real_of((option if option.is_taken else other).value)
            either = t.select(option.condition, TRUE, other.condition, "i1")
            value = real if isinstance(node, str) else Number(real, node)
            option = Option(either, value, option.is_taken or other.is_taken)
        by_type[kind] = option
    return Mixed([*by_type.values()]) if len(by_type) > 1 else by_type.popitem()[1].value


def binary(t: Trace, op: Any, a: Any, b: Any) -> Any:
    """Returns an operator's result for two numbers, or raises if that is not inline."""
    if not (isinstance(a, Number) or isinstance(b, Number)):
        return op(a, b)
    real = op(real_of(a), real_of(b))
    if op in COMPARISONS:
        dtype = operand_dtype(a, b)
        dtype = dtype if dtype.kind == "f" else INT
        name = f"fcmp {COMPARISONS[op][1]}" if dtype.kind == "f" else f"icmp {COMPARISONS[op][0]}"
        nodes = node_as(t, a, dtype), node_as(t, b, dtype)
        return Number(real, t.value(f"{name} {llvm_type(dtype)} $0, $1", "i1", *nodes))
    dtype = dtype_of(real)
    if op is operator.pow:
        return Number(real, _power(t, a, b, dtype))
    inline = BITWISE.get(op) or ARITHMETIC.get(op, (None, None))[dtype.kind == "f"]
    if not inline or (dtype.kind == "b" and op not in BITWISE):
        raise Unsupported(f"computes {op.__name__}")
    if op is operator.truediv:
        guard_divisor(t, b)
    return Number(real, _inline(t, inline, node_as(t, a, dtype), node_as(t, b, dtype), dtype))


def unary(t: Trace, op: Any, a: Any) -> Any:
    if not isinstance(a, Number):
        return op(a)
    dtype = dtype_of(real := op(a.real))
    node, kind = node_as(t, a, dtype), llvm_type(dtype)
    if op is operator.invert:
        node = t.value(f"xor {kind} $0, -1", kind, node)
    elif dtype.kind == "f" and op is not operator.pos:
        absolute = f"call {kind} @llvm.fabs.f{8 * dtype.itemsize}({kind} $0)"
        node = t.value(f"fneg {kind} $0" if op is operator.neg else absolute, kind, node)
    elif op is operator.neg:
        node = _inline(t, "sub", "0", node, dtype)
    elif op is abs and dtype.kind == "i":
        is_negative = t.compare("slt", node, "0", kind)
        node = t.select(is_negative, _inline(t, "sub", "0", node, dtype), node, kind)
    return Number(real, node)


def operand_dtype(a: Any, b: Any) -> Dtype:
    """Returns the dtype in which two numbers meet. Beside NumPy's, Python's own give way."""
    dtype: Dtype = np.result_type(*(type(real_of(each))(0) for each in (a, b)))
    return dtype


def guard_divisor(t: Trace, divisor: Any) -> None:
    """Guards that a divisor is not zero.

    Python raises even where the processor sees no error, as in `inf / 0`.
    """
    t.guard(node_as(t, divisor, BOOL))


def _inline(t: Trace, name: str, a: Node, b: Node, dtype: Dtype) -> Node:
    kind = llvm_type(dtype)
    if name in ("add", "sub", "mul"):
        intrinsic = f"@llvm.{'s' if dtype.kind == 'i' else 'u'}{name}.with.overflow.{kind}"
        call = f"%$r.a = call {{{kind}, i1}} {intrinsic}({kind} $0, {kind} $1)"
        t.guard(t.value(f"{call}\nextractvalue {{{kind}, i1}} %$r.a, 1", "i1", a, b), holds=False)
    return t.value(f"{name} {kind} $0, $1", kind, a, b)


def _power(t: Trace, base: Any, exponent: Any, dtype: Dtype) -> Node:
    kinds = {type(real_of(base)), type(real_of(exponent))}
    # For other pairs of types, NumPy's scalars turn to a ufunc, which may round otherwise.
    is_direct = dtype.type in kinds or kinds <= PYTHON_TYPES.keys()
    if not is_direct or dtype.kind == "b" or np.bool_ in kinds:
        raise Unsupported("computes a power of mixed types")
    if dtype.kind != "f":
        if isinstance(exponent, Number) or exponent > MAX_EXPONENT:
            raise Unsupported("computes a power of integers")
        node: Node = "1"
        for _ in range(exponent):
            node = _inline(t, "mul", node, node_as(t, base, dtype), dtype)
        return node
    if kinds <= {int, bool} and isinstance(exponent, Number):
        raise Unsupported("computes a power whose type depends on the exponent")
    kind = llvm_type(dtype)
    call = c_call("pow" if dtype == FLOAT else "powf", kind, [kind] * 2)
    node = t.value(call, kind, node_as(t, base, dtype), node_as(t, exponent, dtype))
    # Python raises, or turns to complex numbers, where C gives infinity or NaN.
    t.guard(t.value(f"%$r.a = fsub {kind} $0, $0\nfcmp ord {kind} %$r.a, 0.0", "i1", node))
    return node


def _guard_range(t: Trace, value: Number, low: int, high: int) -> None:
    if dtype_of(value).kind == "f":
        node, bounds = node_as(t, value, FLOAT), (literal(low, FLOAT), literal(high, FLOAT))
        tests = "fcmp oge double", "fcmp ole double"
    else:
        node, bounds = node_as(t, value, INT), (str(low), str(high))
        tests = "icmp sge i64", "icmp sle i64"
    text = f"%$r.a = {tests[0]} $0, $1\n%$r.b = {tests[1]} $0, $2\nand i1 %$r.a, %$r.b"
    t.guard(t.value(text, "i1", node, *bounds))
