"""The ufuncs that a path does on single numbers by itself, which saves the call of NumPy's loop."""

import itertools
import math
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np

from agentctl.agents.envs.tracing.scalars import FLOAT, Dtype, llvm_type, node_as, real_of
from agentctl.agents.envs.tracing.trace import Node, Trace, c_call

# IEEE 754 defines these to the bit.
OF_FLOATS = {
    "add": "fadd {kind} $0, $1",
    "subtract": "fsub {kind} $0, $1",
    "multiply": "fmul {kind} $0, $1",
    "divide": "fdiv {kind} $0, $1",
    "square": "fmul {kind} $0, $0",
    "negative": "fneg {kind} $0",
    "absolute": "call {kind} @llvm.fabs.f{bits}({kind} $0)",
}
# `pick(">", a, b)` is `a` if that is greater or NaN, and else `b`.
CHOICES: dict[str, Callable[..., Any]] = {
    "maximum": lambda pick, a, b: pick(">", a, b),
    "minimum": lambda pick, a, b: pick("<", a, b),
    "clip": lambda pick, x, low, high: pick("<", high, pick(">", low, x)),
}


def node_of(t: Trace, ufunc: Any, numbers: list[Any], dtype: Dtype) -> Node | None:
    """Returns the result of a ufunc whose operands and result have one dtype, if it is inline."""
    name, kind = ufunc.__name__, llvm_type(dtype)
    nodes = [node_as(t, number, dtype) for number in numbers]
    if dtype.kind == "f" and name in OF_FLOATS:
        return t.value(OF_FLOATS[name].format(kind=kind, bits=8 * dtype.itemsize), kind, *nodes)
    if dtype.kind == "f" and name in ("sqrt", "floor", "ceil", "rint"):
        return t.value(c_call(name if dtype == FLOAT else f"{name}f", kind, [kind]), kind, *nodes)
    if name in CHOICES and (dtype.kind != "f" or _has_our_ties(ufunc, dtype)):
        node: Node = CHOICES[name](partial(_pick, t, dtype), *nodes)
        return node
    if dtype.kind == "i" and name in ("floor_divide", "remainder") and real_of(numbers[1]) > 0:
        quotient, remainder = _divided(t, kind, *nodes)
        return remainder if name == "remainder" else quotient
    return None


def _pick(t: Trace, dtype: Dtype, how: str, a: Node, b: Node) -> Node:
    kind, test = llvm_type(dtype), "gt" if how == ">" else "lt"
    if dtype.kind != "f":
        sign = "s" if dtype.kind == "i" else "u"
        return t.select(t.compare(sign + test, a, b, kind), a, b, kind)
    text = f"%$r.a = fcmp o{test} {kind} $0, $1\n%$r.b = fcmp uno {kind} $0, $0\nor i1 %$r.a, %$r.b"
    return t.select(t.value(text, "i1", a, b), a, b, kind)


@cache
def _has_our_ties(ufunc: Any, dtype: Dtype) -> bool:
    """Returns whether it picks among zeros and NaNs as we do, which versions and CPUs vary in."""

    def pick(how: str, a: Any, b: Any) -> Any:
        return a if math.isnan(a) or (a > b if how == ">" else a < b) else b

    examples = np.array([-2, -1, -0.0, 0.0, 1, 2, np.nan], dtype)
    return all(
        ufunc(*numbers).tobytes() == CHOICES[ufunc.__name__](pick, *numbers).tobytes()
        for numbers in itertools.product(examples, repeat=ufunc.nin)
    )


def _divided(t: Trace, kind: str, a: Node, b: Node) -> tuple[Node, Node]:
    """Returns `divmod(a, b)`. The processor rounds towards zero, and Python down."""
    t.guard(t.compare("sgt", b, "0", kind))
    quotient, rest = (t.value(f"{name} {kind} $0, $1", kind, a, b) for name in ("sdiv", "srem"))
    is_negative = t.compare("slt", rest, "0", kind)
    return (
        t.select(is_negative, t.value(f"sub {kind} $0, 1", kind, quotient), quotient, kind),
        t.select(is_negative, t.value(f"add {kind} $0, $1", kind, rest, b), rest, kind),
    )
