"""Fills and samples SB3's replay buffer in place, with the same draws and far fewer calls."""

import math
from collections.abc import Callable, Iterator
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.buffers import DictReplayBuffer, NStepReplayBuffer, ReplayBuffer

from agentctl.agents.engines.fast.buffers.priorities import CompiledPriorities
from agentctl.agents.engines.fast.compiler.language import zeros
from agentctl.agents.engines.fast.compiler.program import Program
from agentctl.agents.engines.fast.kernels.batches import copy, count_distinct, gather, put_rows
from agentctl.agents.engines.fast.kernels.returns import MAX_N_STEPS, n_step_returns
from agentctl.agents.engines.fast.kernels.value_losses import bellman_targets
from agentctl.agents.engines.fast.networks.noise import ReplayRows
from agentctl.agents.engines.fast.networks.observations import Observations, survives_float32
from agentctl.agents.engines.instrumentation import instrument_replay_buffer
from agentctl.agents.engines.learner_metrics import LearnerMeter
from agentctl.agents.engines.prioritized.batches import discount_powers, sample_by_priority
from agentctl.agents.sb3 import internals

# A transition of several steps takes these arrays' rows from its first step, and from its last.
_OF_THE_FIRST_STEP = ("observations", "actions", "rewards")
_OF_THE_LAST = ("next_observations", "dones", "timeouts")


class EpisodeEnd(NamedTuple):
    """The end of an episode in one of several envs."""

    env: int
    is_timeout: bool
    # None if the env gave none.
    last_observation: Any


class Batch:
    """The transitions of one update. An episode has really ended where `dones > timeouts`."""

    def __init__(
        self, model: Any, observations: Observations, priorities: CompiledPriorities | None = None
    ) -> None:
        size, self.priorities = model.batch_size, priorities
        self.observations, self.next_observations = zeros(2, size, observations.width)
        self.actions = zeros(size, math.prod(model.action_space.shape))
        self.rewards, self.dones, self.timeouts, self.discounts = zeros(4, size)
        self.discounts[...] = model.gamma
        # A buffer that knows the legal actions after each transition puts an array here.
        self.next_masks: np.ndarray | None = None

    def targets(self, next_values: np.ndarray) -> np.ndarray:
        """The Bellman targets."""
        targets = zeros(*next_values.shape)
        bellman_targets(
            targets, next_values, self.rewards, self.dones, self.timeouts, self.discounts
        )
        return targets


class Transitions:
    """The envs' last step: the actions for the buffer, their rewards, and the next observations."""

    def __init__(self, model: Any, observations: Observations) -> None:
        space = model.action_space
        dtype = np.int64 if isinstance(space, spaces.Discrete) else space.dtype
        self.actions: np.ndarray = np.zeros((model.n_envs, *space.shape), dtype)
        self.observations, self.rewards = (
            zeros(model.n_envs, observations.width),
            zeros(model.n_envs),
        )


class Sb3Replay:
    """Fills and samples any buffer through SB3's own methods."""

    def __init__(
        self,
        model: Any,
        observations: Observations,
        batch: Batch,
        now: Transitions,
        last_step: Callable[[], tuple[Any, ...]],
    ) -> None:
        """`last_step` returns what the envs' last step gave, in the form of SB3's VecEnv."""
        self._model, self._buffer = model, model.replay_buffer
        self._batch, self._now, self._last_step = batch, now, last_step
        self._columns = observations.columns(batch.observations)
        self._next_columns = observations.columns(batch.next_observations)
        self._while_drawing: dict[str, Any] = {"to_torch": torch.as_tensor}
        if isinstance(self._buffer, NStepReplayBuffer):
            self._while_drawing["gamma"] = _Discount(self._buffer.gamma)

    def report_to(self, meter: LearnerMeter) -> None:
        if self._batch.priorities and meter.replay:
            sample_by_priority(self._buffer, self._batch.priorities, meter.replay)
        instrument_replay_buffer(self._buffer, meter)

    def start_rollout(self) -> None:
        pass

    def add(self, ends: list[EpisodeEnd]) -> None:
        """Stores the last step of all envs."""
        internals.store_transition(self._model, self._now.actions, *self._last_step())

    def sample(self) -> None:
        """Draws new transitions into the batch."""
        batch, buffer = self._batch, self._buffer
        # Only meanwhile, since the buffer may be pickled and loaded where agentctl is absent.
        with internals.replacing_attributes(buffer, self._while_drawing):
            drawn = buffer.sample(len(batch.rewards), self._model.get_vec_normalize_env())
        pairs = [
            *by_key(self._columns, drawn.observations),
            *by_key(self._next_columns, drawn.next_observations),
            *(
                (getattr(batch, name), getattr(drawn, name))
                for name in ("actions", "rewards", "dones")
            ),
        ]
        if drawn.discounts is not None:
            pairs.append((batch.discounts, drawn.discounts))
        for ours, theirs in pairs:
            ours[...] = theirs.numpy().reshape(ours.shape)


