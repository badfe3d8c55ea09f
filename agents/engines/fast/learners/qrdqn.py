"""Quantile regression DQN (Dabney et al., 2018), whose network gives each action's distribution."""

from typing import Any

import numpy as np

from agentctl.agents.engines.fast.compiler.language import zeros
from agentctl.agents.engines.fast.graphs import arrays
from agentctl.agents.engines.fast.kernels.reductions import SUM
from agentctl.agents.engines.fast.learners.dqn import Dqn
from agentctl.agents.engines.fast.learners.quantiles import quantile_grads
from agentctl.agents.engines.fast.networks.network import Pass, layers_of
from agentctl.agents.engines.fast.networks.observed import ObservedNetwork


class _QuantileNetwork(ObservedNetwork):
    """QR-DQN's network.

    A row of its outputs has the first quantile of each action, then the second, and so on.
    """

    def __init__(self, module: Any) -> None:
        super().__init__(module, layers_of(module.quantile_net))

    def actor(self, inputs: np.ndarray, next_memory: np.ndarray | None = None) -> Pass:
        made = self.forward(inputs)
        made.outputs = _means(made.outputs, self.module.n_quantiles)
        return made


class QrDqn(Dqn):
    ALGOS = ("qrdqn",)
    POLICY = "sb3_contrib.qrdqn.policies.QRDQNPolicy"

    @staticmethod
    def acting_network(policy: Any) -> ObservedNetwork:
        return _QuantileNetwork(policy.quantile_net)

    def target_network(self) -> ObservedNetwork:
        return _QuantileNetwork(self.model.policy.quantile_net_target)

    def next_values(self, outputs: np.ndarray) -> np.ndarray:
        return self.of_actions(outputs, self.greedy_next(_means(outputs, self.model.n_quantiles)))

    def loss_grads(self, outputs: np.ndarray, targets: np.ndarray) -> np.ndarray:
        actions, count = self.batch.actions, self.model.n_quantiles
        quantiles = self.of_actions(outputs, actions)
        # The loss is a sum over the quantiles, and a mean over all else.
        own = quantile_grads(self, "loss", quantiles, targets, count, 1 / targets.size)
        grads = arrays.copy(0.0, zeros(*outputs.shape))
        arrays.look_up(own, self.by_action(grads), actions, may_wrap=False, adds=True)
        return grads


def _means(outputs: np.ndarray, count: int) -> np.ndarray:
    sums = arrays.reduce(SUM, outputs.reshape(len(outputs), count, -1), [1])
    return arrays.apply("div", sums[:, 0], count)
