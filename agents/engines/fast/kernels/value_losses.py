"""The targets and losses of the off-policy algorithms.

Several critics' values stand side by side in the columns of one array. Each kernel that fills
`grads` also notes the loss that SB3 logs.
"""

from agentctl.agents.engines.fast.compiler.kernel import kernel
from agentctl.agents.engines.fast.compiler.language import (
    LANES,
    Doubles,
    Floats,
    Padded,
    fma,
    helper,
    load,
    splat,
    store,
    where,
)
from agentctl.agents.engines.fast.kernels.elementary import clip, exp, vector_clip
from agentctl.agents.engines.fast.kernels.logged import note


@helper
def _extreme_column(values: Floats, row: int, sign: float) -> int:
    """The first column with the highest of sign * values, or one with NaN."""
    best = 0
    for j in range(1, values.shape[1]):
        if sign * values[row, j] > sign * values[row, best] or values[row, j] != values[row, j]:
            best = j
    return best


@kernel("(n,1) (n,m)")
def extreme_values(out: Floats, values: Floats, sign: float) -> None:
    """Each row's highest value if `sign` is 1, and its lowest if it is -1."""
    for i in range(len(values)):
        out[i, 0] = values[i, _extreme_column(values, i, sign)]


@kernel("(n,m)")
def sort_rows(values: Floats) -> None:
    """Sorts each row, by insertion, since a critic's quantiles are nearly in order already."""
    for i in range(values.shape[0]):
        for j in range(1, values.shape[1]):
            value, place = values[i, j], j
            while place and values[i, place - 1] > value:
                values[i, place] = values[i, place - 1]
                place -= 1
            values[i, place] = value


@kernel("(n,m) (n) (1)")
def add_entropy_bonus(values: Floats, log_probs: Floats, temperature: Doubles) -> None:
    for i in range(values.shape[0]):
        for j in range(values.shape[1]):
            values[i, j] -= temperature[0] * log_probs[i]


@kernel("(n,m) (n,m) (n) (n) (n) (n)")
def bellman_targets(
    targets: Floats,
    next_values: Floats,
    rewards: Floats,
    dones: Floats,
    timeouts: Floats,
    discounts: Floats,
) -> None:
    for i in range(targets.shape[0]):
        discount = 0.0 if dones[i] > timeouts[i] else discounts[i]
        for j in range(targets.shape[1]):
            targets[i, j] = rewards[i] + discount * next_values[i, j]


@kernel("(n,m) (4) (n,m) (n,1) (n,1)")
def huber_loss(
    grads: Floats, loss: Doubles, values: Floats, actions: Floats, targets: Floats
) -> None:
    """The mean Huber loss of the values of the actions that were taken."""
    size, total = len(values), 0.0
    for i in range(size):
        for j in range(values.shape[1]):
            error = values[i, j] - targets[i, 0] if j == actions[i, 0] else 0.0
            slope = clip(error, -1.0, 1.0)
            grads[i, j] = slope * (1 / size)
            total += slope * (error - slope / 2)
    note(loss, total / size)


@kernel("(n,m) (4) (n,m) (n,1)")
def squared_loss(
    grads: Floats, loss: Doubles, values: Floats, targets: Floats, weight: float
) -> None:
    """`weight` times the sum of each critic's mean squared error."""
    size, total = len(values), 0.0
    for i in range(size):
        for j in range(values.shape[1]):
            error = values[i, j] - targets[i, 0]
            grads[i, j] = error * (2 * weight / size)
            total += error * error
    note(loss, weight * total / size)


@kernel("(n,m) (n,m) (n,m) (n,kept) (m)")
def quantile_losses(
    grads: Padded, losses: Padded, quantiles: Padded, targets: Floats, levels: Padded, scale: float
) -> None:
    """`scale` times the quantile Huber loss of each quantile, summed over all targets."""
    for i in range(quantiles.shape[0]):
        for j in range(0, quantiles.shape[1], LANES):
            quantile, level = load(quantiles, i, j), load(levels, j)
            grad = loss = splat(0.0)
            for k in range(targets.shape[1]):
                error = targets[i, k] - quantile
                slope = vector_clip(error, 1.0)
                weighted = where(error < 0.0, 1.0 - level, level) * slope
                grad, loss = grad - weighted, fma(weighted, fma(slope, -0.5, error), loss)
            store(grad * scale, grads, i, j)
            store(loss * scale, losses, i, j)


@kernel("(4) (n,m)")
def note_sum(entry: Doubles, values: Floats) -> None:
    total = 0.0
    for i in range(values.shape[0]):
        for j in range(values.shape[1]):
            total += values[i, j]
    note(entry, total)


@kernel("(n,m) (4) (n,m) (n) (1)")
def actor_loss(
    grads: Floats,
    loss: Doubles,
    values: Floats,
    log_probs: Floats,
    temperature: Doubles,
    takes_lowest: bool,
) -> None:
    """mean(temperature * log_probs - value), where a row's value is its lowest or its mean."""
    size, width = values.shape
    total = 0.0
    for i in range(size):
        lowest = _extreme_column(values, i, -1.0)
        total += temperature[0] * log_probs[i]
        for j in range(width):
            share = 1.0 * (j == lowest) if takes_lowest else 1 / width
            grads[i, j] = -share / size
            total -= share * values[i, j]
    note(loss, total / size)


@kernel("(1) (4) (1)")
def read_temperature(
    temperature: Doubles, entry: Doubles, log_temperature: Floats, is_learnt: bool
) -> None:
    if is_learnt:
        temperature[0] = exp(log_temperature[0])
    note(entry, temperature[0])


@kernel("(1) (4) (1) (n)")
def temperature_loss(
    grad: Floats, loss: Doubles, log_temperature: Floats, log_probs: Floats, target_entropy: float
) -> None:
    """-log_temperature * mean(log_probs + target_entropy)."""
    total = 0.0
    for i in range(len(log_probs)):
        total += log_probs[i]
    grad[0] = -(total / len(log_probs) + target_entropy)
    note(loss, log_temperature[0] * grad[0])
