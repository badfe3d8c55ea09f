"""The learner's loop with env runners: send the weights, gather a rollout, and update."""

from collections.abc import Callable
from time import perf_counter

import numpy as np

from agentctl.agents.connectors.finite import FiniteCheck
from agentctl.agents.engines.base import LoopCallback
from agentctl.agents.engines.fast.algorithms.on_policy import OnPolicyEngine
from agentctl.agents.engines.fast.compiler.language import zeros
from agentctl.agents.engines.fast.compiler.program import Program
from agentctl.agents.engines.fast.kernels.advantages import compute_vtrace
from agentctl.agents.metrics import keys
from agentctl.agents.metrics.logger import MetricsLogger
from agentctl.agents.runners.envs import RunnerEnvs
from agentctl.agents.runners.rollouts import Collection, Rollout
from agentctl.agents.sb3 import internals

_CHECK = FiniteCheck(covers_observations=True, is_off_policy=False)


class RunnerEngine:
    """With `overlap`, `waiting` is the rollout that was sampled during the last update.

    The runners are idle between iterations, so that hooks and callbacks can reach their envs.
    """

    def __init__(
        self, learner: OnPolicyEngine, envs: RunnerEnvs, metrics: MetricsLogger, *, overlap: bool
    ) -> None:
        self._learner, self._envs, self._metrics, self._overlap = learner, envs, metrics, overlap
        self._model, self._networks = learner.model, learner.networks
        self.sync_to_torch, self.logged = learner.sync_to_torch, learner.logged
        self.waiting: Rollout | None = None
        self._unsent_updates = 0
        self._sampled_log_probs = zeros(len(self._networks.rollout))
        if overlap:
            self._record_correction()

    def learn(self, callback: LoopCallback) -> None:
        self._learner.learn(callback, self._train)

    def _train(self, callback: LoopCallback) -> None:
        learner, model, users = self._learner, self._model, self._learner.user_callbacks
        while model.num_timesteps < learner.total_steps:
            callback.on_rollout_start()
            if users:
                users.on_rollout_start()
            rollout = self.waiting or self._gather(self._launch(), callback)
            self.waiting = None
            has_next = model.num_timesteps + learner.size < learner.total_steps
            ahead = self._launch() if self._overlap and has_next else None
            self._count(rollout, callback)
            learner.pool.wake()
            self._estimate_advantages(rollout)
            if ahead:
                self._update_beside(ahead, callback)
            else:
                self._end_rollout(callback)
                self._update()
            self._metrics.log_value("learners/diff_num_grad_updates_vs_sampler_policy", rollout.lag)

    def _launch(self) -> Collection:
        envs, metrics = self._envs, self._metrics
        with metrics.log_time(keys.SYNCH_WEIGHTS):
            pipelines = self._learner.envs.pipelines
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
        model, learner, before = self._model, self._learner, self._model.num_timesteps
        for step, episode in rollout.episodes:
            model.num_timesteps = before + (step + 1) * model.n_envs
            learner.envs.ended.append(episode)
            callback.on_step()
        model.num_timesteps = before + learner.size
        callback.on_step()
        if users := learner.user_callbacks:
            infos = [{"episode": {"r": e.reward, "l": e.length}} for _, e in rollout.episodes]
            internals.update_info_buffer(model, infos, np.ones(len(infos), bool))
            users.on_step()

    def _estimate_advantages(self, rollout: Rollout) -> None:
        learner, table, n_envs = self._learner, self._networks.rollout, self._model.n_envs
        table.rows[...], learner.dones[...] = rollout.rows, rollout.dones
        self._sampled_log_probs[...] = table.log_probs
        began = perf_counter()
        for step, env, last in rollout.cut_off:
            table.rewards[(step + 1) * n_envs + env] += learner.discounted_value(last)
        self._networks.evaluate_rollout(len(table))
        (self._vtrace if rollout.lag else learner.gae).run()
        learner.meter.advantages.add(perf_counter() - began)

    def _end_rollout(self, callback: LoopCallback) -> None:
        callback.on_rollout_end()
        if users := self._learner.user_callbacks:
            users.on_rollout_end()

    def _update(self) -> None:
        self._networks.follow_schedule(self._learner.total_steps)
        self._learner.update()
        self._unsent_updates += 1
        self._metrics.log_value("learners/weights_seq_no", 1, reduce="lifetime_sum")

    def _update_beside(self, ahead: Collection, callback: LoopCallback) -> None:
        """Updates while the runners sample. A stop or a failure of theirs undoes the update."""
        undo, began = self._undoing(), perf_counter()
        try:
            self._update()
            seconds = perf_counter() - began
            self.waiting = self._gather(ahead, callback)
        except BaseException:
            undo()
            raise
        self.waiting.lag = 1
        # To the loop's meter, all of that was sampling.
        self._metrics.timer(keys.UPDATE).add(seconds, 0)
        for key in keys.SAMPLING, keys.SAMPLE:
            self._metrics.timer(key).add(-seconds, 0)
        self._end_rollout(callback)

    def _undoing(self) -> Callable[[], None]:
        arrays = [self._networks.parameters.values, *self._networks.optimizer.state_arrays()]
        before = [array.copy() for array in arrays]

        def undo() -> None:
            for array, values in zip(arrays, before, strict=True):
                array[...] = values

        return undo

    def _record_correction(self) -> None:
        model, table, learner = self._model, self._networks.rollout, self._learner
        columns = table.advantages, table.returns, table.values, table.rewards, table.log_probs
        advantages, returns, values, rewards, log_probs, sampled = (
            column.reshape(-1, model.n_envs) for column in (*columns, self._sampled_log_probs)
        )
        with Program() as self._vtrace:
            compute_vtrace(
                *(advantages[:-1], returns[:-1], rewards[1:], learner.dones),
                *(values[:-1], values[-1], log_probs[:-1], sampled[:-1]),
                gamma=model.gamma,
                gae_lambda=model.gae_lambda,
            )
            learner.note_explained_variance()
