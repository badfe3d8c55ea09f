"""Proximal policy optimisation with a clipped objective (Schulman et al., 2017)."""

from statistics import fmean
from time import perf_counter

import numpy as np

from agentctl.agents.engines.fast.algorithms.on_policy import OnPolicyEngine, Rollout
from agentctl.agents.engines.fast.kernels.advantages import normalize_advantages
from agentctl.agents.engines.fast.kernels.network import ONE
from agentctl.agents.sb3 import internals

LOGGED = ("policy_gradient_loss", "value_loss", "entropy_loss", "clip_fraction", "approx_kl")


class Ppo(OnPolicyEngine):
    ALGOS = ("ppo",)

    def update(self, rollout: Rollout) -> dict[str, float]:
        model, progress = self.model, internals.progress_remaining(self.model)
        ranges = {"clip_range": model.clip_range(progress)}
        if model.clip_range_vf is not None:
            ranges["clip_range_vf"] = model.clip_range_vf(progress)
        outputs = self.actor.forward(rollout.inputs)
        log_probs, _ = self.distribution.evaluate(outputs, rollout.actions)
        # In one table, so that a minibatch is one gather.
        numbers = log_probs, rollout.values, rollout.advantages, rollout.returns
        table = np.vstack([rollout.inputs, rollout.actions, *numbers])
        first_action, size = len(rollout.inputs), len(log_probs)

        measured: list[tuple[float, ...]] = []
        exceeds_target_kl = False
        for _ in range(model.n_epochs):
            order, epoch_start = np.random.permutation(size), len(measured)
            for start in range(0, size, model.batch_size):
                began = perf_counter()
                batch = table.take(order[start : start + model.batch_size], axis=1)
                self.meter.batches_built(batch.shape[1], perf_counter() - began)
                log_prob_grads, value_errors, losses = self._objective(
                    batch[:first_action], batch[first_action:-4], batch[-4:], **ranges
                )
                measured.append(losses)
                if (
                    exceeds_target_kl := model.target_kl is not None
                    and losses[-1] > 1.5 * model.target_kl
                ):
                    break
                self.gradient_step(log_prob_grads, value_errors)
            internals.count_update(model)
            if exceeds_target_kl:
                break

        logged = dict(zip(LOGGED, map(fmean, zip(*measured, strict=True)), strict=True))
        # As in SB3, the divergence is that of the last epoch, and the loss of the last minibatch.
        logged["approx_kl"] = fmean(minibatch[-1] for minibatch in measured[epoch_start:])
        logged["loss"] = losses[0] + model.vf_coef * losses[1] + model.ent_coef * losses[2]
        return logged | ranges

    def _objective(
        self,
        inputs: np.ndarray,
        actions: np.ndarray,
        numbers: np.ndarray,
        clip_range: float,
        clip_range_vf: float | None = None,
    ) -> tuple[np.ndarray, np.ndarray, tuple[float, ...]]:
        """The two arguments of `gradient_step`, and the values named in LOGGED."""
        old_log_probs, old_values, advantages, returns = numbers
        size = len(returns)
        if self.model.normalize_advantage:
            advantages = normalize_advantages(advantages)

        log_probs, entropy = self.distribution.evaluate(self.actor.forward(inputs), actions)
        log_ratios = log_probs - old_log_probs
        ratios = np.exp(log_ratios)
        clipped_ratios = np.minimum(np.maximum(ratios, 1 - clip_range), 1 + clip_range)
        surrogates = advantages * ratios
        objective = np.minimum(surrogates, advantages * clipped_ratios)
        # Where the clipped term is the smaller, the objective is flat.
        log_prob_grads = surrogates * (surrogates == objective) * (-1 / size)

        values = self.critic.forward(inputs)[0]
        errors = error_grads = values - returns
        if clip_range_vf is not None:
            changes = values - old_values
            errors = old_values + changes.clip(-clip_range_vf, clip_range_vf) - returns
            error_grads = errors * (np.abs(changes) <= clip_range_vf)

        losses = (
            -float(np.add.reduce(objective)) / size,
            float(errors.dot(errors)) / size,
            -entropy,
            np.count_nonzero(ratios != clipped_ratios) / size,
            float(np.add.reduce(ratios - ONE - log_ratios)) / size,
        )
        return log_prob_grads, error_grads, losses
