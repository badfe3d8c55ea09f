"""Copies between SB3's rollout buffer and the table of steps that the kernels read."""

from typing import Any

import numpy as np

from agentctl.agents.engines.fast.buffers import memories
from agentctl.agents.engines.fast.buffers.replay import by_key
from agentctl.agents.engines.fast.buffers.rollout import VectorRollout
from agentctl.agents.engines.fast.compiler.program import Program
from agentctl.agents.engines.fast.kernels.advantages import explained_variance
from agentctl.agents.engines.fast.networks.actor_critic import ActorCritic
from agentctl.agents.engines.idle_rows import flatten_rollout
from agentctl.agents.sb3 import internals


class RolloutTable(VectorRollout):
    """A table of steps whose contents come from SB3's buffer, where callbacks can change them."""

    def __init__(self, networks: ActorCritic) -> None:
        super().__init__(networks)
        steps, n_envs = networks.rollout, networks.model.n_envs

        def by_step(column: np.ndarray) -> np.ndarray:
            return column.reshape(len(column) // n_envs, n_envs, *column.shape[1:])

        self._rewards = by_step(steps.rewards)[1:]
        self._values, self._final_values = by_step(steps.values)[:-1], by_step(steps.values)[-1]
        names = ["actions", "values", "log_probs", "advantages", "returns"]
        self._columns = {name: by_step(getattr(steps, name))[:-1] for name in names}
        if networks.has_masks:
            self._columns["action_masks"] = by_step(steps.masks)[:-1]
        columns = networks.observations.columns(steps.observations)
        self._observations = {key: by_step(column)[:-1] for key, column in columns.items()}
        self._memory = by_step(steps.memory)[:-1] if networks.has_memory else None
        with Program() as self._explain:
            known = steps.values[: self.size], steps.returns[: self.size]
            explained_variance(networks.explained_variance, *known)

    def estimate_for(self, buffer: Any, last_values: np.ndarray, dones: np.ndarray) -> None:
        """Fills in the buffer's advantages and returns."""
        self._rewards[...], self._values[...] = buffer.rewards, buffer.values
        self._final_values[...] = last_values
        self.dones[:-1], self.dones[-1] = buffer.episode_starts[1:], dones
        self.estimate_advantages()
        buffer.advantages[...] = self._columns["advantages"]
        buffer.returns = self._columns["returns"].copy()

    def show_in(self, buffer: Any, dones: np.ndarray) -> None:
        """Fills the buffer with a rollout that was gathered into the table."""
        buffer.reset()
        for ours, theirs in [*self._beside(buffer), (self._rewards, buffer.rewards)]:
            theirs[...] = ours.reshape(theirs.shape)
        buffer.episode_starts[0] = internals.last_episode_starts(self._model)
        buffer.episode_starts[1:] = dones[:-1]
        if self._memory is not None:
            states = memories.from_rows(self._model, self._memory)
            for name, state in zip(memories.IN_BUFFER, states, strict=True):
                getattr(buffer, name)[...] = state
        buffer.pos, buffer.full = buffer.buffer_size, True
        internals.set_last_episode_starts(self._model, dones[-1].copy())

    def take_from(self, buffer: Any) -> None:
        """Takes all that an update reads. It leaves the buffer flat, as SB3's update does."""
        if self._memory is None:
            flatten_rollout(buffer)
        else:
            self._take_memory(buffer, self._memory)
        for ours, theirs in self._beside(buffer):
            by_env = ours.swapaxes(0, 1)
            by_env[...] = theirs.reshape(by_env.shape)
        self._explain.run()

    def _take_memory(self, buffer: Any, memory: np.ndarray) -> None:
        if not buffer.generator_ready:
            # Its first batch makes it flat, and draws a number that the update is yet to draw.
            generator = np.random.get_state()
            next(buffer.get(1))
            np.random.set_state(generator)
        n_steps, n_envs = memory.shape[:2]
        states = [
            getattr(buffer, name).reshape(n_envs, n_steps, -1, self._model.policy.lstm_output_dim)
            for name in memories.IN_BUFFER
        ]
        starts = buffer.episode_starts.reshape(n_envs, n_steps).T
        memories.to_rows(memory, [state.transpose(1, 2, 0, 3) for state in states], starts)

    def _beside(self, buffer: Any) -> list[tuple[np.ndarray, np.ndarray]]:
        """Returns each column that an update reads, with the buffer's array of the same."""
        pairs = by_key(self._observations, buffer.observations)
        return pairs + [(ours, getattr(buffer, name)) for name, ours in self._columns.items()]
