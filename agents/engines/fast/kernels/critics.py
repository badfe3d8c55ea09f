"""The Q-networks of SAC and TD3, and their slowly moving targets. Actions come in columns."""

from typing import Any

import numpy as np

from agentctl.agents.engines.fast.kernels.network import Inputs, Mlp, Parameters
from agentctl.agents.engines.fast.kernels.optimizers import optimizer_for


class Critics:
    def __init__(self, model: Any) -> None:
        self._parameters, self.target_parameters = map(
            Parameters, (model.critic, model.critic_target)
        )
        self._networks = [Mlp(self._parameters, network) for network in model.critic.q_networks]
        self._targets = [
            Mlp(self.target_parameters, network) for network in model.critic_target.q_networks
        ]
        self.optimizer = optimizer_for(model.critic.optimizer, self._parameters)
        self._action_size = model.replay_buffer.action_dim
        self._inputs = Inputs(model.observation_space, model.batch_size, self._action_size)

    def min_target_value(self, observations: np.ndarray, actions: np.ndarray) -> np.ndarray:
        inputs = self._encode(observations, actions)
        return np.asarray(np.min([target.forward(inputs)[0] for target in self._targets], axis=0))

    def fit(self, batch: Any, targets: np.ndarray, weight: float) -> float:
        """One step on `weight` times the sum of the mean squared errors. Returns that loss."""
        inputs, loss = self._encode(batch.observations, batch.actions.T), 0.0
        for network in self._networks:
            errors = network.forward(inputs) - targets
            loss += weight * float(np.vdot(errors, errors)) / len(targets)
            network.backward(errors * (2 * weight / len(targets)))
        self.optimizer.step()
        return loss

    def value_and_action_grads(
        self, observations: np.ndarray, actions: np.ndarray, count: int | None = None
    ) -> tuple[float, np.ndarray]:
        """The mean of the lowest value among the first `count` networks, and its gradient."""
        inputs, networks = self._encode(observations, actions), self._networks[:count]
        values = np.array([network.forward(inputs)[0] for network in networks])
        lowest, share = values.argmin(0)[None], np.float32(1 / values.shape[1])
        grads = sum(
            network.input_grads((lowest == i) * share) for i, network in enumerate(networks)
        )
        return float(values.min(0).mean()), np.asarray(grads)[-self._action_size :]

    def update_targets(self, tau: float) -> None:
        self.target_parameters.polyak_update(self._parameters, tau)

    def _encode(self, observations: np.ndarray, actions: np.ndarray) -> np.ndarray:
        inputs = self._inputs.encode(observations)
        inputs[-1 - self._action_size : -1] = actions
        return inputs
