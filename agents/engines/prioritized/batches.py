"""Gathers given rows of a replay buffer. SB3's own method takes positions, and draws the envs."""

from itertools import accumulate, repeat
from operator import mul
from typing import Any

import numpy as np
from stable_baselines3.common.type_aliases import DictReplayBufferSamples, ReplayBufferSamples

from agentctl.agents.engines.instrumentation import wrap_method
from agentctl.agents.engines.prioritized.priorities import Priorities
from agentctl.agents.metrics.replay import ReplayMeter


def sample_by_priority(buffer: Any, priorities: Priorities, meter: ReplayMeter) -> None:
    """Makes the buffer's `sample` return the rows that `priorities` draws."""

    def sample(original: Any, batch_size: int, env: Any = None) -> Any:
        priorities.draw()
        meter.drawn(len(priorities.rows), len(set(priorities.rows.tolist())))
        return gather_rows(buffer, priorities.rows, env)

    wrap_method(buffer, "sample", sample)


def gather_rows(buffer: Any, rows: np.ndarray, scaling: Any) -> Any:
    """The batch as SB3 would give it. `scaling` acts as a VecNormalize, or is None."""
    first, envs = np.divmod(rows, buffer.n_envs)
    n_steps = getattr(buffer, "n_steps", 1)
    positions = (first[:, None] + np.arange(n_steps)) % buffer.buffer_size
    rewards = buffer.rewards[positions, envs[:, None]]
    if scaling is not None:
        rewards = scaling.normalize_reward(rewards).astype(np.float32)
    last, discounts = first, None
    if n_steps > 1:
        # A return ends with its episode, and at the newest row, after which the oldest stands.
        is_end = (buffer.dones[positions, envs[:, None]] > 0) | (
            positions == (buffer.pos - 1) % buffer.buffer_size
        )
        is_end[:, -1] = True
        offsets = is_end.argmax(axis=1)
        powers = discount_powers(buffer.gamma, n_steps)
        shares = powers[:-1] * (np.arange(n_steps) <= offsets[:, None])
        rewards = (rewards * shares).sum(axis=1, keepdims=True)
        last, discounts = (first + offsets) % buffer.buffer_size, powers[offsets + 1, None]

    def observations(stored: Any, at: np.ndarray) -> Any:
        is_dict = isinstance(stored, dict)
        found = {k: v[at, envs] for k, v in stored.items()} if is_dict else stored[at, envs]
        found = found if scaling is None else scaling.normalize_obs(found)
        return (
            {k: buffer.to_torch(v) for k, v in found.items()} if is_dict else buffer.to_torch(found)
        )

    kind = DictReplayBufferSamples if isinstance(buffer.observations, dict) else ReplayBufferSamples
    dones = buffer.dones[last, envs] * (1 - buffer.timeouts[last, envs])
    return kind(
        observations=observations(buffer.observations, first),
        actions=buffer.to_torch(buffer.actions[first, envs]),
        next_observations=observations(buffer.next_observations, last),
        dones=buffer.to_torch(dones[:, None]),
        rewards=buffer.to_torch(rewards),
        discounts=None if discounts is None else buffer.to_torch(discounts),
    )


def discount_powers(gamma: float, highest: int) -> np.ndarray:
    """gamma ** 0 to gamma ** highest, as products. NumPy's `power` rounds by the processor."""
    return np.fromiter(accumulate(repeat(float(gamma), highest), mul, initial=1.0), np.float32)
