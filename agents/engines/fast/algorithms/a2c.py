"""Synchronous advantage actor-critic (Mnih et al., 2016): one gradient step per rollout."""

from time import perf_counter

import numpy as np

from agentctl.agents.engines.fast.algorithms.on_policy import OnPolicyEngine, Rollout
from agentctl.agents.engines.fast.kernels.advantages import normalize_advantages
from agentctl.agents.sb3 import internals


class A2c(OnPolicyEngine):
    ALGOS = ("a2c",)

    def update(self, rollout: Rollout) -> dict[str, float]:
        advantages, size = rollout.advantages, len(rollout.advantages)
        began = perf_counter()
        # SB3 shuffles its one batch. That changes no sum, but an env may share the generator.
        np.random.shuffle(list(range(size)))
        self.meter.batches_built(size, perf_counter() - began)
        if self.model.normalize_advantage:
            advantages = normalize_advantages(advantages)

        outputs = self.actor.forward(rollout.inputs)
        log_probs, entropy = self.distribution.evaluate(outputs, rollout.actions)
        errors = rollout.values - rollout.returns
        self.gradient_step(advantages * (-1 / size), errors)
        internals.count_update(self.model)
        return {
            "policy_loss": -float(advantages.dot(log_probs)) / size,
            "value_loss": float(errors.dot(errors)) / size,
            "entropy_loss": -entropy,
        }
