"""Functions of single numbers, applied to arrays of any layout.

An array is a table of its rows' addresses, with a stride within a row. A function takes three
operands, and the compiler drops the reading of those that it ignores.
"""

import math
from collections.abc import Callable
from typing import Any

from agentctl.agents.engines.fast.compiler.kernel import Kernel, kernel
from agentctl.agents.engines.fast.compiler.language import (
    LANES,
    Ints,
    Vector,
    fma,
    helper,
    read,
    read_number,
    sqrt,
    where,
    write,
    write_whole,
)
from agentctl.agents.engines.fast.kernels import activations, elementary
from agentctl.agents.engines.fast.kernels.elementary import ROUNDING_32, vector_exp, vector_tanh


def _on_vectors(name: str, function: Callable[..., Vector]) -> Kernel[Any]:
    def apply(rows: Ints, strides: Ints, width: int) -> None:
        step, step_a, step_b, step_c = strides[0], strides[1], strides[2], strides[3]
        for i in range(len(rows)):
            out, a, b, c = rows[i, 0], rows[i, 1], rows[i, 2], rows[i, 3]
            for j in range(0, width, LANES):
                left = width - j
                result = function(
                    read(a + j * step_a, step_a, left),
                    read(b + j * step_b, step_b, left),
                    read(c + j * step_c, step_c, left),
                )
                write(result, out + j * step, step, left)

    apply.__name__ = helper(function).__name__ = name
    return kernel("(n,4) (4)")(apply)


def _on_numbers(name: str, function: Callable[[float], float]) -> Kernel[Any]:
    def apply(rows: Ints, strides: Ints, width: int) -> None:
        for i in range(len(rows)):
            for j in range(width):
                result = function(read_number(rows[i, 1] + j * strides[1]))
                write_whole(result, rows[i, 0] + j * strides[0])

    apply.__name__ = helper(function).__name__ = name
    return kernel("(n,4) (4)")(apply)


@helper
def maximum(a: Vector, b: Vector) -> Vector:
    """Returns the larger of each pair of lanes. As in torch, NaN on either side wins."""
    return where(a == a, where(a > b, a, b), a)


@helper
def vector_sigmoid(x: Vector) -> Vector:
    return 1.0 / (1.0 + vector_exp(0.0 - x))


@helper
def _exp(x: Vector) -> Vector:
    """Returns e ** x by lane, and exactly 0 for what a mask has ruled out."""
    return where(x < -80.0, 0.0, vector_exp(x))


@helper
def _rounded(x: Vector) -> Vector:
    return where(abs(x) < 2.0**22, (x + ROUNDING_32) - ROUNDING_32, x)


@helper
def _floor(x: Vector) -> Vector:
    return _rounded(x) - where(_rounded(x) > x, 1.0, 0.0)


def _log(x: float) -> float:
    return elementary.log(x) if 0 < x < math.inf else -math.inf if x == 0 else math.inf * sqrt(x)


# By torch's names, where it has one. True and false are 1 and 0.
_OF_VECTORS: dict[str, Callable[..., Vector]] = {
    "copy": lambda a, b, c: a,
    "add": lambda a, b, c: a + b,
    "sub": lambda a, b, c: a - b,
    "mul": lambda a, b, c: a * b,
    "div": lambda a, b, c: a / b,
    "addcmul": lambda a, b, c: fma(b, c, a),
    "abs": lambda a, b, c: abs(a),
    "sqrt": lambda a, b, c: sqrt(a),
    "exp": lambda a, b, c: _exp(a),
    "round": lambda a, b, c: _rounded(a),
    "floor": lambda a, b, c: _floor(a),
    "trunc": lambda a, b, c: where(a < 0.0, 0.0 - _floor(abs(a)), _floor(a)),
    "maximum": lambda a, b, c: maximum(a, b),
    "minimum": lambda a, b, c: where(a == a, where(a < b, a, b), a),
    "lt": lambda a, b, c: where(a < b, 1.0, 0.0),
    "le": lambda a, b, c: where(a <= b, 1.0, 0.0),
    "eq": lambda a, b, c: where(a == b, 1.0, 0.0),
    "ne": lambda a, b, c: where(a == b, 0.0, 1.0),
    "where": lambda a, b, c: where(a == 0.0, c, b),
    "relu": lambda a, b, c: activations.relu(a),
    "threshold_backward": lambda grad, x, limit: where(x <= limit, 0.0, grad),
    "leaky_relu": lambda x, slope, c: where(x > 0.0, x, x * slope),
    "leaky_relu_backward": lambda grad, x, slope: where(x > 0.0, grad, grad * slope),
    "tanh": lambda a, b, c: vector_tanh(a),
    "tanh_backward": lambda grad, y, c: grad * (1.0 - y * y),
    "sigmoid": lambda a, b, c: vector_sigmoid(a),
    "sigmoid_backward": lambda grad, y, c: grad * (1.0 - y) * y,
    "silu": lambda a, b, c: activations.silu(a),
    "gelu": lambda a, b, c: activations.gelu(a),
    "gelu_backward": lambda grad, x, c: grad * activations.gelu_slope(x),
}
_OF_NUMBERS: dict[str, Callable[[float], float]] = {
    "log": _log,
    "sin": lambda x: elementary.sine_of_turns(x / math.tau),
    "cos": lambda x: elementary.sine_of_turns(x / math.tau + 0.25),
}
POINTWISE = {name: _on_vectors(name, function) for name, function in _OF_VECTORS.items()} | {
    name: _on_numbers(name, function) for name, function in _OF_NUMBERS.items()
}
