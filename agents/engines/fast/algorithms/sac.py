"""Soft actor-critic, with a learnt temperature (Haarnoja et al., 2018)."""

import math
from typing import Any

import numpy as np
import torch
from stable_baselines3.sac.policies import LOG_STD_MAX, LOG_STD_MIN, SACPolicy

from agentctl.agents.engines.base import TrainingContext
from agentctl.agents.engines.fast.algorithms.off_policy import OffPolicyEngine
from agentctl.agents.engines.fast.kernels.critics import Critics
from agentctl.agents.engines.fast.kernels.distributions import LOG_TAU
from agentctl.agents.engines.fast.kernels.network import Mlp, Parameters
from agentctl.agents.engines.fast.kernels.optimizers import optimizer_for


class Sac(OffPolicyEngine):
    ALGOS = ("sac",)
    POLICY = SACPolicy

    def __init__(self, context: TrainingContext) -> None:
        super().__init__(context)
        model = self.model
        parameters = Parameters(model.actor)
        self._actor = Mlp(parameters, self.acting_layers(model.policy))
        self._optimizer = optimizer_for(model.actor.optimizer, parameters)
        self._critics, self._head = Critics(model), model.actor.action_dist
        self.optimizers = [self._optimizer, self._critics.optimizer]
        self.target_parameters = [self._critics.target_parameters]
        self._log_temperature = None
        if model.ent_coef_optimizer is not None:
            self._log_temperature = Parameters(model.log_ent_coef)
            self.optimizers += [optimizer_for(model.ent_coef_optimizer, self._log_temperature)]

    @staticmethod
    def acting_layers(policy: Any) -> list[Any]:
        return [*policy.actor.latent_pi, (policy.actor.mu, policy.actor.log_std)]

    @staticmethod
    def acting_obstacle(policy: Any) -> str | None:
        return "does not cover sac with use_sde" if policy.actor.use_sde else None

    def act(self, inputs: np.ndarray) -> np.ndarray:
        noise = self._noise(inputs.shape[1])
        return _Sample(self._actor.forward(inputs), noise, self._head.epsilon).actions.T

    def update(self, batch: Any, index: int) -> dict[str, float]:
        model, critics, size = self.model, self._critics, len(batch.rewards)
        noise, next_noise = self._noise(size), self._noise(size)
        learnt = self._log_temperature
        temperature = math.exp(learnt.values[0]) if learnt else float(model.ent_coef)

        next_sample = self._sample(batch.next_observations, next_noise)
        next_values = critics.min_target_value(batch.next_observations, next_sample.actions)
        next_values -= temperature * next_sample.log_probs()
        critic_loss = critics.fit(batch, self.targets(batch, next_values), weight=0.5)

        sample = self._sample(batch.observations, noise)
        log_prob = float(sample.log_probs().mean())
        value, value_grads = critics.value_and_action_grads(batch.observations, sample.actions)
        self._actor.backward(sample.backward(-value_grads, temperature / size))
        self._optimizer.step()
        if index % model.target_update_interval == 0:
            critics.update_targets(model.tau)
            self.meter.target_updated()

        actor_loss = temperature * log_prob - value
        losses = {"critic_loss": critic_loss, "actor_loss": actor_loss, "ent_coef": temperature}
        if learnt:
            learnt.gradients[0] = -(log_prob + model.target_entropy)
            losses["ent_coef_loss"] = float(learnt.values[0] * learnt.gradients[0])
            self.optimizers[-1].step()
        return losses

    def _noise(self, size: int) -> np.ndarray:
        return torch.empty(size, self._head.action_dim).normal_().numpy().T

    def _sample(self, observations: np.ndarray, noise: np.ndarray) -> "_Sample":
        outputs = self._actor.forward(self.inputs.encode(observations))
        return _Sample(outputs, noise, self._head.epsilon)


class _Sample:
    """tanh(mean + std * noise), from the actor's outputs: the means, then the log deviations."""

    def __init__(self, outputs: np.ndarray, noise: np.ndarray, epsilon: float) -> None:
        mean, log_std = outputs[: len(noise)], outputs[len(noise) :]
        self._log_std = log_std.clip(LOG_STD_MIN, LOG_STD_MAX)
        self._is_unclipped = self._log_std == log_std
        self._noise, self._offsets = noise, np.exp(self._log_std) * noise
        self.actions: np.ndarray = np.tanh(mean + self._offsets)
        self._tanh_grads, self._epsilon = 1 - np.square(self.actions), epsilon

    def log_probs(self) -> np.ndarray:
        gaussian = (np.square(self._noise) + LOG_TAU) / 2 + self._log_std
        return np.asarray(-np.add.reduce(gaussian + np.log(self._tanh_grads + self._epsilon)))

    def backward(self, action_grads: np.ndarray, log_prob_grad: float) -> np.ndarray:
        """The loss's gradient at the outputs, from those at the actions and log-probabilities."""
        correction = 2 * log_prob_grad * self.actions / (self._tanh_grads + self._epsilon)
        mean_grads = (action_grads + correction) * self._tanh_grads
        log_std_grads = (mean_grads * self._offsets - log_prob_grad) * self._is_unclipped
        return np.vstack([mean_grads, log_std_grads])
