"""Proximal policy optimisation with a clipped objective (Schulman et al., 2017)."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from time import perf_counter
from typing import NamedTuple

import numpy as np

from agentctl.agents.engines.base import TrainingContext
from agentctl.agents.engines.fast.algorithms.on_policy import OnPolicyEngine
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
from agentctl.agents.engines.fast.parts.actor_critic import ActorCritic
from agentctl.agents.engines.learner_metrics import BatchMeter
from agentctl.agents.sb3 import internals

LOSSES = ("policy_gradient_loss", "value_loss", "entropy_loss")
MAX_SIZES_KEPT = 32


class Minibatch(NamedTuple):
    size: int
    gather: Program
    compute_losses: Program
    gradient_step: Program


class PpoUpdate:
    """The epochs of minibatches over some rows of the networks' rollout."""

    def __init__(self, networks: ActorCritic) -> None:
        self.model, self._networks = networks.model, networks
        self._logged = Logged(*LOSSES, "clip_fraction", "approx_kl")
        self._clip_range, self._clip_range_vf = np.zeros(1), np.full(1, np.inf)
        self._order = np.zeros(len(networks.rollout), np.int64)
        # The programs for a size of minibatch. With several agents, the sizes vary.
        self.minibatch = lru_cache(MAX_SIZES_KEPT)(self._record)

    def run(
        self, rows: np.ndarray, sizes: Sequence[int], meter: BatchMeter, wake: Callable[[], None]
    ) -> None:
        """`sizes` add up to the number of `rows`. `wake` rouses any threads before an epoch."""
        model, progress = self.model, internals.progress_remaining(self.model)
        self._clip_range[0] = model.clip_range(progress)
        if model.clip_range_vf is not None:
            self._clip_range_vf[0] = model.clip_range_vf(progress)
        self._logged.restart()
        order, minibatches = self._order[: len(rows)], [self.minibatch(size) for size in sizes]
        for _ in range(model.n_epochs):
            internals.count_update(model)
            order[...] = rows
            np.random.shuffle(order)
            wake()
            if not self._train_epoch(minibatches, meter):
                break

    def _train_epoch(self, minibatches: Sequence[Minibatch], meter: BatchMeter) -> bool:
        """Returns False if the policy has moved as far as `target_kl` allows."""
        target_kl, start, first = self.model.target_kl, self._networks.start.data, 0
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
        model, networks, logged = self.model, self._networks, self._logged
        batch = networks.steps(size)
        log_prob_grads, value_grads = zeros(size), zeros(size)
        with Program() as gather_batch:
            gather(batch.rows, networks.rollout.rows, self._order, networks.start)

        with Program() as compute_losses:
            if model.normalize_advantage:
                normalize_advantages(batch.advantages)
            actor, critic = networks.forward(batch)
            policy = networks.distribution.evaluate(actor, batch.actions)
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
                values=critic.outputs[:, 0],
                old_values=batch.values,
                returns=batch.returns,
                clip_range=self._clip_range_vf,
                weight=model.vf_coef,
            )
            entropy_loss(logged["entropy_loss"], policy.entropies)

        with Program() as gradient_step:
            actor.backward(policy.backward(log_prob_grads, -model.ent_coef / size))
            critic.backward(value_grads[:, None])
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


class Ppo(OnPolicyEngine):
    ALGOS = ("ppo",)

    def __init__(self, context: TrainingContext) -> None:
        super().__init__(context)
        self._update = PpoUpdate(self.networks)
        # SB3 shuffles all of the first env's steps, followed by the next's.
        self._rows = np.arange(self.size).reshape(-1, self.model.n_envs).T.ravel()
        # MaskablePPO takes None for the whole rollout.
        size = self.model.batch_size or self.size
        self._sizes = [min(size, self.size - start) for start in range(0, self.size, size)]
        for size in set(self._sizes):
            self._update.minibatch(size)

    def update(self) -> None:
        self._update.run(self._rows, self._sizes, self.meter, self.pool.wake)

    def losses(self) -> dict[str, float]:
        return self._update.losses()


class MaskablePpo(Ppo):
    """PPO whose illegal actions have no probability (Huang and Ontañón, 2022)."""

    ALGOS = ("maskable_ppo",)
    POLICIES = (
        "sb3_contrib.common.maskable.policies.MaskableActorCriticPolicy",
        "sb3_contrib.common.maskable.policies.MaskableMultiInputActorCriticPolicy",
    )
