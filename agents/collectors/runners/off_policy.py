"""Collects the transitions of DQN, SAC and TD3 from env runners, and learns while they step."""

from collections.abc import Callable
from time import perf_counter, sleep
from typing import Any

import numpy as np
from stable_baselines3 import HerReplayBuffer

from agentctl.agents.collectors.runners.lock_step import LockStepEnvs
from agentctl.agents.collectors.vector.off_policy import OffPolicyCollector
from agentctl.agents.engines.base import LoopCallback, TrainingContext
from agentctl.agents.engines.fast.learners.off_policy import OffPolicyLearner
from agentctl.agents.engines.learner_metrics import LearnerMeter
from agentctl.agents.metrics import keys

_COLUMNS = ("observations", "next_observations", "actions", "rewards", "dones", "timeouts")
# The learner holds a training up if it has worked this long, and waited for less than this share.
_SECONDS_TO_JUDGE, _SHARE_OF_WAITING = 0.25, 0.2
# For the runners to begin a step, before the learner's threads take the cores.
_HEAD_START_SECONDS = 0.0003


class LockStepCollector(OffPolicyCollector):
    """Picks the actions here, and has the runners take each step.

    With `overlap`, the update that would follow a rollout is made during the next one. Each step
    of the envs has a fixed share of its gradient steps, so no timing changes the weights.
    """

    def __init__(
        self, context: TrainingContext, kind: type[OffPolicyLearner], envs: LockStepEnvs
    ) -> None:
        super().__init__(context, kind)
        self._runner_envs, self._overlaps = envs, context.spec.overlap
        self._waiting = context.metrics.timer(keys.RUNNER_WAIT)
        self._gradient_steps = 0
        self._has_runners = bool(context.spec.env_runners)
        # HER asks an env for the rewards of each batch, so the runners have to be idle by then.
        self._waits_first = isinstance(self.model.replay_buffer, HerReplayBuffer)
        # Seconds of the steps that had gradient steps beside them.
        self._worked = self._waited = 0.0
        self._is_behind = False
        envs.wait = self._wait

    def start(self, meter: LearnerMeter) -> None:
        super().start(meter)
        if self._overlaps and self._has_runners and not self._waits_first:
            self._wake, self._learner.wake = self._learner.wake, self._wake_if_behind

    def collect(self, callback: LoopCallback) -> None:
        model, learner = self.model, self._learner
        self._callback, self._step, self._seconds = callback, 0, 0.0
        if self._overlaps:
            learner.take(self._sampler, model.train_freq.frequency * model.n_envs)
            self._gradient_steps = learner.begin_update()
            learner.postponed = [] if self._gradient_steps else None
        super().collect(callback)
        self._drop_lost_steps()
        callback.on_update_beside(self._seconds)
        # No rollout follows the last, so the loop makes that update.
        self.is_ahead = self._overlaps and model.num_timesteps < learner.total_steps

    def beside(self, update: Callable[[], None], callback: LoopCallback) -> None:
        """Leaves the update to the next rollout."""

    def logged(self) -> dict[str, float]:
        return {"learners/diff_num_grad_updates_vs_sampler_policy": float(self._overlaps)}

    def _wait(self) -> dict[int, Any]:
        """Makes this step's share of the update, and returns what the runners have sent."""
        self._drop_lost_steps()
        if self._waits_first:
            results = self._gather()
            self._learn()
            return results
        if self._is_behind:
            sleep(_HEAD_START_SECONDS)
        began, has_learnt = perf_counter(), self._learn()
        learnt, results = perf_counter(), self._gather()
        if has_learnt:
            self._worked += learnt - began
            self._waited += perf_counter() - learnt
        return results

    def _wake_if_behind(self) -> None:
        """Leaves the other cores to the runners, until the learner proves to be the slower."""
        self._is_behind |= self._worked > max(_SECONDS_TO_JUDGE, self._waited / _SHARE_OF_WAITING)
        if self._is_behind:
            self._wake()

    def _gather(self) -> dict[int, Any]:
        began = perf_counter()
        results = self._runner_envs.pool.gather(self._report_and_heed_a_stop)
        self._waiting.add(perf_counter() - began)
        return results

    def _learn(self) -> bool:
        """Makes this step's gradient steps, and returns whether it has any."""
        if self._learner.postponed is None:
            return False
        began = perf_counter()
        learner, total, steps = self._learner, self._gradient_steps, self.model.train_freq.frequency
        first, stop = (-(-step * total // steps) for step in (self._step, self._step + 1))
        self._step += 1
        learner.take_gradient_steps(range(first, stop))
        if stop == total:
            postponed, learner.postponed = learner.postponed, None
            for work in postponed or ():
                work()
        self._seconds += perf_counter() - began
        return bool(first < stop)

    def _report_and_heed_a_stop(self) -> bool:
        self._callback.on_step()
        return False

    def _drop_lost_steps(self) -> None:
        if lost := self._runner_envs.lost:
            drop_last_steps(self.model.replay_buffer, lost)
            lost.clear()


def drop_last_steps(buffer: Any, envs: list[int]) -> None:
    """Takes these envs' last rows out of a replay buffer, and cuts their episodes off before."""
    last = buffer.pos - 1
    if isinstance(buffer, HerReplayBuffer):
        # HER draws only the rows that have a length.
        for env in envs:
            rows = buffer.ep_start[last, env] + np.arange(buffer.ep_length[last, env])
            buffer.ep_length[rows % buffer.buffer_size, env] -= 1
            buffer.ep_length[last, env] = 0
    elif buffer.size() == 1:
        buffer.pos = 0
    # Where a row's observation is also the next one of the row before, it has to stay.
    elif not buffer.optimize_memory_usage:
        if buffer.handle_timeout_termination:
            under_way = [env for env in envs if not buffer.dones[last - 1, env]]
            buffer.dones[last - 1, under_way] = buffer.timeouts[last - 1, under_way] = 1
        # A row cannot be empty, so the transition before it stands twice.
        for column in (getattr(buffer, name) for name in _COLUMNS):
            for array in column.values() if isinstance(column, dict) else [column]:
                array[last, envs] = array[last - 1, envs]
