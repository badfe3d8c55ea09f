"""Collects the rollouts of PPO and A2C from env runners."""

from collections.abc import Callable
from time import perf_counter

import numpy as np

from agentctl.agents.collectors.runners.envs import RunnerEnvs
from agentctl.agents.collectors.runners.rollouts import Collection, Rollout
from agentctl.agents.connectors.finite import FiniteCheck
from agentctl.agents.engines.base import LoopCallback, TrainingContext
from agentctl.agents.engines.fast.buffers.rollout import VectorRollout, rollout_capacity
from agentctl.agents.engines.fast.learners.on_policy import OnPolicyLearner
from agentctl.agents.engines.fast.loop import Collector
from agentctl.agents.engines.learner_metrics import LearnerMeter
from agentctl.agents.metrics import keys
from agentctl.agents.sb3 import internals

_CHECK = FiniteCheck(covers_observations=True, is_off_policy=False)


class RunnerCollector(Collector):
    """Sends the runners the weights, and gathers their rollout.

    With `--overlap`, `waiting` is the rollout that was sampled during the last update. The runners
    are idle between iterations, so that hooks and callbacks can reach their envs.
    """

    def __init__(
        self, context: TrainingContext, kind: type[OnPolicyLearner], envs: RunnerEnvs
    ) -> None:
        self._context, self._envs, self._metrics = context, envs, context.metrics
        self._model, spec = context.model, context.spec
        self._learner = learner = kind(self._model, spec.steps, rollout_capacity(self._model))
        self.learners, self._networks = [learner], learner.networks
        self._buffer = VectorRollout(learner.networks, may_lag=spec.overlap)
        learner.take(*self._buffer.batches(learner.batch_size))
        self.dones = self._buffer.dones
        self.waiting: Rollout | None = None
        self._unsent_updates = 0

    def start(self, meter: LearnerMeter) -> None:
        super().start(meter)
        internals.setup_learn(self._model, self._context.spec.steps)

    def collect(self, callback: LoopCallback) -> None:
        spec, rollout = self._context.spec, self.waiting or self._gather(self._launch(), callback)
        self.waiting, self._lag = None, rollout.lag
        self.is_ahead = spec.overlap and self._model.num_timesteps + self._buffer.size < spec.steps
        if self.is_ahead:
            self._ahead = self._launch()
        self._count(rollout, callback)
        self._learner.wake()
        self._estimate_advantages(rollout)

    def beside(self, update: Callable[[], None], callback: LoopCallback) -> None:
        """Updates while the runners sample. A stop or a failure of theirs undoes the update."""
        undo, began = self._undoing(), perf_counter()
        try:
            update()
            seconds = perf_counter() - began
            self.waiting = self._gather(self._ahead, callback)
        except BaseException:
            undo()
            raise
        self.waiting.lag = 1
        callback.on_update_beside(seconds)

    def updated(self) -> None:
        self._unsent_updates += 1
        self._metrics.log_value("learners/weights_seq_no", 1, reduce="lifetime_sum")
        self._metrics.log_value("learners/diff_num_grad_updates_vs_sampler_policy", self._lag)

    def _launch(self) -> Collection:
        envs, metrics = self._envs, self._metrics
        with metrics.log_time(keys.SYNCH_WEIGHTS):
            pipelines = self._context.envs.pipelines
            collection = Collection(self._networks, pipelines, envs.shares, metrics)
            envs.pool.submit(collection.work)
        metrics.log_value("num_weight_broadcasts", 1, reduce="lifetime_sum")
        since, self._unsent_updates = self._unsent_updates, 0
        metrics.log_value("mean_num_training_step_calls_since_last_synch_worker_weights", since)
        return collection

    def _gather(self, collection: Collection, callback: LoopCallback) -> Rollout:
        def report_and_heed_a_stop() -> bool:
            callback.on_step()
            return False

        with self._metrics.log_time(keys.RUNNER_WAIT):
            self._envs.pool.gather(report_and_heed_a_stop)
        return collection.finish(_CHECK)

    def _count(self, rollout: Rollout, callback: LoopCallback) -> None:
        """Counts its steps, and reports each episode at the step that ended it."""
        model, before = self._model, self._model.num_timesteps
        for step, episode in rollout.episodes:
            model.num_timesteps = before + (step + 1) * model.n_envs
            self._context.envs.ended.append(episode)
            callback.on_step()
        model.num_timesteps = before + self._buffer.size
        callback.on_step()
        if (users := self._context.user_callbacks).callbacks:
            infos = [{"episode": {"r": e.reward, "l": e.length}} for _, e in rollout.episodes]
            internals.update_info_buffer(model, infos, np.ones(len(infos), bool))
            users.on_step()

    def _estimate_advantages(self, rollout: Rollout) -> None:
        buffer, table, n_envs = self._buffer, self._networks.rollout, self._model.n_envs
        table.rows[...], buffer.dones[...] = rollout.rows, rollout.dones
        with self._metrics.log_time(keys.ADVANTAGES):
            for step, env, last in rollout.cut_off:
                table.rewards[(step + 1) * n_envs + env] += buffer.discounted_value(last)
            buffer.evaluate()
            buffer.estimate_advantages(has_lagged=bool(rollout.lag))

    def _undoing(self) -> Callable[[], None]:
        arrays = [self._networks.parameters.values, *self._networks.optimizer.state_arrays()]
        before = [array.copy() for array in arrays]

        def undo() -> None:
            for array, values in zip(arrays, before, strict=True):
                array[...] = values

        return undo
