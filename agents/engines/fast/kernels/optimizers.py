"""The steps of torch's optimizers, and Polyak averaging, over flat arrays of weights."""

import math

from agentctl.agents.engines.fast.compiler.kernel import kernel
from agentctl.agents.engines.fast.compiler.language import (
    LANES,
    Doubles,
    Padded,
    Vector,
    fma,
    helper,
    load,
    splat,
    sqrt,
    store,
    total,
    where,
)
from agentctl.agents.engines.fast.kernels.elementary import power
from agentctl.agents.errors import Diverged

# The places in an optimizer's `state`.
LEARNING_RATE, STEPS, GRADIENT_SCALE = range(3)
# The moments of a dead unit decay into denormal numbers, on which many CPUs are very slow.
NEGLIGIBLE = 1e-30


def _diverged() -> Diverged:
    return Diverged(
        "the gradients hold NaN or infinity. Look for those in the env's observations and "
        "rewards, or lower the learning rate."
    )


@kernel("(3) (n)", _diverged)
def begin_step(state: Doubles, gradients: Padded, max_norm: float) -> bool:
    """Counts the step, and finds the factor by which `clip_grad_norm_` would scale."""
    # Two sums, since each addition has to wait for the one before.
    squares = other_squares = splat(0.0)
    for i in range(0, len(gradients), LANES):
        gradient = load(gradients, i)
        squares, other_squares = other_squares, fma(gradient, gradient, squares)
    norm = sqrt(total(squares + other_squares))
    if not math.isfinite(norm):
        return True
    state[GRADIENT_SCALE] = min(1.0, max_norm / (norm + 1e-6))
    state[STEPS] += 1
    return False


@helper
def _flushed(moment: Vector) -> Vector:
    return where(abs(moment) < NEGLIGIBLE, 0.0, moment)


@kernel("(n) (n) (n) (n) (3)")
def adam(
    weights: Padded,
    gradients: Padded,
    means: Padded,
    squares: Padded,
    state: Doubles,
    beta1: float,
    beta2: float,
    epsilon: float,
    decay: float,
    is_decoupled: bool,
) -> None:
    steps, scale = int(state[STEPS]), state[GRADIENT_SCALE]
    # Both bias corrections are moved into the two numbers.
    correction = sqrt(1 - power(beta2, steps))
    rate = state[LEARNING_RATE] * correction / (1 - power(beta1, steps))
    shrink = 1 - state[LEARNING_RATE] * decay if is_decoupled else 1.0
    decay = 0.0 if is_decoupled else decay
    for i in range(0, len(weights), LANES):
        weight, mean = load(weights, i), load(means, i)
        gradient = fma(weight, decay, load(gradients, i) * scale)
        mean = _flushed(fma(gradient - mean, 1 - beta1, mean))
        square = _flushed(fma(gradient * gradient, 1 - beta2, load(squares, i) * beta2))
        store(mean, means, i)
        store(square, squares, i)
        change = mean / (sqrt(square) + epsilon * correction)
        store(fma(change, -rate, weight * shrink), weights, i)


@kernel("(n) (n) (n) (3)")
def rms_prop(
    weights: Padded,
    gradients: Padded,
    squares: Padded,
    state: Doubles,
    alpha: float,
    inner_epsilon: float,
    outer_epsilon: float,
    decay: float,
) -> None:
    """Makes one step of RMSprop.

    TensorFlow adds its epsilon inside the square root, and torch outside.
    """
    rate, scale = state[LEARNING_RATE], state[GRADIENT_SCALE]
    for i in range(0, len(weights), LANES):
        weight = load(weights, i)
        gradient = fma(weight, decay, load(gradients, i) * scale)
        square = _flushed(fma(gradient * gradient, 1 - alpha, load(squares, i) * alpha))
        store(square, squares, i)
        change = gradient / (sqrt(square + inner_epsilon) + outer_epsilon)
        store(fma(change, -rate, weight), weights, i)


@kernel("(n) (n)")
def polyak_update(targets: Padded, weights: Padded, tau: float) -> None:
    for i in range(0, len(targets), LANES):
        store(fma(load(weights, i), tau, load(targets, i) * (1 - tau)), targets, i)
