"""Truncated quantile critics (Kuznetsov et al., 2020): SAC whose critics give distributions."""

from typing import Any

import numpy as np

from agentctl.agents.engines.fast.compiler.language import padded, zeros
from agentctl.agents.engines.fast.kernels.batches import copy
from agentctl.agents.engines.fast.kernels.matrices import product
from agentctl.agents.engines.fast.kernels.value_losses import note_sum, quantile_losses, sort_rows
from agentctl.agents.engines.fast.learners.sac import Sac


class Tqc(Sac):
    ALGOS = ("tqc",)
    POLICIES = (
        "sb3_contrib.tqc.policies.TQCPolicy",
        "sb3_contrib.tqc.policies.MultiInputPolicy",
    )
    FOLLOWS_LOWEST = False

    @staticmethod
    def training_obstacle(model: Any) -> str | None:
        keeps_some = 0 <= model.top_quantiles_to_drop_per_net < model.critic.n_quantiles
        return None if keeps_some else "needs top_quantiles_to_drop_per_net below n_quantiles"

    def cautious_values(self, values: np.ndarray) -> np.ndarray:
        """Returns the quantiles of all critics together, without the highest."""
        model = self.model
        sort_rows(values)
        dropped = model.top_quantiles_to_drop_per_net * model.critic.n_critics
        return values[:, : values.shape[1] - dropped]

    def critic_grads(self, values: np.ndarray, targets: np.ndarray) -> np.ndarray:
        critic, (size, count) = self.model.critic, values.shape
        levels = zeros(padded(count))
        levels[:count] = (np.arange(count) % critic.n_quantiles + 0.5) / critic.n_quantiles
        quantiles, grads, losses = zeros(3, size, len(levels))
        copy(quantiles[:, :count], values)
        quantile_losses(grads, losses, quantiles, targets, levels, 1 / (count * targets.size))
        note_sum(self.losses["critic_loss"], losses[:, :count])
        if self.priorities:
            self.priorities.weigh_critics(
                grads, _means(values, critic.n_critics), _means(targets, 1)
            )
        return np.asarray(grads[:, :count])


def _means(quantiles: np.ndarray, parts: int) -> np.ndarray:
    """Records the mean of each row's quantiles, for each of so many equal parts of the row."""
    size, count = quantiles.shape
    shares, means = zeros(count, padded(parts)), zeros(size, padded(parts))
    shares[np.arange(count), np.arange(count) * parts // count] = parts / count
    product(means, quantiles, shares)
    return means[:, :parts]
