"""Synchronous advantage actor-critic (Mnih et al., 2016): one gradient step per rollout."""

from time import perf_counter

import numpy as np

from agentctl.agents.engines.base import TrainingContext
from agentctl.agents.engines.fast.algorithms.on_policy import OnPolicyEngine
from agentctl.agents.engines.fast.compiler.language import zeros
from agentctl.agents.engines.fast.compiler.program import Program
from agentctl.agents.engines.fast.kernels.advantages import normalize_advantages
from agentctl.agents.engines.fast.kernels.batches import copy
from agentctl.agents.engines.fast.kernels.logged import Logged
from agentctl.agents.engines.fast.kernels.policy_losses import (
    entropy_loss,
    policy_gradient,
    value_loss,
)
from agentctl.agents.sb3 import internals


class A2c(OnPolicyEngine):
    ALGOS = ("a2c",)

    def __init__(self, context: TrainingContext) -> None:
        super().__init__(context)
        model, networks, size = self.model, self.networks, self.size
        self._logged = logged = Logged("policy_loss", "value_loss", "entropy_loss")
        self._order = np.arange(size)
        batch = networks.steps(size)
        log_prob_grads, value_grads = zeros(size), zeros(size)

        with Program() as self._gradient_step:
            copy(batch.rows, networks.rollout.rows[:size])
            if model.normalize_advantage:
                normalize_advantages(batch.advantages)
            actor, critic = networks.forward(batch)
            policy = networks.distribution.evaluate(actor, batch.actions)
            policy_gradient(
                log_prob_grads, logged["policy_loss"], policy.log_probs, batch.advantages
            )
            value_loss(
                value_grads,
                loss=logged["value_loss"],
                values=critic.outputs[:, 0],
                old_values=batch.values,
                returns=batch.returns,
                clip_range=np.full(1, np.inf),
                weight=model.vf_coef,
            )
            entropy_loss(logged["entropy_loss"], policy.entropies)
            actor.backward(policy.backward(log_prob_grads, -model.ent_coef / size))
            critic.backward(value_grads[:, None])
            networks.optimizer.step(model.max_grad_norm)

    def update(self) -> None:
        began = perf_counter()
        # SB3 shuffles its one batch. That changes no sum, but an env may share the generator.
        np.random.shuffle(self._order)
        self.meter.batches_built(self.size, perf_counter() - began)
        self._logged.restart()
        self._gradient_step.run()
        self.meter.gradients_applied(self.size)
        internals.count_update(self.model)

    def losses(self) -> dict[str, float]:
        return self._logged.means()
