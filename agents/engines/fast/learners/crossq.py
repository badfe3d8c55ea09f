"""CrossQ (Bhatt et al., 2024): SAC with batch renormalisation in the place of target networks."""

from typing import Any

import numpy as np

from agentctl.agents.engines.fast.buffers.replay import Batch
from agentctl.agents.engines.fast.compiler.language import zeros
from agentctl.agents.engines.fast.compiler.program import Program
from agentctl.agents.engines.fast.kernels.batches import copy
from agentctl.agents.engines.fast.learners.soft import SoftLearner
from agentctl.agents.sb3 import internals


class CrossQ(SoftLearner):
    ALGOS = ("crossq",)
    POLICY = "sb3_contrib.crossq.policies.CrossQPolicy"

    def __init__(self, model: Any, total_steps: int, batch: Batch) -> None:
        super().__init__(model, total_steps, batch)
        size = model.batch_size

        with Program() as self._critic_step:
            self.read_temperature()
            following = self.actor.sample(
                batch.next_observations, is_kept=False, keeps_statistics=True
            )
            # One pass for both halves, so that they share their statistics.
            both = self.critics.forward(
                _stacked(batch.observations, batch.next_observations),
                _stacked(batch.actions, following.actions),
            )
            wanted = self.soft_targets(both.values[size:], following)
            grads = zeros(*both.values.shape)
            copy(grads[:size], self.critic_grads(both.values[:size], wanted))
            both.backward(grads)
            self.critic_optimizer.step()

        with Program() as self._actor_step:
            sample = self.actor.sample(batch.observations)
            self.step_temperature(sample.log_probs)
            self.step_actor(
                sample,
                self.critics.forward(batch.observations, sample.actions, keeps_statistics=True),
            )
        self._draw_following, self._draw_sample = following.draw, sample.draw

    @staticmethod
    def own_obstacle(model: Any) -> str | None:
        extractors = model.actor.features_extractor, model.critic.features_extractor
        if any(hasattr(module, "ra_mean") for each in extractors for module in each.modules()):
            return "does not cover batch renormalisation in CrossQ's features extractor"
        return None

    def gradient_step(self, index: int) -> None:
        self.actor.draw_for_update()
        self._draw_following()
        self._critic_step.run()
        if internals.n_updates(self.model) % self.model.policy_delay == 0:
            self._draw_sample()
            self._actor_step.run()


def _stacked(upper: np.ndarray, lower: np.ndarray) -> np.ndarray:
    both = zeros(2, *upper.shape)
    copy(both[0], upper)
    copy(both[1], lower)
    return both.reshape(-1, upper.shape[1])
