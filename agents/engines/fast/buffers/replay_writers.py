"""Stores the envs' steps in SB3's replay buffer."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from time import perf_counter
from typing import Any

import numpy as np

from agentctl.agents.engines.fast.buffers.replay import (
    EpisodeEnd,
    Transitions,
    buffer_tables,
    by_key,
)
from agentctl.agents.engines.fast.compiler.language import zeros
from agentctl.agents.engines.fast.compiler.program import Program
from agentctl.agents.engines.fast.kernels.batches import put_rows
from agentctl.agents.engines.fast.networks.observations import Observations
from agentctl.agents.engines.instrumentation import instrument_adding
from agentctl.agents.engines.learner_metrics import LearnerMeter
from agentctl.agents.sb3 import internals


class ReplayWriter(ABC):
    """Adds each step of all envs to a model's replay buffer."""

    @abstractmethod
    def report_to(self, meter: LearnerMeter) -> None: ...

    @abstractmethod
    def add(self, ends: list[EpisodeEnd]) -> None:
        """Stores the last step of all envs."""

    def start_rollout(self) -> None:  # noqa: B027
        """Takes up the observations from which the next step starts, after a reset or a resume."""

    def end_rollout(self) -> None:  # noqa: B027
        """Leaves the model as SB3's own way of storing would."""


class Sb3ReplayWriter(ReplayWriter):
    """Fills any buffer through SB3's own methods."""

    def __init__(
        self, model: Any, now: Transitions, last_step: Callable[[], tuple[Any, ...]]
    ) -> None:
        """`last_step` returns what the envs' last step gave, in the form of SB3's VecEnv."""
        self._model, self._now, self._last_step = model, now, last_step

    def report_to(self, meter: LearnerMeter) -> None:
        instrument_adding(self._model.replay_buffer, meter)

    def add(self, ends: list[EpisodeEnd]) -> None:
        internals.store_transition(self._model, self._now.actions, *self._last_step())


class CompiledReplayWriter(ReplayWriter):
    """Copies each step's actions, rewards and next observations into the buffer with kernels."""

    def __init__(
        self, model: Any, *, actions: np.ndarray, rewards: np.ndarray, observations: np.ndarray
    ) -> None:
        self._model, self._buffer = model, model.replay_buffer
        self._actions, self._rewards, self._observations = actions, rewards, observations
        self._layout = Observations(model.observation_space)
        self._before, self._after = np.zeros((2, *observations.shape), observations.dtype)
        self._last_views = self._layout.views(self._after)
        self._dones, self._timeouts = self._flags = zeros(2, model.n_envs)
        self._start = np.zeros(1, np.int64)
        self._position, self._n_envs = self._start.data, model.n_envs
        self._store, self._store_ends = self._record(observations), self._record(self._after)

    def report_to(self, meter: LearnerMeter) -> None:
        assert meter.replay
        self._meter = meter.replay

    def start_rollout(self) -> None:
        self._before[...] = self._observations

    def add(self, ends: list[EpisodeEnd]) -> None:
        began = perf_counter()
        buffer, meter = self._buffer, self._meter
        meter.adding(len(ends))
        self._position[0] = buffer.pos * self._n_envs
        if ends:
            self._add_with_ends(ends)
        else:
            self._store.run()
        buffer.pos += 1
        if buffer.pos == buffer.buffer_size:
            buffer.pos, buffer.full = 0, True
        meter.add_timer.add(perf_counter() - began)

    def _record(self, next_observations: np.ndarray) -> Program:
        step = {
            "observations": self._before,
            "actions": self._actions,
            "rewards": self._rewards,
            "next_observations": next_observations,
            "dones": self._dones,
            "timeouts": self._timeouts,
        }
        with Program(is_brief=True) as store:
            for name, rows in step.items():
                for _, columns, table in buffer_tables(self._buffer, name, rows, self._layout):
                    put_rows(table, columns, self._start)
            put_rows(self._before, self._observations, np.zeros(1, np.int64))
        return store

    def _add_with_ends(self, ends: list[EpisodeEnd]) -> None:
        self._after[...] = self._observations
        for env, is_timeout, last in ends:
            self._dones[env] = 1
            self._timeouts[env] = is_timeout and self._buffer.handle_timeout_termination
            # As in SB3, the next episode's first observation stands in for a missing one.
            if last is not None:
                self._write_last(env, last)
        self._store_ends.run()
        self._flags.fill(0)

    def _write_last(self, env: int, observation: Any) -> None:
        for view, part in by_key(self._last_views, observation):
            view[env] = part


class UnscaledReplayWriter(CompiledReplayWriter):
    """Stores a Box of observations as the envs gave it, for a model that sees it standardised."""

    def start_rollout(self) -> None:
        self._before[...] = internals.last_original_obs(self._model).reshape(self._before.shape)

    def end_rollout(self) -> None:
        latest = self._observations.reshape(self._last_views[None].shape)
        internals.set_last_original_obs(self._model, latest.copy())

    def _write_last(self, env: int, observation: Any) -> None:
        # SB3 has only the standardised observation, and stores what is left after undoing that.
        scaling = self._model.get_vec_normalize_env()
        self._last_views[None][env] = scaling.unnormalize_obs(observation)
