"""Deep Q-learning (Mnih et al., 2015)."""

from typing import Any

import numpy as np

from agentctl.agents.engines.base import TrainingContext
from agentctl.agents.engines.fast.algorithms.off_policy import OffPolicyEngine
from agentctl.agents.engines.fast.compiler.language import zeros
from agentctl.agents.engines.fast.compiler.program import Program
from agentctl.agents.engines.fast.kernels.batches import argmax
from agentctl.agents.engines.fast.kernels.discrete import apply_masks
from agentctl.agents.engines.fast.kernels.logged import Logged
from agentctl.agents.engines.fast.kernels.priorities import action_errors
from agentctl.agents.engines.fast.kernels.value_losses import extreme_values, huber_loss
from agentctl.agents.engines.fast.parts.network import build_networks
from agentctl.agents.engines.fast.parts.observations import Observations
from agentctl.agents.engines.fast.parts.optimizers import optimizer_for
from agentctl.agents.engines.fast.parts.replay import Batch
from agentctl.agents.engines.fast.parts.stepping import EpisodeEnd
from agentctl.agents.sb3 import internals


class QLearning:
    """A Q-network and its target. `next_masks` has the legal actions after each transition."""

    def __init__(
        self,
        model: Any,
        observations: Observations,
        batch: Batch,
        next_masks: np.ndarray | None = None,
    ) -> None:
        self._encode = encode = observations.encode
        parameters, self._network = build_networks(Dqn.acting_layers(model.policy))
        self.target_parameters, target = build_networks(list(model.q_net_target.q_net))
        self.optimizer = optimizer_for(model.policy.optimizer, parameters)
        self.losses = Logged("loss")

        with Program() as self.gradient_step:
            next_values = zeros(model.batch_size, 1)
            each_action = target.forward(encode(batch.next_observations)).outputs
            if next_masks is not None:
                apply_masks(each_action, next_masks)
            extreme_values(next_values, each_action, 1)
            targets = batch.targets(next_values)
            online = self._network.forward(encode(batch.observations))
            grads = zeros(*online.outputs.shape)
            huber_loss(grads, self.losses["loss"], online.outputs, batch.actions, targets)
            if batch.priorities:
                action_errors(batch.priorities.errors, online.outputs, batch.actions, targets)
                batch.priorities.weigh(grads)
            online.backward(grads)
            self.optimizer.step(model.max_grad_norm)

        with Program() as self.update_target:
            self.target_parameters.polyak_update(parameters, model.tau)

    def values(self, observations: np.ndarray) -> np.ndarray:
        outputs: np.ndarray = self._network.forward(self._encode(observations)).outputs
        return outputs


class Dqn(OffPolicyEngine):
    ALGOS = ("dqn",)
    POLICIES = (
        "stable_baselines3.dqn.policies.DQNPolicy",
        "stable_baselines3.dqn.policies.MultiInputPolicy",
    )

    def __init__(self, context: TrainingContext) -> None:
        super().__init__(context)
        model = self.model
        self._learning = learning = QLearning(model, self.observations, self.batch)
        self.optimizers, self.target_parameters = [learning.optimizer], [learning.target_parameters]
        self.losses = learning.losses
        self._target_period = max(model.target_update_interval // model.n_envs, 1)
        with Program() as self.act:
            argmax(self.now.actions, learning.values(self.now.observations))

    @staticmethod
    def acting_layers(policy: Any) -> list[Any]:
        return list(policy.q_net.q_net)

    def choose_actions(self, step: int) -> np.ndarray:
        """Epsilon-greedy actions. As in SB3, one draw decides whether all envs explore."""
        model = self.model
        if (
            model.num_timesteps < model.learning_starts
            or np.random.random() < model.exploration_rate
        ):
            self.now.actions[...] = self.random_actions()
        else:
            self.run_policy()
        return self.now.actions

    def on_step(self, ends: list[EpisodeEnd]) -> None:
        model = self.model
        if internals.count_call(model) % self._target_period == 0:
            self._learning.update_target.run()
            self.meter.target_updated()
        progress_remaining = 1.0 - model.num_timesteps / self.total_steps
        model.exploration_rate = model.exploration_schedule(progress_remaining)

    def update(self, index: int) -> None:
        self._learning.gradient_step.run()

    def logged(self) -> dict[str, float]:
        return super().logged() | {"rollout/exploration_rate": self.model.exploration_rate}
