"""Soft actor-critic, with a learnt temperature (Haarnoja et al., 2018)."""

import math
from typing import Any, ClassVar

import numpy as np

from agentctl.agents.engines.fast.buffers.replay import Batch
from agentctl.agents.engines.fast.compiler.language import zeros
from agentctl.agents.engines.fast.compiler.program import Program
from agentctl.agents.engines.fast.kernels import value_losses
from agentctl.agents.engines.fast.kernels.logged import Logged
from agentctl.agents.engines.fast.learners.off_policy import OffPolicyLearner
from agentctl.agents.engines.fast.networks.critics import Critics
from agentctl.agents.engines.fast.networks.optimizers import optimizer_for
from agentctl.agents.engines.fast.networks.parameters import Parameters
from agentctl.agents.engines.fast.networks.soft_actors import (
    GaussianActor,
    StateDependentActor,
    soft_actor_layers,
)


class Sac(OffPolicyLearner):
    ALGOS = ("sac",)
    POLICIES: ClassVar[tuple[str, ...]] = (
        "stable_baselines3.sac.policies.SACPolicy",
        "stable_baselines3.sac.policies.MultiInputPolicy",
    )
    # Whether the actor follows the lowest of the critics' outputs, or their mean.
    FOLLOWS_LOWEST: ClassVar[bool] = True

    def __init__(self, model: Any, total_steps: int, batch: Batch) -> None:
        super().__init__(model, total_steps, batch)
        encode = self.observations.encode
        self._actor = actor = (StateDependentActor if model.use_sde else GaussianActor)(model)
        critics = Critics(model.critic, self.observations)
        targets = Critics(model.critic_target, self.observations, is_target=True)
        actor_optimizer = optimizer_for(model.actor.optimizer, actor.parameters)
        critic_optimizer = optimizer_for(model.critic.optimizer, critics.parameters)
        self.optimizers = [actor_optimizer, critic_optimizer]
        self.target_parameters = [targets.parameters]
        self.losses = losses = Logged("critic_loss", "actor_loss", "ent_coef", "ent_coef_loss")

        with Program() as self._gradient_step:
            sample = actor.sample(encode(batch.observations), is_next=False)
            temperature = self._step_temperature(sample.log_probs)

            following = actor.sample(encode(batch.next_observations), is_next=True)
            next_values = targets.forward(batch.next_observations, following.actions).values
            next_values = self.cautious_values(next_values)
            value_losses.add_entropy_bonus(next_values, following.log_probs, temperature)
            taken = critics.forward(batch.observations, batch.actions)
            taken.backward(self.critic_grads(taken.values, self.batch.targets(next_values)))
            critic_optimizer.step()

            proposed = critics.forward(batch.observations, sample.actions)
            grads = zeros(*proposed.values.shape)
            value_losses.actor_loss(
                grads,
                loss=losses["actor_loss"],
                values=proposed.values,
                log_probs=sample.log_probs,
                temperature=temperature,
                takes_lowest=self.FOLLOWS_LOWEST,
            )
            sample.backward(proposed.action_grads(grads), temperature)
            actor_optimizer.step()

        with Program() as self._update_targets:
            targets.parameters.polyak_update(critics.parameters, model.tau)

    @staticmethod
    def acting_layers(policy: Any) -> list[Any]:
        return soft_actor_layers(policy.actor)

    def record_acting(self, observations: np.ndarray) -> np.ndarray:
        return self._actor.act(self.observations.encode(observations))

    def cautious_values(self, values: np.ndarray) -> np.ndarray:
        """Returns the target critics' outputs from which the targets are made."""
        lowest = zeros(len(values), 1)
        value_losses.extreme_values(lowest, values, -1)
        return lowest

    def critic_grads(self, values: np.ndarray, targets: np.ndarray) -> np.ndarray:
        grads = zeros(*values.shape)
        value_losses.squared_loss(grads, self.losses["critic_loss"], values, targets, 0.5)
        if self.priorities:
            self.priorities.weigh_critics(grads, values, targets)
        return grads

    def propose_actions(self, step: int) -> np.ndarray:
        model = self.model
        if model.use_sde:
            # SB3 draws at a rollout's start, and again if a draw is due at that step.
            is_due = model.sde_sample_freq > 0 and step % model.sde_sample_freq == 0
            for _ in range((step == 0) + is_due):
                self._actor.draw_for_acting()
        elif not self.is_warming_up():
            self._actor.draw_for_acting()
        return super().propose_actions(step)

    def gradient_step(self, index: int) -> None:
        self._actor.draw_for_update()
        self._gradient_step.run()
        if index % self.model.target_update_interval == 0:
            self._update_targets.run()
            self.meter.target_updated()

    def _step_temperature(self, log_probs: np.ndarray) -> np.ndarray:
        """Learns the temperature, unless it is fixed. Returns it as it was before that step."""
        model, losses = self.model, self.losses
        if model.ent_coef_optimizer is None:
            # SB3 reads only the tensor. The setting is the same number unless one was changed.
            fixed, given = model.ent_coef_tensor.item(), float(model.ent_coef)
            temperature = np.array([given if np.float32(given) == fixed else fixed])
            value_losses.read_temperature(temperature, losses["ent_coef"], zeros(1), False)
            return temperature
        parameters, temperature = Parameters(tensors=[model.log_ent_coef]), np.zeros(1)
        value, grad = (rows[0, :1] for rows in parameters.of(model.log_ent_coef))
        initial = math.log(float(model.ent_coef.partition("_")[2] or 1))
        if not model.ent_coef_optimizer.state and math.isclose(value[0], initial, abs_tol=1e-6):
            # torch's logarithm rounds by the processor.
            value[0] = initial
        self.optimizers.append(optimizer_for(model.ent_coef_optimizer, parameters))
        value_losses.read_temperature(temperature, losses["ent_coef"], value, True)
        value_losses.temperature_loss(
            grad, losses["ent_coef_loss"], value, log_probs, model.target_entropy
        )
        self.optimizers[-1].step()
        return temperature
