"""The priorities of a replay buffer's rows. A row is numbered `position * n_envs + env`."""

from time import perf_counter
from typing import Any

import numpy as np
from stable_baselines3.common.buffers import DictReplayBuffer, NStepReplayBuffer, ReplayBuffer

from agentctl.agents.engines.fast.kernels.priorities import draw_rows, set_leaves, sum_span
from agentctl.agents.engines.learner_metrics import LearnerMeter
from agentctl.agents.errors import SpecError
from agentctl.agents.metrics import keys
from agentctl.agents.metrics.logger import MetricsLogger
from agentctl.agents.specs.replay import parse_prioritized
from agentctl.agents.specs.training import TrainSpec

# The entries of a buffer's `priority_marks`.
HIGHEST, LAST_STEP = range(2)


def reserve_priorities(model: Any) -> None:
    """Gives the buffer the arrays through which a checkpoint keeps the priorities."""
    buffer = model.replay_buffer
    if type(buffer) not in (ReplayBuffer, DictReplayBuffer, NStepReplayBuffer):
        raise SpecError(f"Prioritized replay cannot draw from a {type(buffer).__name__}.")
    buffer.priorities = np.zeros(buffer.rewards.shape)
    buffer.priority_marks = np.array([1.0, 0.0])


class Priorities:
    """The priorities of a replay buffer's rows, and the drawing of rows by them.

    `draw` fills `rows` and `weights`, and `update` takes those rows' absolute TD `errors`.

    It needs no compiler. `buffer.priorities` holds each priority to the power alpha.
    """

    def __init__(self, spec: TrainSpec, model: Any) -> None:
        self._settings, self._total_steps = parse_prioritized(spec.replay), spec.steps
        self._model, self._buffer = model, model.replay_buffer
        buffer, size = model.replay_buffer, model.batch_size
        self._row_count = buffer.priorities.size
        self._tree = np.zeros(2 << (self._row_count - 1).bit_length())
        self._leaves = self._tree[len(self._tree) // 2 :]
        stored = buffer.size() * buffer.n_envs
        self._leaves[:stored] = buffer.priorities.reshape(-1)[:stored]
        buffer.priorities = self._leaves[: self._row_count].reshape(buffer.priorities.shape)
        self._marks = buffer.priority_marks
        self.rows = np.zeros(size, np.int64)
        self.weights, self.errors = np.zeros((2, size), np.float32)
        self._uniforms, self._values = np.zeros((2, size))
        self._beta, self._error_sum = np.zeros((2, 1))
        self._span, self._rejected = np.zeros(2, np.int64), np.zeros(1, np.int64)
        self._updates = 0
        self._prepare()
        self._sum_rows(0, stored)

    def report_to(self, meter: LearnerMeter) -> None:
        self.time_in(meter.metrics)
        meter.more_reports.append(self.report)

    def time_in(self, metrics: MetricsLogger) -> None:
        self._timer = metrics.timer(keys.PRIORITIES)

    def draw(self, new_rows: int | None = None) -> None:
        """Fills `rows` and `weights`.

        `new_rows` have been added since the last step that had a draw; by default, one a step.
        """
        step, beta = self._model.num_timesteps, self._settings.beta
        if step != self._marks[LAST_STEP]:
            self._take_in_new_rows(step, new_rows)
        self._beta[0] = beta + (1 - beta) * min(step / self._total_steps, 1)
        self._uniforms[...] = np.random.random(len(self.rows))
        self._draw()

    def update(self) -> None:
        began = perf_counter()
        self._update()
        self._updates += 1
        self._timer.add(perf_counter() - began)

    def _prepare(self) -> None:
        """Makes what the next three methods need."""

    def _draw(self) -> None:
        draw_rows.interpret(self.rows, self._tree, self._uniforms, self._rejected)
        drawn = self._leaves[self.rows]
        self.weights[...] = (drawn.min() / drawn) ** self._beta[0]

    def _update(self) -> None:
        errors = self.errors.astype(np.float64)
        self._values[...] = (errors + self._settings.eps) ** self._settings.alpha
        self._marks[HIGHEST] = max(self._marks[HIGHEST], self._values.max())
        self._error_sum += errors.sum()
        set_leaves.interpret(self._tree, self.rows, self._values)

    def _sum_span(self) -> None:
        sum_span.interpret(self._tree, self._span)

    def _take_in_new_rows(self, step: int, count: int | None) -> None:
        """Gives new rows the highest priority so far. Doing so late keeps rollouts undoable."""
        buffer, last_step = self._buffer, int(self._marks[LAST_STEP])
        stored, end = buffer.size() * buffer.n_envs, buffer.pos * buffer.n_envs
        count = step - last_step if count is None else count
        # Before the first draw, a callback may have put in rows of its own.
        count = min(count, stored) if last_step else stored
        self._marks[LAST_STEP] = step
        for first, stop in (max(end - count, 0), end), (stored + end - count, stored):
            if first < stop:
                self._leaves[first:stop] = self._marks[HIGHEST]
                self._sum_rows(first, stop)

    def _sum_rows(self, first: int, stop: int) -> None:
        if first < stop:
            self._span[0], self._span[1] = first, stop - 1
            self._sum_span()

    def report(self) -> dict[str, float]:
        """Returns the metrics of this period, and starts a new one."""
        if not self._updates:
            return {}
        values = {
            "learners/td_error": float(self._error_sum[0]) / (self._updates * len(self.rows)),
            "replay_buffer/num_resamples": int(self._rejected[0]),
        }
        self._updates = self._error_sum[0] = self._rejected[0] = 0
        return values
