"""Twin delayed DDPG (Fujimoto et al., 2018). SB3's DDPG is this with one critic and no delay."""

from typing import Any

import numpy as np
import torch
from stable_baselines3.td3.policies import TD3Policy

from agentctl.agents.engines.base import TrainingContext
from agentctl.agents.engines.fast.algorithms.off_policy import OffPolicyEngine
from agentctl.agents.engines.fast.kernels.critics import Critics
from agentctl.agents.engines.fast.kernels.network import Mlp, Parameters
from agentctl.agents.engines.fast.kernels.optimizers import optimizer_for
from agentctl.agents.sb3 import internals


class Td3(OffPolicyEngine):
    ALGOS = ("td3", "ddpg")
    POLICY = TD3Policy
    CAN_SAMPLE = False

    def __init__(self, context: TrainingContext) -> None:
        super().__init__(context)
        model = self.model
        self._parameters, self._target_parameters = map(
            Parameters, (model.actor, model.actor_target)
        )
        self._actor = Mlp(self._parameters, self.acting_layers(model.policy))
        self._target = Mlp(self._target_parameters, model.actor_target.mu[:-1])
        self._optimizer = optimizer_for(model.actor.optimizer, self._parameters)
        self._critics = Critics(model)
        self.optimizers = [self._optimizer, self._critics.optimizer]
        self.target_parameters = [self._target_parameters, self._critics.target_parameters]

    @staticmethod
    def acting_layers(policy: Any) -> list[Any]:
        # The last module is the tanh that bounds the actions.
        return list(policy.actor.mu[:-1])

    def act(self, inputs: np.ndarray) -> np.ndarray:
        return np.asarray(np.tanh(self._actor.forward(inputs)).T)

    def update(self, batch: Any, index: int) -> dict[str, float]:
        model, critics = self.model, self._critics
        noise = torch.empty(batch.actions.shape).normal_(0, model.target_policy_noise).numpy().T
        next_actions = np.tanh(self._target.forward(self.inputs.encode(batch.next_observations)))
        next_actions += noise.clip(-model.target_noise_clip, model.target_noise_clip)
        next_values = critics.min_target_value(batch.next_observations, next_actions.clip(-1, 1))
        losses = {"critic_loss": critics.fit(batch, self.targets(batch, next_values), weight=1)}
        if internals.n_updates(model) % model.policy_delay:
            return losses

        actions = np.tanh(self._actor.forward(self.inputs.encode(batch.observations)))
        value, grads = critics.value_and_action_grads(batch.observations, actions, count=1)
        self._actor.backward(grads * (np.square(actions) - 1))
        self._optimizer.step()
        critics.update_targets(model.tau)
        self._target_parameters.polyak_update(self._parameters, model.tau)
        self.meter.target_updated()
        return losses | {"actor_loss": -value}
