"""Fills and samples SB3's replay buffer in place, with the same draws and far fewer calls."""

from time import perf_counter
from typing import Any

import numpy as np
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.type_aliases import ReplayBufferSamples

from agentctl.agents.engines.instrumentation import instrument_replay_buffer
from agentctl.agents.engines.learner_metrics import LearnerMeter
from agentctl.agents.sb3 import internals


class Replay:
    """Fills and samples any buffer through SB3's own methods. Batches come as arrays."""

    def __init__(self, model: Any, meter: LearnerMeter) -> None:
        self._model, self._buffer = model, model.replay_buffer
        self._buffer.to_torch = np.asarray
        instrument_replay_buffer(self._buffer, meter)

    def add(self, actions: np.ndarray, *results: Any) -> None:
        """Stores a step of all envs. `results` are what their `step` returned."""
        internals.store_transition(self._model, actions, *results)

    def sample(self, size: int) -> Any:
        return self._buffer.sample(size, self._model.get_vec_normalize_env())


class PlainReplay:
    """Writes and reads the buffer's arrays directly.

    It suits the usual case: one-step transitions that are stored as the model saw them.
    """

    def __init__(self, model: Any, meter: LearnerMeter) -> None:
        assert meter.replay
        self._model, self._buffer = model, model.replay_buffer
        self._learner_meter, self._meter = meter, meter.replay
        buffer = self._buffer
        # Two views of each array: shaped as the envs' steps are, and with a row per transition.
        spaces = model.observation_space, model.action_space, model.observation_space
        arrays = buffer.observations, buffer.actions, buffer.next_observations
        pairs = zip(arrays, spaces, strict=True)
        self._by_step = [
            array.reshape(buffer.rewards.shape + space.shape) for array, space in pairs
        ]
        self._by_row = [array.reshape(buffer.rewards.size, -1) for array in arrays]

    def add(
        self,
        actions: np.ndarray,
        observations: Any,
        rewards: np.ndarray,
        dones: np.ndarray,
        infos: list[dict[str, Any]],
    ) -> None:
        model, buffer, began = self._model, self._buffer, perf_counter()
        ends = dones.tolist()
        self._meter.adding(sum(ends))
        position, (obs, stored_actions, next_obs) = buffer.pos, self._by_step
        obs[position] = internals.last_obs(model)
        stored_actions[position] = actions
        next_obs[position] = observations
        buffer.rewards[position] = rewards
        # An unused row holds zeros already.
        if buffer.full or True in ends:
            buffer.dones[position] = dones
            if buffer.handle_timeout_termination:
                buffer.timeouts[position] = [info["TimeLimit.truncated"] for info in infos]
            for index in (index for index, done in enumerate(ends) if done):
                next_obs[position, index] = infos[index]["terminal_observation"]
        buffer.pos = (position + 1) % buffer.buffer_size
        buffer.full = buffer.full or buffer.pos == 0
        internals.set_last_obs(model, observations)
        self._meter.add_timer.add(perf_counter() - began)

    def sample(self, size: int) -> Any:
        buffer, began = self._buffer, perf_counter()
        rows = np.random.randint(0, buffer.size(), size)
        # With one env, SB3's draw of an env takes nothing from the generator.
        if buffer.n_envs > 1:
            rows = rows * buffer.n_envs + np.random.randint(0, buffer.n_envs, size)
        self._meter.drawn(rows)
        parts: Any = (
            *[array.take(rows, 0) for array in self._by_row],
            buffer.dones.take(rows) > buffer.timeouts.take(rows),
            buffer.rewards.take(rows),
        )
        seconds = perf_counter() - began
        self._meter.sample_timer.add(seconds)
        self._learner_meter.batches_built(size, seconds)
        return ReplayBufferSamples(*parts)


def replay_for(model: Any, meter: LearnerMeter) -> Replay | PlainReplay:
    is_plain = type(model.replay_buffer) is ReplayBuffer and not (
        model.replay_buffer.optimize_memory_usage or model.get_vec_normalize_env()
    )
    return (PlainReplay if is_plain else Replay)(model, meter)
