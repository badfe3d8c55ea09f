"""Truncated quantile critics (Kuznetsov et al., 2020): SAC whose critics give distributions."""

from typing import Any

import numpy as np

from agentctl.agents.engines.fast.kernels.value_losses import sort_rows
from agentctl.agents.engines.fast.learners.quantiles import quantile_grads
from agentctl.agents.engines.fast.learners.sac import Sac


class Tqc(Sac):
    ALGOS = ("tqc",)
    POLICY = "sb3_contrib.tqc.policies.TQCPolicy"
    FOLLOWS_LOWEST = False

    @staticmethod
    def own_obstacle(model: Any) -> str | None:
        keeps_some = 0 <= model.top_quantiles_to_drop_per_net < model.critic.n_quantiles
        return None if keeps_some else "needs top_quantiles_to_drop_per_net below n_quantiles"

    def cautious_values(self, values: np.ndarray) -> np.ndarray:
        """Returns the quantiles of all critics together, without the highest."""
        model = self.model
        sort_rows(values)
        dropped = model.top_quantiles_to_drop_per_net * model.critic.n_critics
        return values[:, : values.shape[1] - dropped]

    def critic_grads(self, values: np.ndarray, targets: np.ndarray) -> np.ndarray:
        n_quantiles, scale = self.model.critic.n_quantiles, 1 / (values.shape[1] * targets.size)
        return quantile_grads(self, "critic_loss", values, targets, n_quantiles, scale)
