"""Deep Q-learning (Mnih et al., 2015)."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.random import random_sample

from agentctl.agents.engines.fast.buffers.replay import Batch
from agentctl.agents.engines.fast.compiler.language import zeros
from agentctl.agents.engines.fast.compiler.program import Program
from agentctl.agents.engines.fast.kernels.batches import argmax
from agentctl.agents.engines.fast.kernels.discrete import apply_masks
from agentctl.agents.engines.fast.kernels.logged import Logged
from agentctl.agents.engines.fast.kernels.priorities import action_errors
from agentctl.agents.engines.fast.kernels.value_losses import extreme_values, huber_loss
from agentctl.agents.engines.fast.learners.off_policy import Decisions, OffPolicyLearner
from agentctl.agents.engines.fast.networks.network import build_networks
from agentctl.agents.engines.fast.networks.optimizers import optimizer_for
from agentctl.agents.metrics.reducers import Timer
from agentctl.agents.sb3 import internals


class Dqn(OffPolicyLearner):
    """A Q-network and its target. A batch may have the legal actions after each transition."""

    ALGOS = ("dqn",)
    POLICIES = (
        "stable_baselines3.dqn.policies.DQNPolicy",
        "stable_baselines3.dqn.policies.MultiInputPolicy",
    )

    def __init__(self, model: Any, total_steps: int, batch: Batch) -> None:
        super().__init__(model, total_steps, batch)
        encode = self.observations.encode
        parameters, self._network = build_networks(self.acting_layers(model.policy))
        target_parameters, target = build_networks(list(model.q_net_target.q_net))
        optimizer = optimizer_for(model.policy.optimizer, parameters)
        self.optimizers, self.target_parameters = [optimizer], [target_parameters]
        self.losses = Logged("loss")
        self.target_period = max(model.target_update_interval // model.n_envs, 1)

        with Program() as self._gradient_step:
            next_values = zeros(model.batch_size, 1)
            each_action = target.forward(encode(batch.next_observations)).outputs
            if batch.next_masks is not None:
                apply_masks(each_action, batch.next_masks)
            extreme_values(next_values, each_action, 1)
            targets = batch.targets(next_values)
            online = self._network.forward(encode(batch.observations))
            grads = zeros(*online.outputs.shape)
            huber_loss(grads, self.losses["loss"], online.outputs, batch.actions, targets)
            if batch.priorities:
                action_errors(batch.priorities.errors, online.outputs, batch.actions, targets)
                batch.priorities.weigh(grads)
            online.backward(grads)
            optimizer.step(model.max_grad_norm)

        with Program() as self._update_target:
            target_parameters.polyak_update(parameters, model.tau)

    @staticmethod
    def acting_layers(policy: Any) -> list[Any]:
        return list(policy.q_net.q_net)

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
        values = self._network.forward(self.observations.encode(observations)).outputs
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
