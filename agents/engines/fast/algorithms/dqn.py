"""Deep Q-learning (Mnih et al., 2015)."""

from typing import Any

import numpy as np
from stable_baselines3.dqn.policies import DQNPolicy

from agentctl.agents.engines.base import TrainingContext
from agentctl.agents.engines.fast.algorithms.off_policy import OffPolicyEngine
from agentctl.agents.engines.fast.kernels.network import MINUS_ONE, ONE, Mlp, Parameters
from agentctl.agents.engines.fast.kernels.optimizers import optimizer_for
from agentctl.agents.sb3 import internals


class Dqn(OffPolicyEngine):
    ALGOS = ("dqn",)
    POLICY = DQNPolicy

    def __init__(self, context: TrainingContext) -> None:
        super().__init__(context)
        model = self.model
        self._parameters, target = Parameters(model.q_net), Parameters(model.q_net_target)
        self._network = Mlp(self._parameters, self.acting_layers(model.policy))
        self._target = Mlp(target, model.q_net_target.q_net)
        self.optimizers = [optimizer_for(model.policy.optimizer, self._parameters)]
        self.target_parameters = [target]
        self._target_period = max(model.target_update_interval // model.n_envs, 1)
        self._choices = np.arange(model.action_space.n)[:, None]

    @staticmethod
    def acting_layers(policy: Any) -> list[Any]:
        return list(policy.q_net.q_net)

    def act(self, inputs: np.ndarray) -> np.ndarray:
        best: np.ndarray = self._network.forward(inputs).argmax(0)
        return best

    def choose_actions(self) -> tuple[np.ndarray, np.ndarray]:
        """Epsilon-greedy actions. As in SB3, one draw decides whether all envs explore."""
        model = self.model
        is_warming_up = model.num_timesteps < model.learning_starts
        explores = is_warming_up or np.random.rand() < model.exploration_rate
        actions = self.random_actions() if explores else self.policy_actions()
        return actions, actions

    def on_step(self, dones: list[bool]) -> None:
        model = self.model
        if internals.count_call(model) % self._target_period == 0:
            self.target_parameters[0].polyak_update(self._parameters, model.tau)
            self.meter.target_updated()
        model.exploration_rate = model.exploration_schedule(internals.progress_remaining(model))

    def update(self, batch: Any, index: int) -> dict[str, float]:
        """One step on the Huber loss of the temporal-difference errors."""
        next_values = self._target.forward(self.inputs.encode(batch.next_observations))
        targets = self.targets(batch, np.maximum.reduce(next_values))
        values = self._network.forward(self.inputs.encode(batch.observations))
        errors = (values - targets) * (batch.actions.ravel() == self._choices)
        grads = np.minimum(np.maximum(errors, MINUS_ONE), ONE)
        loss = (float(np.vdot(grads, errors)) - float(np.vdot(grads, grads)) / 2) / len(targets)
        self._network.backward(grads / len(targets))
        self.optimizers[0].step(self.model.max_grad_norm)
        return {"loss": loss}

    def logged(self) -> dict[str, float]:
        return super().logged() | {"rollout/exploration_rate": self.model.exploration_rate}
