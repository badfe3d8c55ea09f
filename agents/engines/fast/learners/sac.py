"""Soft actor-critic, with a learnt temperature (Haarnoja et al., 2018)."""

from typing import Any, ClassVar

from agentctl.agents.engines.fast.buffers.replay import Batch
from agentctl.agents.engines.fast.compiler.program import Program
from agentctl.agents.engines.fast.learners.soft import SoftLearner
from agentctl.agents.engines.fast.networks.critics import Critics


class Sac(SoftLearner):
    ALGOS = ("sac",)
    POLICY: ClassVar[str] = "stable_baselines3.sac.policies.SACPolicy"

    def __init__(self, model: Any, total_steps: int, batch: Batch) -> None:
        super().__init__(model, total_steps, batch)
        critics, targets = self.critics, Critics(model.critic_target, is_target=True)
        self.target_parameters = [targets.parameters]

        with Program() as self._gradient_step:
            sample = self.actor.sample(batch.observations)
            self.read_temperature()
            self.step_temperature(sample.log_probs)

            following = self.actor.sample(batch.next_observations, is_kept=False)
            next_values = targets.forward(batch.next_observations, following.actions).values
            wanted = self.soft_targets(next_values, following)
            taken = critics.forward(batch.observations, batch.actions)
            taken.backward(self.critic_grads(taken.values, wanted))
            self.critic_optimizer.step()

            self.step_actor(sample, critics.forward(batch.observations, sample.actions))
        self._draws = self.actor.draw_for_update, sample.draw, following.draw

        with Program() as self._update_targets:
            targets.follow(critics, model.tau)

    def gradient_step(self, index: int) -> None:
        for draw in self._draws:
            draw()
        self._gradient_step.run()
        if index % self.model.target_update_interval == 0:
            self._update_targets.run()
            self.meter.target_updated()
