"""The quantile Huber loss, which TQC and QR-DQN share."""

import numpy as np

from agentctl.agents.engines.fast.compiler.language import padded, zeros
from agentctl.agents.engines.fast.kernels.batches import copy
from agentctl.agents.engines.fast.kernels.matrices import product
from agentctl.agents.engines.fast.kernels.value_losses import note_sum, quantile_losses
from agentctl.agents.engines.fast.learners.off_policy import OffPolicyLearner


def quantile_grads(
    learner: OffPolicyLearner,
    name: str,
    values: np.ndarray,
    targets: np.ndarray,
    n_quantiles: int,
    scale: float,
) -> np.ndarray:
    """Records the gradient of `scale` times the summed loss, which is logged under that name.

    A row of `values` has `n_quantiles` of each network in turn.
    """
    size, count = values.shape
    levels = zeros(padded(count))
    levels[:count] = (np.arange(count) % n_quantiles + 0.5) / n_quantiles
    quantiles, grads, losses = zeros(3, size, len(levels))
    copy(quantiles[:, :count], values)
    quantile_losses(grads, losses, quantiles, targets, levels, scale)
    note_sum(learner.losses[name], losses[:, :count])
    if learner.priorities:
        means = _means(values, count // n_quantiles), _means(targets, 1)
        learner.priorities.weigh_critics(grads, *means)
    return np.asarray(grads[:, :count])


def _means(quantiles: np.ndarray, parts: int) -> np.ndarray:
    """Records the mean of each row's quantiles, for each of so many equal parts of the row."""
    size, count = quantiles.shape
    shares, means = zeros(count, padded(parts)), zeros(size, padded(parts))
    shares[np.arange(count), np.arange(count) * parts // count] = parts / count
    product(means, quantiles, shares)
    return means[:, :parts]
