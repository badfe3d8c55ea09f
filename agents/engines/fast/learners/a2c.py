"""Synchronous advantage actor-critic (Mnih et al., 2016): one gradient step per rollout."""

from collections.abc import Sequence
from time import perf_counter
from typing import Any

import numpy as np

from agentctl.agents.engines.fast.compiler.language import zeros
from agentctl.agents.engines.fast.compiler.program import Program
from agentctl.agents.engines.fast.kernels.advantages import normalize_advantages
from agentctl.agents.engines.fast.kernels.batches import gather
from agentctl.agents.engines.fast.kernels.logged import Logged
from agentctl.agents.engines.fast.kernels.policy_losses import (
    entropy_loss,
    policy_gradient,
    value_loss,
)
from agentctl.agents.engines.fast.learners.on_policy import OnPolicyLearner
from agentctl.agents.sb3 import internals


class A2c(OnPolicyLearner):
    ALGOS = ("a2c",)

    def __init__(self, model: Any, total_steps: int, capacity: int) -> None:
        super().__init__(model, total_steps, capacity)
        self._logged = Logged("policy_loss", "value_loss", "entropy_loss")
        self._order = np.zeros(capacity, np.int64)

    def take(self, rows: np.ndarray, sizes: Sequence[int]) -> None:
        super().take(rows, sizes)
        self._order[: len(rows)] = np.sort(rows)

    def train(self) -> None:
        size, began = len(self.rows), perf_counter()
        # SB3 shuffles its one batch. That changes no sum, but an env may share the generator.
        shuffled = np.random.permutation(size)
        if self._has_effects:
            self._order[:size] = self.rows[shuffled]
        self.meter.batches_built(size, perf_counter() - began)
        self._logged.restart()
        self.record(size).run()
        self.meter.gradients_applied(size)
        internals.count_update(self.model)

    def losses(self) -> dict[str, float]:
        return self._logged.means()

    def _record(self, size: int) -> Program:
        model, networks, logged = self.model, self.networks, self._logged
        batch = networks.steps(size)
        log_prob_grads, value_grads = zeros(size), zeros(size)
        with Program() as gradient_step:
            gather(batch.rows, networks.rollout.rows, self._order, np.zeros(1, np.int64))
            if model.normalize_advantage:
                normalize_advantages(batch.advantages)
            both = networks.forward(batch, is_training=True)
            # Dropout's masks go by the order of the rows.
            self._has_effects = both.has_effects
            policy = networks.distribution.evaluate(both.actor, batch.actions)
            policy_gradient(
                log_prob_grads, logged["policy_loss"], policy.log_probs, batch.advantages
            )
            value_loss(
                value_grads,
                loss=logged["value_loss"],
                values=both.critic.outputs[:, 0],
                old_values=batch.values,
                returns=batch.returns,
                clip_range=np.full(1, np.inf),
                weight=model.vf_coef,
            )
            entropy_loss(logged["entropy_loss"], policy.entropies)
            actor_grads = policy.backward(log_prob_grads, -model.ent_coef / size)
            both.backward(actor_grads, value_grads[:, None])
            networks.optimizer.step(model.max_grad_norm)
        return gradient_step
