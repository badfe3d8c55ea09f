"""Twin delayed DDPG (Fujimoto et al., 2018). SB3's DDPG is this with one critic and no delay."""

from typing import Any

import numpy as np
from torch import nn

from agentctl.agents.engines.fast.buffers.replay import Batch
from agentctl.agents.engines.fast.compiler.language import zeros
from agentctl.agents.engines.fast.compiler.program import Program
from agentctl.agents.engines.fast.graphs.unsupported import Unsupported
from agentctl.agents.engines.fast.kernels import value_losses
from agentctl.agents.engines.fast.kernels.cloning import add_cloning_loss
from agentctl.agents.engines.fast.kernels.elementary import tanh_each
from agentctl.agents.engines.fast.kernels.gaussian import smooth_actions, tanh_backward
from agentctl.agents.engines.fast.kernels.logged import Logged
from agentctl.agents.engines.fast.learners.off_policy import OffPolicyLearner
from agentctl.agents.engines.fast.networks.critics import Critics
from agentctl.agents.engines.fast.networks.network import layers_of
from agentctl.agents.engines.fast.networks.noise import Normals
from agentctl.agents.engines.fast.networks.observed import ObservedNetwork
from agentctl.agents.engines.fast.networks.optimizers import optimizer_for
from agentctl.agents.sb3 import internals


class Td3(OffPolicyLearner):
    """The actor, the critics and their targets. With `cloning_alpha`, it is TD3+BC."""

    ALGOS = ("td3", "ddpg")
    POLICY = "stable_baselines3.td3.policies.TD3Policy"
    CAN_SAMPLE = False

    def __init__(
        self, model: Any, total_steps: int, batch: Batch, cloning_alpha: float | None = None
    ) -> None:
        super().__init__(model, total_steps, batch)
        actor, target_actor = _actor_network(model.actor), _actor_network(model.actor_target)
        parameters, target_parameters = actor.parameters, target_actor.parameters
        critics = Critics(model.critic, parameters)
        targets = Critics(model.critic_target, target_parameters, is_target=True)
        actor_optimizer = optimizer_for(model.actor.optimizer, parameters)
        critic_optimizer = optimizer_for(model.critic.optimizer, critics.parameters)
        self.optimizers = [actor_optimizer, critic_optimizer]
        self._actor, self.parameters = actor, [parameters, critics.parameters]
        self.target_parameters = [target_parameters, targets.parameters]
        self.losses = losses = Logged("critic_loss", "actor_loss", "cloning_loss")
        self._noise, size = Normals(1, *batch.actions.shape), model.batch_size

        with Program() as self._critic_step:
            next_actions = target_actor.forward(batch.next_observations, is_kept=False).outputs
            smoothing = model.target_policy_noise, model.target_noise_clip
            smooth_actions(next_actions, next_actions, self._noise.values[0], *smoothing)
            following, lowest = (
                targets.forward(batch.next_observations, next_actions),
                zeros(size, 1),
            )
            value_losses.extreme_values(lowest, following.values, -1)
            taken = critics.forward(batch.observations, batch.actions)
            grads, wanted = zeros(*taken.values.shape), batch.targets(lowest)
            value_losses.squared_loss(grads, losses["critic_loss"], taken.values, wanted, 1)
            if self.priorities:
                self.priorities.weigh_critics(grads, taken.values, wanted)
            taken.backward(grads)
            critic_optimizer.step()

        with Program() as self._actor_step:
            proposal = actor.forward(batch.observations, is_training=True)
            tanh_each(proposal.outputs, proposal.outputs)
            proposed, grads = (
                critics.forward(batch.observations, proposal.outputs, 1),
                zeros(size, 1),
            )
            no_entropy = zeros(size), np.zeros(1)
            value_losses.actor_loss(grads, losses["actor_loss"], proposed.values, *no_entropy, True)
            action_grads = proposed.action_grads(grads)
            if cloning_alpha is not None:
                known = proposal.outputs, batch.actions, proposed.values
                add_cloning_loss(action_grads, losses["cloning_loss"], *known, cloning_alpha)
            tanh_backward(action_grads, proposal.outputs)
            proposal.backward(action_grads)
            actor_optimizer.step()
            targets.follow(critics, model.tau)
            target_actor.follow(actor, model.tau)

    @staticmethod
    def acting_network(policy: Any) -> ObservedNetwork:
        return _actor_network(policy.actor)

    def record_acting(self, observations: np.ndarray) -> np.ndarray:
        outputs = self._actor.forward(observations).outputs
        tanh_each(outputs, outputs)
        return outputs

    def gradient_step(self, index: int) -> None:
        self._noise.draw()
        self._critic_step.run()
        if internals.n_updates(self.model) % self.model.policy_delay == 0:
            self._actor_step.run()
            self.meter.target_updated()


def _actor_network(actor: Any) -> ObservedNetwork:
    """Returns the network up to the tanh that bounds the actions."""
    *layers, last = layers_of(actor.mu)
    if type(last) is not nn.Tanh:
        raise Unsupported("an actor that does not end in Tanh")
    return ObservedNetwork(actor, layers)