class PlainReplay:
    """Writes and reads the buffer's arrays with kernels."""

    def __init__(
        self, model: Any, observations: Observations, batch: Batch, now: Transitions
    ) -> None:
        self._buffer = buffer = model.replay_buffer
        self._now = now
        self._before, self._after = zeros(2, *now.observations.shape)
        self._last_views = observations.views(self._after)
        self._dones, self._timeouts = self._flags = zeros(2, model.n_envs)
        self._start, self._distinct = np.zeros((2, 1), np.int64)
        self._uniform, self._priorities = (
            ReplayRows(model.batch_size, model.n_envs),
            batch.priorities,
        )
        self._rows = self._priorities.rows if self._priorities else self._uniform.values
        self._position, self._n_envs = self._start.data, model.n_envs

        self._n_steps = getattr(buffer, "n_steps", 1)
        self._newest, self._steps_summed = np.zeros((2, 1), np.int64)

        def beside(ours: np.ndarray, name: str) -> Iterator[tuple[np.ndarray, np.ndarray]]:
            """Yields an array beside the buffer's of that name, both with a row per transition."""
            theirs = getattr(buffer, name)
            parts = observations.columns(ours) if "observations" in name else {None: ours}
            for part, stored in by_key(parts, theirs):
                yield part.reshape(len(part), -1), stored.reshape(buffer.rewards.size, -1)

        def record_store(after: np.ndarray) -> Program:
            step = self._before, now.actions, now.rewards, after, *self._flags
            with Program(is_brief=True) as store:
                for array, name in zip(step, (*_OF_THE_FIRST_STEP, *_OF_THE_LAST), strict=True):
                    for ours, theirs in beside(array, name):
                        put_rows(theirs, ours, self._start)
                copy(self._before, now.observations)
            return store

        def record_gather(names: tuple[str, ...], rows: np.ndarray) -> None:
            for name in names:
                for ours, theirs in beside(getattr(batch, name), name):
                    gather(ours, theirs, rows, np.zeros(1, np.int64))

        self._store, self._store_ends = record_store(now.observations), record_store(self._after)
        with Program(is_brief=True) as self._gather:
            record_gather(_OF_THE_FIRST_STEP, self._rows)
            record_gather(_OF_THE_LAST, self._record_returns(batch))
            table = np.zeros(2 << model.batch_size.bit_length(), np.int64)
            count_distinct(self._distinct, self._rows, table)

    @staticmethod
    def suits(model: Any) -> bool:
        """Whether the buffer holds its transitions as the model saw them, the usual case."""
        buffer = model.replay_buffer
        return (
            type(buffer) in (ReplayBuffer, DictReplayBuffer, NStepReplayBuffer)
            and getattr(buffer, "n_steps", 1) <= MAX_N_STEPS
            and not (buffer.optimize_memory_usage or model.get_vec_normalize_env())
            and survives_float32(model.observation_space)
        )

    def report_to(self, meter: LearnerMeter) -> None:
        assert meter.replay
        self._learner_meter, self._meter = meter, meter.replay

    def start_rollout(self) -> None:
        self._before[...] = self._now.observations

    def add(self, ends: list[EpisodeEnd]) -> None:
        """Stores the last step of all envs."""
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

    def sample(self) -> None:
        began, size = perf_counter(), len(self._rows)
        if self._priorities:
            self._priorities.draw()
        else:
            self._uniform.draw(self._buffer.size())
        if self._n_steps == 1:
            self._gather.run()
        else:
            self._newest[0] = (self._buffer.pos - 1) % self._buffer.buffer_size
            self._gather.run()
            self._meter.log_n_step(self._steps_summed.item() / size)
        self._meter.drawn(size, self._distinct.item())
        seconds = perf_counter() - began
        self._meter.sample_timer.add(seconds)
        self._learner_meter.batches_built(size, seconds)

    def _record_returns(self, batch: Batch) -> np.ndarray:
        """Records the sums of n-step returns, if any. Returns the rows of their last steps."""
        if self._n_steps == 1:
            return self._rows
        buffer, last_rows = self._buffer, np.zeros_like(self._rows)
        n_step_returns(
            batch.rewards,
            discounts=batch.discounts,
            last_rows=last_rows,
            steps_summed=self._steps_summed,
            rows=self._rows,
            rewards=buffer.rewards,
            dones=buffer.dones,
            newest=self._newest,
            powers=discount_powers(buffer.gamma, self._n_steps),
            terms=zeros(self._n_steps),
        )
        return last_rows

    def _add_with_ends(self, ends: list[EpisodeEnd]) -> None:
        self._after[...] = self._now.observations
        for env, is_timeout, last in ends:
            self._dones[env] = 1
            self._timeouts[env] = is_timeout and self._buffer.handle_timeout_termination
            # As in SB3, the next episode's first observation stands in for a missing one.
            for view, part in () if last is None else by_key(self._last_views, last):
                view[env] = part
        self._store_ends.run()
        self._flags.fill(0)


class _Discount(float):
    """A discount whose powers are products. NumPy's `power` rounds by the processor."""

    def __pow__(self, exponents: Any) -> Any:  # type: ignore[override]
        return discount_powers(self, int(exponents.max()))[exponents.astype(np.intp)]


def by_key(columns: dict[Any, np.ndarray], source: Any) -> list[tuple[np.ndarray, Any]]:
    return [(ours, source if key is None else source[key]) for key, ours in columns.items()]
