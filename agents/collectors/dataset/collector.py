"""The collector of offline training, which steps no env."""

import math
from collections.abc import Iterator
from time import perf_counter

from agentctl.agents.engines.base import LoopCallback
from agentctl.agents.engines.fast.buffers.table import Batches
from agentctl.agents.engines.fast.learners.offline import OfflineLearner
from agentctl.agents.engines.fast.loop import Collector
from agentctl.agents.metrics import keys
from agentctl.agents.metrics.logger import Counter, MetricsLogger
from agentctl.agents.specs.offline import OfflineSpec

MAX_UPDATES_BETWEEN_HOOKS = 50
_HELD_OUT = f"{keys.PERIODIC}offline_eval_runners"


class DatasetCollector(Collector):
    """Draws batches from a table of recorded steps. To the hooks, some updates are a rollout."""

    def __init__(
        self, spec: OfflineSpec, metrics: MetricsLogger, learner: OfflineLearner, batches: Batches
    ) -> None:
        self._spec, self._metrics, self._batches = spec, metrics, batches
        self._learner, self.learners = learner, [learner]
        self._trained = Counter(metrics, keys.DATASET_BATCHES, throughput=True)
        self._sampling = metrics.timer("timers/offline_sampling_timer")

    def collect(self, callback: LoopCallback) -> None:
        spec, left = self._spec, self._spec.steps - self._learner.model.num_timesteps
        callback.on_step()
        stretch = math.gcd(MAX_UPDATES_BETWEEN_HOOKS, spec.eval_every, spec.checkpoint_every)
        self._learner.take(self, min(stretch, left))

    def sample(self) -> None:
        learner, began = self._learner, perf_counter()
        self._batches.draw()
        learner.add_noise()
        seconds = perf_counter() - began
        self._sampling.add(seconds)
        learner.meter.batches_built(learner.model.batch_size, seconds)
        self._trained.add(1)

    def logged(self) -> dict[str, float]:
        return {keys.LOGGED_STEPS: self._spec.logged_steps}

    def validate(self) -> dict[str, float]:
        """Returns the metrics of the held-out episodes, if there are any."""
        counts: list[int] = []

        def filling() -> Iterator[int]:
            for count in self._batches.held_out():
                counts.append(count)
                yield count

        if not self._spec.held_out_episodes:
            return {}
        with self._metrics.log_time("timers/offline_evaluation_iteration_timer"):
            self._learner.wake()
            loss = self._learner.validation_loss(filling())
        lifetime = f"{_HELD_OUT}/dataset_num_iters_evaluated_lifetime"
        self._metrics.log_value(lifetime, len(counts), reduce="lifetime_sum")
        return {
            keys.VALIDATION_LOSS: loss,
            f"{_HELD_OUT}/dataset_num_iters_evaluated": len(counts),
            f"{_HELD_OUT}/module_sample_batch_size_mean": sum(counts) / len(counts),
        }
