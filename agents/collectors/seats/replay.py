"""A policy's replay buffer: SB3's own, with a row for each transition of any of its agents."""

from dataclasses import dataclass
from time import perf_counter
from typing import Any

import numpy as np
from gymnasium import spaces

from agentctl.agents.collectors.seats.envs import TERMINATED, AgentStep
from agentctl.agents.collectors.seats.replay_metrics import AgentReplayMeter
from agentctl.agents.collectors.seats.trainee import write_observation
from agentctl.agents.engines.fast.buffers.priorities import CompiledPriorities
from agentctl.agents.engines.fast.buffers.replay import Batch, by_key
from agentctl.agents.engines.fast.compiler.language import zeros
from agentctl.agents.engines.fast.compiler.program import Program
from agentctl.agents.engines.fast.kernels.batches import gather
from agentctl.agents.engines.fast.networks.noise import ReplayRows
from agentctl.agents.engines.fast.networks.observations import Observations
from agentctl.agents.metrics import keys
from agentctl.agents.metrics.logger import MetricsLogger
from agentctl.agents.sb3.checkpoints import PolicyParts


@dataclass
class Transition:
    """A decision, and the discounted rewards of so many `steps` since."""

    observation: Any
    # Discrete, or from -1 to 1.
    action: Any
    reward: float = 0.0
    discount: float = 1.0
    steps: int = 0

    def add(self, reward: float, gamma: float) -> None:
        self.reward += self.discount * reward
        self.discount *= gamma
        self.steps += 1


def add_columns(model: Any) -> None:
    """Gives the buffer the further arrays that are used here. A checkpoint saves them too."""
    buffer = model.replay_buffer
    rows = buffer.buffer_size
    if isinstance(model.action_space, spaces.Discrete):
        buffer.next_masks = np.zeros((rows, int(model.action_space.n)), bool)
    buffer.discounts = np.zeros(rows, np.float32)
    # The number of its agent, of that agent's episode, of its steps, and if it is the last.
    buffer.origins = np.zeros((rows, 4), np.int64)


class AgentReplay:
    """Writes a policy's transitions into its buffer, and draws them into `batch`."""

    def __init__(
        self,
        parts: PolicyParts,
        observations: Observations,
        metrics: MetricsLogger,
        priorities: CompiledPriorities | None,
    ) -> None:
        model, self._priorities = parts.model, priorities
        self._buffer = buffer = model.replay_buffer
        self._numbers = {agent: number for number, agent in enumerate(parts.agents)}
        self.meter = AgentReplayMeter(parts, metrics)
        self._adding, self._sampling = map(metrics.timer, (keys.REPLAY_ADD, keys.REPLAY_SAMPLE))
        self.batch = batch = Batch(model, observations, priorities)
        self._uniform = ReplayRows(model.batch_size, 1)
        self._rows = priorities.rows if priorities else self._uniform.values
        self._views, self._next_views = (
            arrays if isinstance(arrays, dict) else {None: arrays}
            for arrays in (buffer.observations, buffer.next_observations)
        )
        pairs = [
            *by_key(observations.columns(batch.observations), buffer.observations),
            *by_key(observations.columns(batch.next_observations), buffer.next_observations),
            (batch.actions, buffer.actions),
            (batch.rewards, buffer.rewards),
            (batch.dones, buffer.dones),
            (batch.discounts, buffer.discounts),
        ]
        if hasattr(buffer, "next_masks"):
            batch.next_masks = zeros(model.batch_size, buffer.next_masks.shape[1])
            pairs.append((batch.next_masks, buffer.next_masks))
        with Program() as self._gather:
            for ours, theirs in pairs:
                tables = ours.reshape(len(ours), -1), theirs.reshape(len(theirs), -1)
                gather(*tables, self._rows, np.zeros(1, np.int64))

    def next_episode(self) -> int:
        return int(self._buffer.origins[: self._buffer.size(), 1].max(initial=-1)) + 1

    def add(self, transition: Transition, after: AgentStep, episode: int) -> None:
        buffer, began, row = self._buffer, perf_counter(), self._buffer.pos
        agent, is_last = self._numbers[after.agent], bool(after.ended_by) and transition.steps == 1
        self.meter.adding(agent, is_last=is_last)
        write_observation(self._views, row, transition.observation)
        is_terminal = after.ended_by == TERMINATED
        # What follows a terminal state counts for nothing, but has to be a valid input.
        following = transition.observation if is_terminal else after.observation
        write_observation(self._next_views, row, following)
        if self.batch.next_masks is not None:
            buffer.next_masks[row] = True if after.mask is None else after.mask
        buffer.actions[row], buffer.rewards[row] = transition.action, transition.reward
        buffer.dones[row], buffer.discounts[row] = is_terminal, transition.discount
        buffer.origins[row] = agent, episode, transition.steps, is_last
        buffer.pos = (row + 1) % buffer.buffer_size
        buffer.full |= buffer.pos == 0
        self._adding.add(perf_counter() - began)

    def sample(self, new_rows: int) -> None:
        """Fills the batch. The last rollout has added `new_rows`."""
        began = perf_counter()
        if self._priorities:
            self._priorities.draw(new_rows)
        else:
            self._uniform.draw(self._buffer.size())
        self._gather.run()
        self.meter.drawn(self._rows)
        self._sampling.add(perf_counter() - began)
