"""Draws a learner's batches from SB3's replay buffer, with the rows that SB3 would draw."""

import math
from time import perf_counter
from typing import Any

import numpy as np
import torch
from stable_baselines3.common.buffers import NStepReplayBuffer

from agentctl.agents.connectors.scaling import EPSILON, WHOLE
from agentctl.agents.engines.fast.buffers.replay import (
    Batch,
    buffer_tables,
    by_key,
    has_plain_buffer,
)
from agentctl.agents.engines.fast.compiler.language import zeros
from agentctl.agents.engines.fast.compiler.program import Program
from agentctl.agents.engines.fast.kernels.batches import count_distinct, gather
from agentctl.agents.engines.fast.kernels.returns import n_step_returns
from agentctl.agents.engines.fast.kernels.scaling import standardize
from agentctl.agents.engines.fast.networks.noise import ReplayRows
from agentctl.agents.engines.fast.networks.observations import Observations
from agentctl.agents.engines.instrumentation import instrument_sampling
from agentctl.agents.engines.learner_metrics import LearnerMeter
from agentctl.agents.engines.prioritized.batches import discount_powers, sample_by_priority
from agentctl.agents.sb3 import internals
from agentctl.agents.sb3.vecnormalize import ReplayScaling


class Sb3ReplaySampler:
    """Samples any buffer through SB3's own methods."""

    def __init__(self, model: Any, batch: Batch) -> None:
        self._model, self._buffer, self._batch = model, model.replay_buffer, batch
        observations = Observations(model.observation_space)
        self._columns = observations.columns(batch.observations)
        self._next_columns = observations.columns(batch.next_observations)
        self._while_drawing: dict[str, Any] = {"to_torch": torch.as_tensor}
        if isinstance(self._buffer, NStepReplayBuffer):
            self._while_drawing["gamma"] = _Discount(self._buffer.gamma)

    def report_to(self, meter: LearnerMeter) -> None:
        if self._batch.priorities and meter.replay:
            sample_by_priority(self._buffer, self._batch.priorities, meter.replay)
        instrument_sampling(self._buffer, meter)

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


class CompiledReplaySampler:
    """Gathers a batch with kernels, and scales it as the model's `ReplayScaling` would."""

    def __init__(self, model: Any, batch: Batch) -> None:
        self._buffer, self._batch = model.replay_buffer, batch
        self._layout = Observations(model.observation_space)
        self._scales = _Scales(model.get_vec_normalize_env())
        self._uniform = ReplayRows(model.batch_size, model.n_envs)
        self._priorities = batch.priorities
        self._rows = self._priorities.rows if self._priorities else self._uniform.values
        self._n_steps = getattr(self._buffer, "n_steps", 1)
        self._newest, self._steps_summed, self._distinct = np.zeros((3, 1), np.int64)
        with Program(is_brief=True) as self._gather:
            # A transition of several steps has some arrays of its first step, and some of its last.
            for name in ("observations", "actions", "rewards"):
                self._record_gather(name, self._rows)
            last_rows = self._record_returns() if self._n_steps > 1 else self._rows
            for name in ("next_observations", "dones", "timeouts"):
                self._record_gather(name, last_rows)
            table = np.zeros(2 << model.batch_size.bit_length(), np.int64)
            count_distinct(self._distinct, self._rows, table)

    def report_to(self, meter: LearnerMeter) -> None:
        assert meter.replay
        self._learner_meter, self._meter = meter, meter.replay

    def sample(self) -> None:
        """Draws new transitions into the batch."""
        began, size = perf_counter(), len(self._rows)
        if self._priorities:
            self._priorities.draw()
        else:
            self._uniform.draw(self._buffer.size())
        for scale in self._scales.all:
            scale.refresh()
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

    def _record_gather(self, name: str, rows: np.ndarray) -> None:
        out, first = getattr(self._batch, name), np.zeros(1, np.int64)
        for key, columns, table in buffer_tables(self._buffer, name, out, self._layout):
            if scale := self._scales.of(name, key):
                # In the buffer's own type, since doubles are scaled before they are rounded.
                unscaled = np.zeros(columns.shape, table.dtype)
                gather(unscaled, table, rows, first)
                standardize(columns, unscaled, scale.means, scale.deviations, scale.clip)
            else:
                gather(columns, table, rows, first)

    def _record_returns(self) -> np.ndarray:
        """Records the sums of n-step returns, and returns the rows of their last steps."""
        buffer, last_rows, scale = self._buffer, np.zeros_like(self._rows), self._scales.of_rewards
        n_step_returns(
            self._batch.rewards,
            discounts=self._batch.discounts,
            last_rows=last_rows,
            steps_summed=self._steps_summed,
            rows=self._rows,
            rewards=buffer.rewards,
            dones=buffer.dones,
            newest=self._newest,
            powers=discount_powers(buffer.gamma, self._n_steps),
            terms=zeros(self._n_steps),
            deviation=scale.deviations if scale else np.ones(1),
            limit=scale.clip if scale else math.inf,
        )
        return last_rows


def replay_sampler(model: Any, batch: Batch) -> CompiledReplaySampler | Sb3ReplaySampler:
    """Returns the fastest sampler that can draw from the model's buffer into `batch`."""
    scaling = model.get_vec_normalize_env()
    # A script may change or replace a real VecNormalize at any step, so only it can scale.
    is_known = scaling is None or (isinstance(scaling, ReplayScaling) and scaling.is_built_in)
    kind = CompiledReplaySampler if is_known and has_plain_buffer(model) else Sb3ReplaySampler
    return kind(model, batch)


class _Scale:
    """A connector's running statistics, in arrays whose addresses do not change."""

    def __init__(self, statistics: Any, clip: float, *, is_centred: bool) -> None:
        self._statistics, self.clip, self._is_centred = statistics, clip, is_centred
        self.means, self.deviations = np.zeros((2, np.size(statistics.mean)))
        self._means, self._deviations = (
            flat.reshape(np.shape(statistics.mean)) for flat in (self.means, self.deviations)
        )

    def refresh(self) -> None:
        if self._is_centred:
            self._means[...] = self._statistics.mean
        np.sqrt(self._statistics.var + EPSILON, self._deviations)


class _Scales:
    """The scales of those arrays of a buffer that are stored unscaled."""

    def __init__(self, scaling: ReplayScaling | None) -> None:
        self._of_observations: dict[Any, _Scale] = {}
        self.of_rewards: _Scale | None = None
        if scaling and (normalize := scaling.normalize):
            for key, statistics in normalize.statistics.items():
                scale = _Scale(statistics, normalize.clip, is_centred=True)
                self._of_observations[None if key == WHOLE else key] = scale
        if scaling and (rewards := scaling.scale_reward):
            self.of_rewards = _Scale(rewards.statistics, rewards.clip, is_centred=False)
        self.all = [scale for scale in (*self._of_observations.values(), self.of_rewards) if scale]

    def of(self, name: str, key: Any) -> _Scale | None:
        if "observations" in name:
            return self._of_observations.get(key)
        return self.of_rewards if name == "rewards" else None


class _Discount(float):
    """A discount whose powers are products. NumPy's `power` rounds by the processor."""

    def __pow__(self, exponents: Any) -> Any:  # type: ignore[override]
        return discount_powers(self, int(exponents.max()))[exponents.astype(np.intp)]
