"""Counts what the updates really did. Each engine tells this meter as it happens."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

from agentctl.agents.metrics import keys
from agentctl.agents.metrics.logger import Counter, MetricsLogger
from agentctl.agents.metrics.replay import ReplayMeter
from agentctl.agents.sb3 import internals
from agentctl.agents.sb3.checkpoints import PolicyParts


class UpdateMeter(Protocol):
    """What a learner tells of its work."""

    def batches_built(self, rows: int, seconds: float) -> None: ...

    def gradients_applied(self, rows: int) -> None: ...

    def target_updated(self) -> None: ...


class LearnerMeter:
    """The totals of all policies. `replay` is for a buffer with a row per env step."""

    def __init__(
        self,
        policies: Sequence[PolicyParts],
        metrics: MetricsLogger,
        replay: ReplayMeter | None,
        *,
        steps_envs: bool = True,
    ) -> None:
        model, pipelines = policies[0].model, policies[0].pipelines
        self.inference = metrics.timer(keys.INFERENCE)
        self.advantages = metrics.timer(keys.ADVANTAGES)
        self.batches = metrics.timer(keys.BATCHES)
        self.metrics, self.replay = metrics, replay
        # Each gives more values of the period, and starts a new one.
        self.more_reports: list[Callable[[], dict[str, float]]] = [replay.report] if replay else []

        self._model = model
        self._steps_envs = steps_envs
        self._has_observation_connectors = steps_envs and bool(pipelines.env_to_module)
        self._pipeline = metrics.timer(keys.pipeline_timer(keys.LEARNER))
        self._pipeline_parts = [
            *(stage.timer for stage in pipelines.learner),
            self.advantages,
            self.batches,
        ]
        self._rows_trained = Counter(metrics, "learners/num_env_steps_trained")
        self._gradient_updates = metrics.lifetime_sum("learners/num_grad_updates_lifetime")
        self._parameters = count_parameters([policy.model for policy in policies])
        self._reported_step = model.num_timesteps
        self._rows_built = self._rows = self._updates = self.last_batch_rows = 0

    def batches_built(self, rows: int, seconds: float) -> None:
        self._rows_built += rows
        self.last_batch_rows = rows
        self.batches.add(seconds)

    def gradients_applied(self, rows: int) -> None:
        self._rows += rows
        self._updates += 1
        self._rows_trained.add(rows)
        self._gradient_updates.in_period += 1

    def target_updated(self) -> None:
        self.metrics.log_value("learners/num_target_updates", 1, reduce="lifetime_sum")
        step = self._model.num_timesteps
        self.metrics.log_value("learners/last_target_update_ts", step, reduce="max", window=1)

    def report(self) -> dict[str, float]:
        """The values of this period that the logger does not hold. Call it before `reduce`."""
        sampled = self._model.num_timesteps - self._reported_step
        iterations = self.metrics.timer(keys.TRAINING_STEP).calls
        if iterations > self._pipeline.calls and any(timer.calls for timer in self._pipeline_parts):
            seconds = sum(timer.seconds for timer in self._pipeline_parts) - self._pipeline.seconds
            self._pipeline.add(seconds, iterations - self._pipeline.calls)
        values = {
            **self._parameters,
            "learners/learner_connector_sum_episodes_length_out": self._rows_built,
        }
        if self._steps_envs:
            values["learners/learner_connector_sum_episodes_length_in"] = sampled
        if self._updates:
            values["learners/module_train_batch_size_mean"] = self._rows / self._updates
        if self._has_observation_connectors:
            # No connector adds or drops a row.
            values["env_runners/env_to_module_sum_episodes_length_in"] = sampled
            values["env_runners/env_to_module_sum_episodes_length_out"] = sampled
        self._reported_step += sampled
        self._rows_built = self._rows = self._updates = 0
        for report in self.more_reports:
            values |= report()
        return values


def count_parameters(models: Sequence[Any]) -> dict[str, float]:
    """The numbers of trainable and other parameters.

    Trainable ones are those in an optimizer, since target networks keep `requires_grad`.
    """
    trained = {
        weights
        for model in models
        for _, optimizer in internals.optimizers(model)
        for group in optimizer.param_groups
        for weights in group["params"]
    }
    others = {weights for model in models for weights in model.policy.parameters()} - trained
    return {
        "learners/num_trainable_parameters": sum(weights.numel() for weights in trained),
        "learners/num_non_trainable_parameters": sum(weights.numel() for weights in others),
    }
