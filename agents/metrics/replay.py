"""Counts what enters a replay buffer, what it overwrites, and what is drawn from it."""

from typing import Any

import numpy as np

from agentctl.agents.metrics import keys
from agentctl.agents.metrics.logger import Counter, MetricsLogger


class ReplayMeter:
    """Measures a replay buffer. An episode counts as stored while its last step is."""

    def __init__(self, buffer: Any, metrics: MetricsLogger) -> None:
        self.add_timer = metrics.timer(keys.REPLAY_ADD)
        self.sample_timer = metrics.timer(keys.REPLAY_SAMPLE)
        self._buffer = buffer
        self._steps_added = Counter(metrics, "replay_buffer/num_env_steps_added")
        self._steps_evicted = Counter(metrics, "replay_buffer/num_env_steps_evicted")
        self._episodes_added = Counter(metrics, "replay_buffer/num_episodes_added")
        self._episodes_evicted = Counter(metrics, "replay_buffer/num_episodes_evicted")
        self._episodes_stored = int(np.count_nonzero(buffer.dones))
        self._metrics = metrics
        self._samples = self._distinct_rows = self._rows = 0

    def adding(self, episode_ends: int) -> None:
        """Counts a step of all envs. Call it first, while the row that it replaces is there."""
        buffer = self._buffer
        self._steps_added.add(buffer.n_envs)
        if episode_ends:
            self._episodes_added.add(episode_ends)
            self._episodes_stored += episode_ends
        if buffer.full:
            evicted = int(np.count_nonzero(buffer.dones[buffer.pos]))
            self._steps_evicted.add(buffer.n_envs)
            self._episodes_evicted.add(evicted)
            self._episodes_stored -= evicted

    def drawn(self, rows: int, distinct_rows: int) -> None:
        """Counts a batch, in which some transitions may stand twice."""
        self._samples += 1
        self._rows += rows
        self._distinct_rows += distinct_rows

    def log_n_step(self, steps: float) -> None:
        self._metrics.log_value("replay_buffer/actual_n_step", steps)

    def report(self) -> dict[str, float]:
        values: dict[str, float] = {
            "num_env_steps_stored": self._buffer.size() * self._buffer.n_envs,
            "num_episodes_stored": self._episodes_stored,
        }
        if self._samples:
            drawn = self._add_to_lifetime("num_env_steps_sampled", self._rows)
            distinct = self._add_to_lifetime("num_env_steps_per_sample", self._distinct_rows)
            values["num_env_steps_per_sample"] = self._distinct_rows / self._samples
            values["env_step_utilization"] = self._distinct_rows / self._rows
            values["env_step_utilization_lifetime"] = distinct / drawn
            if getattr(self._buffer, "n_steps", 1) == 1:
                values["actual_n_step"] = 1
        self._samples = self._distinct_rows = self._rows = 0
        return {f"replay_buffer/{key}": value for key, value in values.items()}

    def _add_to_lifetime(self, name: str, count: int) -> float:
        key = f"replay_buffer/{name}_lifetime"
        self._metrics.log_value(key, count, reduce="lifetime_sum")
        return float(self._metrics.peek(key))
