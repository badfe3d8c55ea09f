"""What SAC, TQC and CrossQ share: an actor that samples, and a temperature for its entropy."""

import math
from typing import Any, ClassVar

import numpy as np

from agentctl.agents.engines.fast.buffers.replay import Batch
from agentctl.agents.engines.fast.compiler.language import zeros
from agentctl.agents.engines.fast.kernels import value_losses
from agentctl.agents.engines.fast.kernels.logged import Logged
from agentctl.agents.engines.fast.learners.off_policy import OffPolicyLearner
from agentctl.agents.engines.fast.networks.critics import Critics, CriticsPass
from agentctl.agents.engines.fast.networks.observed import ObservedNetwork
from agentctl.agents.engines.fast.networks.optimizers import optimizer_for
from agentctl.agents.engines.fast.networks.parameters import Parameters
from agentctl.agents.engines.fast.networks.soft_actors import (
    GaussianActor,
    Sample,
    StateDependentActor,
    soft_actor_network,
)


class SoftLearner(OffPolicyLearner):
    """The actor, the critics and the temperature, with the parts of an update that they share."""

    # Whether the actor follows the lowest of the critics' outputs, or their mean.
    FOLLOWS_LOWEST: ClassVar[bool] = True

    def __init__(self, model: Any, total_steps: int, batch: Batch) -> None:
        super().__init__(model, total_steps, batch)
        self.actor = (StateDependentActor if model.use_sde else GaussianActor)(model)
        self.critics = Critics(model.critic, self.actor.parameters)
        self.actor_optimizer = optimizer_for(model.actor.optimizer, self.actor.parameters)
        self.critic_optimizer = optimizer_for(model.critic.optimizer, self.critics.parameters)
        self.optimizers, self.target_parameters = [self.actor_optimizer, self.critic_optimizer], []
        self.losses = Logged("critic_loss", "actor_loss", "ent_coef", "ent_coef_loss")
        self._is_learnt = model.ent_coef_optimizer is not None
        self.temperature, self._log_temperature = np.zeros(1), zeros(1)
        if self._is_learnt:
            self._prepare_temperature()
        else:
            # SB3 reads only the tensor. The setting is the same number unless one was changed.
            fixed, given = model.ent_coef_tensor.item(), float(model.ent_coef)
            self.temperature[0] = given if np.float32(given) == fixed else fixed

    @staticmethod
    def acting_network(policy: Any) -> ObservedNetwork:
        return soft_actor_network(policy.actor)

    def record_acting(self, observations: np.ndarray) -> np.ndarray:
        return self.actor.act(observations)

    def propose_actions(self, step: int) -> np.ndarray:
        model = self.model
        if model.use_sde:
            # SB3 draws at a rollout's start, and again if a draw is due at that step.
            is_due = model.sde_sample_freq > 0 and step % model.sde_sample_freq == 0
            for _ in range((step == 0) + is_due):
                self.actor.draw_for_acting()
        elif not self.is_warming_up():
            self.actor.draw_for_acting()
        return super().propose_actions(step)

    def read_temperature(self) -> None:
        """Records that `temperature` is set, for one whole gradient step."""
        value_losses.read_temperature(
            self.temperature, self.losses["ent_coef"], self._log_temperature, self._is_learnt
        )

    def step_temperature(self, log_probs: np.ndarray) -> None:
        """Records the step of its logarithm, unless it is fixed."""
        if self._is_learnt:
            value_losses.temperature_loss(
                self._temperature_grad,
                loss=self.losses["ent_coef_loss"],
                log_temperature=self._log_temperature,
                log_probs=log_probs,
                target_entropy=self.model.target_entropy,
            )
            self.optimizers[-1].step()

    def soft_targets(self, next_values: np.ndarray, following: Sample) -> np.ndarray:
        """Records the Bellman targets, from the critics' outputs for the following actions."""
        next_values = self.cautious_values(next_values)
        value_losses.add_entropy_bonus(next_values, following.log_probs, self.temperature)
        return self.batch.targets(next_values)

    def cautious_values(self, values: np.ndarray) -> np.ndarray:
        """Returns the critics' outputs from which the targets are made."""
        lowest = zeros(len(values), 1)
        value_losses.extreme_values(lowest, values, -1)
        return lowest

    def critic_grads(self, values: np.ndarray, targets: np.ndarray) -> np.ndarray:
        grads = zeros(*values.shape)
        value_losses.squared_loss(grads, self.losses["critic_loss"], values, targets, 0.5)
        if self.priorities:
            self.priorities.weigh_critics(grads, values, targets)
        return grads

    def step_actor(self, sample: Sample, proposed: CriticsPass) -> None:
        """Records the actor's step, from the critics' pass for the actions that it has sampled."""
        grads = zeros(*proposed.values.shape)
        value_losses.actor_loss(
            grads,
            loss=self.losses["actor_loss"],
            values=proposed.values,
            log_probs=sample.log_probs,
            temperature=self.temperature,
            takes_lowest=self.FOLLOWS_LOWEST,
        )
        sample.backward(proposed.action_grads(grads), self.temperature)
        self.actor_optimizer.step()

    def _prepare_temperature(self) -> None:
        model = self.model
        parameters = Parameters(tensors=[model.log_ent_coef])
        value, self._temperature_grad = (rows[0, :1] for rows in parameters.of(model.log_ent_coef))
        initial = math.log(float(model.ent_coef.partition("_")[2] or 1))
        if not model.ent_coef_optimizer.state and math.isclose(value[0], initial, abs_tol=1e-6):
            # torch's logarithm rounds by the processor.
            value[0] = initial
        self._log_temperature = value
        self.optimizers.append(optimizer_for(model.ent_coef_optimizer, parameters))
