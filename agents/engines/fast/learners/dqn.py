"""Deep Q-learning (Mnih et al., 2015), and its double form (van Hasselt et al., 2016)."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.random import random_sample

from agentctl.agents.engines.fast.buffers.replay import Batch
from agentctl.agents.engines.fast.compiler.language import zeros
from agentctl.agents.engines.fast.compiler.program import Program
from agentctl.agents.engines.fast.graphs.arrays import look_up
from agentctl.agents.engines.fast.kernels.batches import argmax
from agentctl.agents.engines.fast.kernels.discrete import apply_masks
from agentctl.agents.engines.fast.kernels.logged import Logged
from agentctl.agents.engines.fast.kernels.priorities import action_errors
from agentctl.agents.engines.fast.kernels.value_losses import extreme_values, huber_loss
from agentctl.agents.engines.fast.learners.off_policy import Decisions, OffPolicyLearner
from agentctl.agents.engines.fast.networks.network import layers_of
from agentctl.agents.engines.fast.networks.observed import ObservedNetwork
from agentctl.agents.engines.fast.networks.optimizers import optimizer_for
from agentctl.agents.metrics.reducers import Timer
from agentctl.agents.sb3 import internals


class Dqn(OffPolicyLearner):
    """A Q-network and its target. A batch may have the legal actions after each transition."""

    ALGOS = ("dqn",)
    POLICY = "stable_baselines3.dqn.policies.DQNPolicy"

    def __init__(self, model: Any, total_steps: int, batch: Batch) -> None:
        super().__init__(model, total_steps, batch)
        self._network, target = self.acting_network(model.policy), self.target_network()
        optimizer = optimizer_for(model.policy.optimizer, self._network.parameters)
        self.optimizers, self.target_parameters = [optimizer], [target.parameters]
        self.losses = Logged("loss")
        self.target_period = max(model.target_update_interval // model.n_envs, 1)

        with Program() as self._gradient_step:
            targets = batch.targets(
                self.next_values(target.forward(batch.next_observations).outputs)
            )
            online = self._network.forward(batch.observations, is_training=True)
            online.backward(self.loss_grads(online.outputs, targets))
            optimizer.step(math.inf if model.max_grad_norm is None else model.max_grad_norm)

        with Program() as self._update_target:
            target.follow(self._network, model.tau)

    @staticmethod
    def acting_network(policy: Any) -> ObservedNetwork:
        return ObservedNetwork(policy.q_net, layers_of(policy.q_net.q_net))

    def target_network(self) -> ObservedNetwork:
        module = self.model.policy.q_net_target
        return ObservedNetwork(module, layers_of(module.q_net))

    def next_values(self, outputs: np.ndarray) -> np.ndarray:
        """Records what the next observations are worth, from the target network's outputs."""
        if getattr(self.model, "double_q", False):
            online = self._network.actor(self.batch.next_observations).outputs
            return self.of_actions(outputs, self.greedy_next(online))
        if self.batch.next_masks is not None:
            apply_masks(outputs, self.batch.next_masks)
        extreme_values(highest := zeros(len(outputs), 1), outputs, 1)
        return highest

    def loss_grads(self, outputs: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """Records the loss's gradient at the online network's outputs."""
        batch, grads = self.batch, zeros(*outputs.shape)
        huber_loss(grads, self.losses["loss"], outputs, batch.actions, targets)
        if batch.priorities:
            action_errors(batch.priorities.errors, outputs, batch.actions, targets)
            batch.priorities.weigh(grads)
        return grads

    def greedy_next(self, values: np.ndarray) -> np.ndarray:
        """Records a column of the legal actions that have the highest of these next values."""
        if self.batch.next_masks is not None:
            apply_masks(values, self.batch.next_masks)
        argmax((actions := zeros(len(values), 1))[:, 0], values)
        return actions

    def by_action(self, outputs: np.ndarray) -> np.ndarray:
        """Returns a view of a network's outputs by action, then row, and then quantile if any."""
        return np.moveaxis(outputs.reshape(len(outputs), -1, self.model.action_space.n), 2, 0)

    def of_actions(self, outputs: np.ndarray, actions: np.ndarray) -> np.ndarray:
        """Records each row's outputs for its action."""
        table = self.by_action(outputs)
        look_up(rows := zeros(*table.shape[1:]), table, actions, may_wrap=False, adds=False)
        return rows

    def act_on(self, now: Decisions, inference: Timer) -> None:
        """The policy writes into `now`, since the envs and the buffer take the same actions."""
        self._now, self._inference, self._chosen = now, inference, now.actions
        with Program(is_brief=True) as self._act:
            self.record_acting(now.observations, out=now.actions)

    def record_acting(
        self,
        observations: np.ndarray,
        masks: np.ndarray | None = None,
        out: np.ndarray | None = None,
    ) -> np.ndarray:
        values = self._network.actor(observations).outputs
        if masks is not None:
            apply_masks(values, masks)
        argmax(greedy := np.zeros(len(observations), np.int64) if out is None else out, values)
        return greedy

    def choose_actions(self, step: int) -> np.ndarray:
        """Returns epsilon-greedy actions. As in SB3, one draw decides whether all envs explore."""
        model = self.model
        if model.num_timesteps < model.learning_starts or random_sample() < model.exploration_rate:
            actions = self._chosen
            for env in range(len(actions)):
                actions[env] = model.action_space.sample()
            return actions
        return self.run_policy()

    def stepped(self, ended: Sequence[int]) -> None:
        model = self.model
        if internals.count_call(model) % self.target_period == 0:
            if self.postponed is None:
                self._update_target.run()
            else:
                self.postponed.append(self._update_target.run)
            self.meter.target_updated()
        progress_remaining = 1.0 - model.num_timesteps / self.total_steps
        model.exploration_rate = model.exploration_schedule(progress_remaining)

    def gradient_step(self, index: int) -> None:
        self._gradient_step.run()

    def logged(self) -> dict[str, float]:
        return super().logged() | {"rollout/exploration_rate": self.model.exploration_rate}
