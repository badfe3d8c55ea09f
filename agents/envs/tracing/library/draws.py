"""Draws from the generators of NumPy and Python, which are rewound if Python takes the step."""

import _random
import random
from functools import cache
from typing import Any

import numpy as np

from agentctl.agents.envs.tracing import native, scalars
from agentctl.agents.envs.tracing.reading import class_member, constant
from agentctl.agents.envs.tracing.real_calls import call_real
from agentctl.agents.envs.tracing.scalars import FLOAT, INT, node_as
from agentctl.agents.envs.tracing.trace import NULL, Node, Trace, Unsupported, c_call
from agentctl.agents.envs.tracing.ufuncs import as_array
from agentctl.agents.envs.tracing.values import Array, Number, Opaque

NAMES = frozenset(
    """beta betavariate binomial chisquare choice choices dirichlet exponential expovariate gamma
    gammavariate geometric getrandbits gumbel integers laplace logistic lognormal lognormvariate
    multinomial multivariate_normal negative_binomial normal normalvariate pareto paretovariate
    permutation poisson rand randint randn random random_sample randrange rayleigh sample shuffle
    standard_exponential standard_gamma standard_normal standard_t triangular uniform vonmises
    weibull weibullvariate""".split()  # noqa: SIM905
)
# Each keeps all of its state in its own object.
BIT_GENERATORS = (
    np.random.PCG64,
    np.random.PCG64DXSM,
    np.random.MT19937,
    np.random.Philox,
    np.random.SFC64,
)
# The draws of a Generator that go straight to NumPy's C function: its name, and their defaults.
DIRECT: dict[str, tuple[str, dict[str, Any]]] = {
    "random": ("random_standard_uniform", {}),
    "standard_normal": ("random_standard_normal", {}),
    "uniform": ("random_uniform", {"low": 0.0, "high": 1.0}),
    "normal": ("random_normal", {"loc": 0.0, "scale": 1.0}),
    "exponential": ("random_exponential", {"scale": 1.0}),
    "poisson": ("random_poisson", {"lam": 1.0}),
    "integers": ("random_bounded_uint64_fill", {"low": None, "high": None}),
}
# Up to so many numbers are drawn in that way at once.
MAX_DIRECT = 32
_HEADER = 2 * native.WORD
_LARGEST = scalars.literal(1e18, FLOAT)


def draw(t: Trace, owner: Any, name: str, *args: Any, **kwargs: Any) -> Any:
    kind = type(owner.real)
    if kind is random.Random and name == "gauss":
        # It keeps every second number in an attribute.
        return t.call(class_member(t, kind, name), owner, *args, **kwargs)
    if name not in NAMES or "out" in kwargs or name in getattr(owner.real, "__dict__", ()):
        raise Unsupported(f"calls {name} of a generator")
    t.refuse_if_merging()
    if kind is not np.random.Generator:
        _save(t, owner.node, owner.real, _random.Random if kind is random.Random else kind)
    if kind is not random.Random:
        bits, node = (
            owner.real._bit_generator,
            t.borrow("PyObject_GetAttr", owner.node, t.pointer("_bit_generator")),
        )
        bit_kind: Any = type(bits)
        if bit_kind not in BIT_GENERATORS:
            raise Unsupported(f"draws from a {bit_kind.__name__}")
        t.guard(t.compare("eq", t.field(node, native.TYPE), t.pointer(bit_kind)))
        _save(t, node, bits, bit_kind)
    if kind is np.random.Generator and name in DIRECT:
        defaults = DIRECT[name][1] | {"size": None}
        given = defaults | dict(zip(defaults, args, strict=False)) | kwargs
        if len(args) <= len(given) == len(defaults) and all(map(_is_plain, given.values())):
            *values, size = given.values()
            if size is None or (name != "integers" and _is_small(t, size)):
                size, state = constant(t, size), t.offset(node, _state_offset(bit_kind))
                real = getattr(owner.real, name)(*map(scalars.real_of, values), size)
                if size is None:
                    return Number(real, _direct(t, name, state, values))
                return as_array(t, tuple(Number(x, _direct(t, name, state, values)) for x in real))
    if name == "shuffle" and not isinstance(args[0], Array):
        raise Unsupported("shuffles a list")
    changed = args[0] if name == "shuffle" else None
    generator = Opaque(owner.real, owner.node)
    return call_real(t, getattr(kind, name), args, kwargs, changed=changed, owner=generator)


def _is_small(t: Trace, size: Any) -> bool:
    is_fixed = t.is_fixed(size.node) if isinstance(size, Number) else type(size) is int
    return is_fixed and 0 < scalars.real_of(size) <= MAX_DIRECT


def _is_plain(value: Any) -> bool:
    return scalars.is_number(value) or value is None


def _save(t: Trace, node: Node, real: object, kind: type) -> None:
    t.save(t.offset(node, _HEADER), id(real) + _HEADER, kind.__basicsize__ - _HEADER, real)


@cache
def _state_offset(kind: Any) -> int:
    """Returns where a bit generator has the struct that NumPy's C functions take."""
    example = kind(0)
    offset: int = example.ctypes.bit_generator.value - id(example)
    if not 0 < offset < kind.__basicsize__:
        raise Unsupported(f"draws from a {kind.__name__}")
    return offset


def _direct(t: Trace, name: str, state: Node, values: list[Any]) -> Node:
    function = DIRECT[name][0]
    if name == "integers":
        low, high = (0, values[0]) if values[1] is None else values
        first, end = (node_as(t, bound, INT) for bound in (low, high))
        t.guard(t.compare("slt", first, end))
        spread, result = t.offset(t.add(end, first, -1), -1), t.room(native.WORD)
        t.run(function, state, first, spread, "1", NULL, result)
        return t.load(result, "i64")
    nodes = [node_as(t, value, FLOAT) for value in values]
    if name == "uniform":
        nodes[1] = t.value("fsub double $1, $0", "double", *nodes)
    if nodes:
        # NumPy refuses a spread or a rate that is negative, -0, NaN or huge.
        bits = "%$r.a = bitcast double $0 to i64\n%$r.b = bitcast double $1 to i64"
        t.guard(t.value(f"{bits}\nicmp ule i64 %$r.a, %$r.b", "i1", nodes[-1], _LARGEST))
    kind = "i64" if name == "poisson" else "double"
    return t.effect(c_call(function, kind, ["i64", *["double"] * len(nodes)]), kind, state, *nodes)
