"""The losses of PPO and A2C. Each kernel fills `grads`, and notes the values that SB3 logs."""

from agentctl.agents.engines.fast.compiler.kernel import kernel
from agentctl.agents.engines.fast.compiler.language import Doubles, Floats
from agentctl.agents.engines.fast.kernels.elementary import clip, exp
from agentctl.agents.engines.fast.kernels.logged import note


@kernel("(n) (4) (n) (n)")
def policy_gradient(grads: Floats, loss: Doubles, log_probs: Floats, advantages: Floats) -> None:
    """-mean(advantages * log_probs)."""
    size, objective = len(grads), 0.0
    for i in range(size):
        grads[i] = advantages[i] * (-1 / size)
        objective += advantages[i] * log_probs[i]
    note(loss, -objective / size)


@kernel("(n) (4) (4) (4) (n) (n) (n) (1)")
def clipped_surrogate(
    grads: Floats,
    loss: Doubles,
    clip_fraction: Doubles,
    approx_kl: Doubles,
    log_probs: Floats,
    old_log_probs: Floats,
    advantages: Floats,
    clip_range: Doubles,
) -> None:
    """-mean(min(ratios * advantages, clip(ratios) * advantages))."""
    size, low, high = len(grads), 1 - clip_range[0], 1 + clip_range[0]
    objective = clipped_count = divergence = 0.0
    for i in range(size):
        log_ratio = log_probs[i] - old_log_probs[i]
        ratio = exp(log_ratio)
        surrogate, clipped = advantages[i] * ratio, advantages[i] * clip(ratio, low, high)
        is_flat = clipped < surrogate
        grads[i] = 0.0 if is_flat else surrogate * (-1 / size)
        objective += clipped if is_flat else surrogate
        clipped_count += (ratio < low) | (ratio > high)
        divergence += ratio - 1 - log_ratio
    note(loss, -objective / size)
    note(clip_fraction, clipped_count / size)
    note(approx_kl, divergence / size)


@kernel("(n) (4) (n) (n) (n) (1)")
def value_loss(
    grads: Floats,
    loss: Doubles,
    values: Floats,
    old_values: Floats,
    returns: Floats,
    clip_range: Doubles,
    weight: float,
) -> None:
    """mean((values - returns)²), with values that count only within `clip_range` of the old."""
    size, limit, squares = len(grads), clip_range[0], 0.0
    for i in range(size):
        change = values[i] - old_values[i]
        is_clipped = abs(change) > limit
        value = old_values[i] + clip(change, -limit, limit) if is_clipped else values[i]
        error = value - returns[i]
        grads[i] = 0.0 if is_clipped else error * (2 * weight / size)
        squares += error * error
    note(loss, squares / size)


@kernel("(4) (n,parts)")
def entropy_loss(loss: Doubles, entropies: Floats) -> None:
    entropy = 0.0
    for i in range(entropies.shape[0]):
        for part in range(entropies.shape[1]):
            entropy += entropies[i, part]
    note(loss, -entropy / len(entropies))
