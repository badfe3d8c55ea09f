"""Runs `normalize` and `scale_reward` on a stepper's own arrays, with the connectors' results."""

import math
from collections.abc import Sequence
from time import perf_counter
from typing import Any

import numpy as np

from agentctl.agents.connectors.base import Step
from agentctl.agents.connectors.pipelines import Pipelines
from agentctl.agents.connectors.scaling import EPSILON, WHOLE, Normalize, ScaleReward
from agentctl.agents.engines.fast.compiler.program import Program
from agentctl.agents.engines.fast.kernels.scaling import (
    learn_and_scale_rewards,
    learn_and_standardize,
)
from agentctl.agents.engines.fast.kernels.sums import MAX_SUMMED

# `scale_reward` reads none.
_NO_ACTIONS = np.zeros(0)


class InPlaceScaling:
    """Turns the env's observations in `given` into `rows`, and scales `rewards` where they are."""

    def __init__(self, pipelines: Pipelines, rows: np.ndarray, rewards: np.ndarray) -> None:
        self._pipelines, self._rows = pipelines, rows
        (stage,) = pipelines.env_to_module
        assert isinstance(stage.connector, Normalize)
        self._normalize, self._statistics = stage.connector, stage.connector.statistics[WHOLE]
        self._timers = stage.timer, pipelines.to_module_timer
        space: Any = pipelines.context.observation_space
        self.given = np.zeros((len(rows), *space.shape), space.dtype)
        self._of_rewards = _RewardScaling(pipelines, rewards) if pipelines.learner else None
        self.env_rewards = self._of_rewards.env_rewards if self._of_rewards else rewards
        self._mean, self._variance = np.zeros((2, *space.shape))
        self._is_skipped, self._has_skipped = np.zeros(len(rows), bool), False
        count = np.zeros(1)
        self._count: Any = count.data
        with Program() as program:
            learn_and_standardize(
                rows,
                values=self.given.reshape(rows.shape),
                is_skipped=self._is_skipped,
                zero_and_one=np.array([0, 1], space.dtype),
                means=self._mean.reshape(-1),
                variances=self._variance.reshape(-1),
                count=count,
                clip=self._normalize.clip,
                epsilon=EPSILON,
            )
        self._run = program.run
        parts = [self._of_rewards.call] if self._of_rewards else []
        # What `apply` does where no episode has ended, if kernels can do all of that.
        self.calls = [*parts, program.call] if len(rewards) <= MAX_SUMMED or not parts else None

    @staticmethod
    def suits(pipelines: Pipelines) -> bool:
        """Whether the connectors are `normalize` on a Box of floats, and maybe `scale_reward`."""
        space: Any = pipelines.context.observation_space
        connectors = [stage.connector for stage in pipelines.stages]
        kinds = list(map(type, connectors))
        if kinds not in ([Normalize], [Normalize, ScaleReward]) or space.shape is None:
            return False
        # NumPy sums a single column in another order.
        is_table = space.dtype in ("float32", "float64") and math.prod(space.shape) > 1
        return bool(is_table and connectors[0].learns_each_step)

    def start_rollout(self) -> None:
        """Moves the statistics into the kernel's arrays, since a resume may have replaced them."""
        statistics = self._statistics
        self._mean[...], self._variance[...] = statistics.mean, statistics.var
        statistics.mean, statistics.var = self._mean, self._variance
        self._count[0] = statistics.count
        if self._of_rewards:
            self._of_rewards.adopt()

    def apply(
        self,
        ended: Sequence[int] | np.ndarray,
        idle: np.ndarray | None = None,
        waiting: np.ndarray | None = None,
    ) -> None:
        """Takes one step of all envs. `idle` and `waiting` are as in a connector's `Step`."""
        if self._of_rewards:
            self._of_rewards.apply(ended, idle)
        began = perf_counter()
        if waiting is not None or self._has_skipped:
            self._has_skipped = waiting is not None
            self._is_skipped[...] = False if waiting is None else waiting
        self._run()
        self._statistics.count = self._count[0]
        seconds = perf_counter() - began
        for timer in self._timers:
            timer.seconds += seconds
            timer.calls += 1

    def take_counts(self) -> None:
        """Gives the connectors their counts, after `calls` have run."""
        self._statistics.count = self._count[0]
        if self._of_rewards:
            self._of_rewards.take_count()

    def last(self, observations: np.ndarray) -> np.ndarray:
        """Returns episodes' last observations as the model sees them."""
        scaled: np.ndarray = self._normalize.transform(observations)
        return scaled

    def end_rollout(self) -> np.ndarray:
        """Returns the latest observations, and leaves the connector as its own steps would."""
        self._normalize.last_input = self.given.copy()
        self._pipelines.last_observations = latest = self._rows.reshape(self.given.shape).copy()
        return latest


class _RewardScaling:
    """Runs `scale_reward` as a kernel.

    The connector's own code takes over for an idle step, or for very many envs.
    """

    def __init__(self, pipelines: Pipelines, rewards: np.ndarray) -> None:
        (stage,) = pipelines.learner
        assert isinstance(stage.connector, ScaleReward)
        self._pipelines, self._connector, self._timer = pipelines, stage.connector, stage.timer
        self._rewards, self.env_rewards = rewards, np.zeros(len(rewards), np.float32)
        self._returns, self._dones = np.zeros(len(rewards)), np.zeros(len(rewards), bool)
        self._moments, count = np.zeros(2), np.zeros(1)
        self._count: Any = count.data
        with Program() as program:
            learn_and_scale_rewards(
                rewards,
                env_rewards=self.env_rewards,
                returns=self._returns,
                dones=self._dones,
                room=np.zeros(len(rewards)),
                moments=self._moments,
                count=count,
                gamma=pipelines.context.gamma,
                clip=self._connector.clip,
                epsilon=EPSILON,
            )
        self._run, self.call = program.run, program.call
        self._is_compiled = len(rewards) <= MAX_SUMMED

    def take_count(self) -> None:
        self._connector.statistics.count = self._count[0]

    def adopt(self) -> None:
        """Moves the connector's state into the kernel's arrays."""
        connector, statistics = self._connector, self._connector.statistics
        self._returns[...], self._count[0] = connector.returns, statistics.count
        self._moments[...] = statistics.mean, statistics.var
        connector.returns, connector.last_input = self._returns, self.env_rewards
        statistics.mean, statistics.var = self._moments[0, ...], self._moments[1, ...]

    def apply(self, ended: Sequence[int] | np.ndarray, idle: np.ndarray | None) -> None:
        began = perf_counter()
        if len(ended):
            self._dones[ended] = True
        if idle is None and self._is_compiled:
            self._run()
            self.take_count()
            self._timer.add(perf_counter() - began)
            return
        self.env_rewards[...] = self._rewards
        dones = self._dones if idle is None else self._dones | idle
        step = Step(None, _NO_ACTIONS, self.env_rewards, dones, (), (), idle)
        self._rewards[...] = self._pipelines.learner_rewards(step)
        self._dones.fill(False)
        self.adopt()
