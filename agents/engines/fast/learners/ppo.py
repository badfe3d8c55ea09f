"""Proximal policy optimisation with a clipped objective (Schulman et al., 2017)."""

from collections.abc import Sequence
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np

from agentctl.agents.engines.fast.compiler.language import zeros
from agentctl.agents.engines.fast.compiler.program import Program
from agentctl.agents.engines.fast.kernels.advantages import normalize_advantages
from agentctl.agents.engines.fast.kernels.batches import gather
from agentctl.agents.engines.fast.kernels.logged import Logged
from agentctl.agents.engines.fast.kernels.policy_losses import (
    clipped_surrogate,
    entropy_loss,
    value_loss,
)
from agentctl.agents.engines.fast.learners.on_policy import OnPolicyLearner
from agentctl.agents.engines.fast.networks.policy_networks import JointPass
from agentctl.agents.engines.fast.networks.steps import Steps
from agentctl.agents.sb3 import internals

LOSSES = ("policy_gradient_loss", "value_loss", "entropy_loss")


class Minibatch(NamedTuple):
    size: int
    gather: Program
    compute_losses: Program
    gradient_step: Program


class Ppo(OnPolicyLearner):
    ALGOS = ("ppo",)

    def __init__(self, model: Any, total_steps: int, capacity: int) -> None:
        super().__init__(model, total_steps, capacity)
        self._logged = Logged(*LOSSES, "clip_fraction", "approx_kl")
        self._clip_range, self._clip_range_vf = np.zeros(1), np.full(1, np.inf)
        self.order = np.zeros(capacity, np.int64)

    def train(self) -> None:
        model, progress = self.model, internals.progress_remaining(self.model)
        self._clip_range[0] = model.clip_range(progress)
        if model.clip_range_vf is not None:
            self._clip_range_vf[0] = model.clip_range_vf(progress)
        self._logged.restart()
        order, minibatches = self.order[: len(self.rows)], list(map(self.record, self.sizes))
        for epoch in range(model.n_epochs):
            internals.count_update(model)
            order[...] = self.rows
            self.shuffle(order)
            self.wake()
            if not self._train_epoch(minibatches):
                if model.verbose >= 1:
                    kl = self._logged.last("approx_kl")
                    print(f"Early stopping at step {epoch} due to reaching max kl: {kl:.2f}")
                break

    def shuffle(self, order: np.ndarray) -> None:
        """Puts the rows in the order of one epoch."""
        np.random.shuffle(order)

    def forward(self, batch: Steps) -> JointPass:
        """Records the networks' passes for a minibatch."""
        return self.networks.forward(batch, is_training=True)

    def _train_epoch(self, minibatches: Sequence[Minibatch]) -> bool:
        """Returns False if the policy has moved as far as `target_kl` allows."""
        target_kl, start, first = self.model.target_kl, self.networks.start.data, 0
        meter = self.meter
        # As in SB3, the logged divergence is that of the last epoch.
        self._logged.restart("approx_kl")
        for minibatch in minibatches:
            start[0], began = first, perf_counter()
            first += minibatch.size
            minibatch.gather.run()
            meter.batches_built(minibatch.size, perf_counter() - began)
            minibatch.compute_losses.run()
            if target_kl is not None and self._logged.last("approx_kl") > 1.5 * target_kl:
                return False
            minibatch.gradient_step.run()
            meter.gradients_applied(minibatch.size)
        return True

    def _record(self, size: int) -> Minibatch:
        model, networks, logged = self.model, self.networks, self._logged
        batch = networks.steps(size)
        log_prob_grads, value_grads = zeros(size), zeros(size)
        with Program() as gather_batch:
            gather(batch.rows, networks.rollout.rows, self.order, networks.start)

        with Program() as compute_losses:
            if model.normalize_advantage:
                normalize_advantages(batch.advantages)
            both = self.forward(batch)
            policy = networks.distribution.evaluate(both.actor, batch.actions)
            clipped_surrogate(
                log_prob_grads,
                loss=logged["policy_gradient_loss"],
                clip_fraction=logged["clip_fraction"],
                approx_kl=logged["approx_kl"],
                log_probs=policy.log_probs,
                old_log_probs=batch.log_probs,
                advantages=batch.advantages,
                clip_range=self._clip_range,
            )
            value_loss(
                value_grads,
                loss=logged["value_loss"],
                values=both.critic.outputs[:, 0],
                old_values=batch.values,
                returns=batch.returns,
                clip_range=self._clip_range_vf,
                weight=model.vf_coef,
            )
            entropy_loss(logged["entropy_loss"], policy.entropies)

        with Program() as gradient_step:
            actor_grads = policy.backward(log_prob_grads, -model.ent_coef / size)
            both.backward(actor_grads, value_grads[:, None])
            networks.optimizer.step(model.max_grad_norm)
        return Minibatch(size, gather_batch, compute_losses, gradient_step)

    def losses(self) -> dict[str, float]:
        if not (logged := self._logged.means()):
            return {}
        model, (policy, value, entropy) = self.model, map(self._logged.last, LOSSES)
        # As in SB3, this is the loss of the last minibatch.
        logged["loss"] = policy + model.vf_coef * value + model.ent_coef * entropy
        logged["clip_range"] = self._clip_range[0]
        if model.clip_range_vf is not None:
            logged["clip_range_vf"] = self._clip_range_vf[0]
        return logged


class MaskablePpo(Ppo):
    """PPO whose illegal actions have no probability (Huang and Ontañón, 2022)."""

    ALGOS = ("maskable_ppo",)
    POLICY = "sb3_contrib.common.maskable.policies.MaskableActorCriticPolicy"
