"""The activation functions, with torch's default settings, and their derivatives."""

from collections.abc import Callable
from typing import Any, NamedTuple

from agentctl.agents.engines.fast.compiler.kernel import Kernel, kernel
from agentctl.agents.engines.fast.compiler.language import (
    LANES,
    Padded,
    Vector,
    fma,
    helper,
    load,
    store,
    where,
)
from agentctl.agents.engines.fast.kernels.elementary import vector_exp, vector_tanh

LEAK = 0.01


class Activation(NamedTuple):
    """The two kernels of an activation function.

    `forward(units, sums)` fills `units`. `backward(grads, kept)` scales `grads` in place.

    `kept` is `sums` if the derivative `needs_sums`. Otherwise it is `units`, and both can be one.
    """

    forward: Kernel[Any]
    backward: Kernel[Any]
    needs_sums: bool


def _activation(
    value: Callable[[Vector], Vector], slope: Callable[[Vector], Vector], needs_sums: bool = False
) -> Activation:
    def forward(units: Padded, sums: Padded) -> None:
        for i in range(units.shape[0]):
            for j in range(0, units.shape[1], LANES):
                store(value(load(sums, i, j)), units, i, j)

    def backward(grads: Padded, kept: Padded) -> None:
        for i in range(grads.shape[0]):
            for j in range(0, grads.shape[1], LANES):
                store(load(grads, i, j) * slope(load(kept, i, j)), grads, i, j)

    forward.__name__, backward.__name__ = helper(value).__name__, helper(slope).__name__
    compile_ = kernel("(n,m) (n,m)")
    return Activation(compile_(forward), compile_(backward), needs_sums)


def _tanh_slope(y: Vector) -> Vector:
    return 1.0 - y * y


def relu(x: Vector) -> Vector:
    return where(x < 0.0, 0.0, x)


def _relu_slope(y: Vector) -> Vector:
    return where(y > 0.0, 1.0, 0.0)


def _leaky_relu(x: Vector) -> Vector:
    return where(x < 0.0, x * LEAK, x)


def _leaky_relu_slope(y: Vector) -> Vector:
    return where(y > 0.0, 1.0, LEAK)


def _elu(x: Vector) -> Vector:
    return where(x > 0.0, x, vector_exp(x) - 1.0)


def _elu_slope(y: Vector) -> Vector:
    return where(y > 0.0, 1.0, y + 1.0)


def silu(x: Vector) -> Vector:
    return x / (1.0 + vector_exp(0.0 - x))


def _silu_slope(x: Vector) -> Vector:
    sigmoid = 1.0 / (1.0 + vector_exp(0.0 - x))
    return sigmoid * fma(x, 1.0 - sigmoid, 1.0)


@helper
def _normal(x: Vector) -> tuple[Vector, Vector]:
    """The normal distribution function and density, by Abramowitz and Stegun's 26.2.17."""
    density = vector_exp(x * x * -0.5) * 0.3989422804014327
    t = 1.0 / fma(abs(x), 0.2316419, 1.0)
    series = fma(fma(fma(t, 1.330274429, -1.821255978), t, 1.781477937), t, -0.356563782)
    tail = density * t * fma(series, t, 0.319381530)
    return where(x < 0.0, tail, 1.0 - tail), density


def gelu(x: Vector) -> Vector:
    return x * _normal(x)[0]


def gelu_slope(x: Vector) -> Vector:
    below, density = _normal(x)
    return fma(x, density, below)


# By the names of torch's classes. Each maps 0 to 0, which keeps the padding of a layer at zero.
ACTIVATIONS = {
    "Tanh": _activation(vector_tanh, _tanh_slope),
    "ReLU": _activation(relu, _relu_slope),
    "LeakyReLU": _activation(_leaky_relu, _leaky_relu_slope),
    "ELU": _activation(_elu, _elu_slope),
    "SiLU": _activation(silu, _silu_slope, needs_sums=True),
    "GELU": _activation(gelu, gelu_slope, needs_sums=True),
}
