"""The loop of offline training. To the hooks, a stretch of updates looks like a rollout's."""

import math
from collections.abc import Iterator
from time import perf_counter
from typing import Any

from agentctl.agents.engines.base import LoopCallback
from agentctl.agents.engines.fast.compiler.threads import ThreadPool
from agentctl.agents.engines.learner_metrics import LearnerMeter
from agentctl.agents.metrics import keys
from agentctl.agents.metrics.logger import Counter, MetricsLogger
from agentctl.agents.offline.learners import Learner
from agentctl.agents.offline.table import Batches
from agentctl.agents.sb3 import internals
from agentctl.agents.specs.offline import OfflineSpec

MAX_UPDATES_BETWEEN_HOOKS = 50
_HELD_OUT = f"{keys.PERIODIC}offline_eval_runners"


class OfflineEngine:
    """The model's `num_timesteps` counts the updates."""

    def __init__(
        self,
        spec: OfflineSpec,
        model: Any,
        metrics: MetricsLogger,
        learner: Learner,
        batches: Batches,
        pool: ThreadPool,
    ) -> None:
        self._spec, self._model, self._metrics = spec, model, metrics
        self._learner, self._batches, self._pool = learner, batches, pool
        self._trained = Counter(metrics, keys.DATASET_BATCHES, throughput=True)
        self._sampling = metrics.timer("timers/offline_sampling_timer")

    def learn(self, callback: LoopCallback) -> None:
        spec, model = self._spec, self._model
        stretch = math.gcd(MAX_UPDATES_BETWEEN_HOOKS, spec.eval_every, spec.checkpoint_every)
        while model.num_timesteps < spec.steps:
            callback.on_rollout_start()
            callback.on_step()
            callback.on_rollout_end()
            self._learner.losses.restart()
            for _ in range(min(stretch, spec.steps - model.num_timesteps)):
                self._update(callback.learner)

    def validate(self) -> dict[str, float]:
        """The metrics of the held-out episodes, if there are any."""
        counts: list[int] = []

        def filling() -> Iterator[int]:
            for count in self._batches.held_out():
                counts.append(count)
                yield count

        if not self._spec.held_out_episodes:
            return {}
        with self._metrics.log_time("timers/offline_evaluation_iteration_timer"):
            self._pool.wake()
            loss = self._learner.validation_loss(filling())
        lifetime = f"{_HELD_OUT}/dataset_num_iters_evaluated_lifetime"
        self._metrics.log_value(lifetime, len(counts), reduce="lifetime_sum")
        return {
            keys.VALIDATION_LOSS: loss,
            f"{_HELD_OUT}/dataset_num_iters_evaluated": len(counts),
            f"{_HELD_OUT}/module_sample_batch_size_mean": sum(counts) / len(counts),
        }

    def sync_to_torch(self) -> None:
        """Leaves the optimizers out, whose moments would mislead a fine-tuning."""
        for parameters in self._learner.parameters:
            parameters.sync_to_torch()

    def logged(self) -> dict[str, float]:
        values = self._learner.losses.means()
        values["learning_rate"] = self._learner.optimizers[0].learning_rate
        logged = {f"train/{key}": value for key, value in values.items()}
        return logged | {keys.LOGGED_STEPS: self._spec.logged_steps}

    def _update(self, meter: LearnerMeter) -> None:
        model, began = self._model, perf_counter()
        self._pool.wake()
        self._batches.draw()
        self._learner.add_noise()
        seconds = perf_counter() - began
        self._sampling.add(seconds)
        meter.batches_built(model.batch_size, seconds)
        learning_rate = model.lr_schedule(1 - model.num_timesteps / self._spec.steps)
        for optimizer in self._learner.optimizers:
            optimizer.learning_rate = learning_rate
        internals.count_update(model)
        model.num_timesteps += 1
        if self._learner.update():
            meter.target_updated()
        meter.gradients_applied(model.batch_size)
        self._trained.add(1)
