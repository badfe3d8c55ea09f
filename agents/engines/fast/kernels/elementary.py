"""exp, log, tanh and sine, from + - * / alone. A C library's differ between systems."""

import numpy as np

from agentctl.agents.engines.fast.compiler.kernel import kernel
from agentctl.agents.engines.fast.compiler.language import (
    Floats,
    Vector,
    fma,
    helper,
    power_of_two,
    where,
)

LOG_2 = 0.6931471805599453
LOG_2_PI = 1.8378770664093453
# Adding one of these rounds to a whole number, of a float32 or a float64.
ROUNDING_32, ROUNDING_64 = 1.5 * 2**23, 1.5 * 2**52


@helper
def clip(x: float, low: float, high: float) -> float:
    """Returns `x` within the bounds. As in NumPy, NaN stays NaN."""
    return low if x < low else high if x > high else x


@helper
def exp(x: float) -> float:
    """Returns e ** x, within a relative 1e-11 from -700 to 700, and flat beyond."""
    x = clip(np.float64(x), -700.0, 700.0)
    shifted = x * (1 / LOG_2) + ROUNDING_64
    r = x - (shifted - ROUNDING_64) * LOG_2
    r2 = r * r
    low = 1 + r + r2 * (1 / 2 + r * (1 / 6))
    middle = 1 / 24 + r * (1 / 120) + r2 * (1 / 720 + r * (1 / 5040))
    series = low + r2 * r2 * (middle + r2 * r2 * (1 / 40320 + r * (1 / 362880)))
    return series * float(
        np.int64((np.float64(shifted).view(np.int64) + 1023) << 52).view(np.float64)
    )


@helper
def log(x: float) -> float:
    """Returns ln(x), within a relative 1e-10. It takes 0 for the smallest normal number."""
    x = clip(np.float64(x), 2.3e-308, 1e307)
    exponent = int(np.float64(x * 1.4142135623730951).view(np.int64) >> 52) - 1023
    mantissa = x * float(np.int64((1023 - exponent) << 52).view(np.float64))
    # The series of 2 atanh(s).
    s = (mantissa - 1) / (mantissa + 1)
    s2 = s * s
    series = 1 + s2 * (1 / 3) + s2 * s2 * (1 / 5 + s2 * (1 / 7) + s2 * s2 * (1 / 9 + s2 * (1 / 11)))
    return exponent * LOG_2 + 2 * s * series


@helper
def tanh(x: float) -> float:
    return 1 - 2 / (exp(2 * np.float64(x)) + 1)


@helper
def sigmoid(x: float) -> float:
    return 1 / (1 + exp(-x))


@helper
def sine_of_turns(turns: float) -> float:
    """sin(2π turns), within 1e-9."""
    turns -= (turns + ROUNDING_64) - ROUNDING_64
    folded = 0.5 - turns if turns > 0.25 else -0.5 - turns if turns < -0.25 else turns
    x = 6.283185307179586 * folded
    series = 1.0
    for n in range(12, 0, -2):
        series = 1 - x * x * series * (1 / (n * (n + 1)))
    return x * series


@helper
def power(base: float, exponent: int) -> float:
    result = 1.0
    while exponent > 0:
        if exponent & 1:
            result *= base
        base, exponent = base * base, exponent >> 1
    return result


@helper
def vector_clip(x: Vector, limit: float) -> Vector:
    x = where(x > limit, limit, x)
    return where(x < -limit, -limit, x)


@helper
def vector_exp(x: Vector) -> Vector:
    """Returns e ** x by lane, within a relative 2e-7 from -80 to 80, and flat beyond."""
    x = vector_clip(x, 80.0)
    whole = fma(x, 1 / LOG_2, ROUNDING_32) - ROUNDING_32
    # log 2 in two parts, of which the first has so few bits that its product is exact.
    r = fma(whole, 0.693359375 - LOG_2, fma(whole, -0.693359375, x))
    series = fma(fma(fma(fma(r, 1 / 5040, 1 / 720), r, 1 / 120), r, 1 / 24), r, 1 / 6)
    return fma(fma(fma(series, r, 1 / 2), r, 1.0), r, 1.0) * power_of_two(whole)


@helper
def vector_tanh(given: Vector) -> Vector:
    """Returns tanh(x) by lane.

    It is the ratio of polynomials with the least relative error up to 7.9: 6e-9 before rounding.
    """
    x = vector_clip(given, 7.9)
    y = x * x
    above = fma(fma(fma(y, 1.54896371e-08, 2.20669438e-05), y, 0.00358164333), y, 0.134528587)
    below = fma(fma(fma(y, 8.6237199e-07, 0.000342798435), y, 0.0262023388), y, 0.467861885)
    # Exactly 1 where torch's is. A large input would magnify any slope that was left.
    is_saturated = abs(given) > 9.0
    return where(is_saturated, vector_clip(given, 1.0), x * fma(above, y, 1.0) / fma(below, y, 1.0))


@kernel("(n,m) (n,m)")
def exp_each(out: Floats, source: Floats) -> None:
    for i in range(out.shape[0]):
        for j in range(out.shape[1]):
            out[i, j] = exp(source[i, j])


@kernel("(n,m) (n,m)")
def tanh_each(out: Floats, source: Floats) -> None:
    for i in range(out.shape[0]):
        for j in range(out.shape[1]):
            out[i, j] = tanh(source[i, j])
