"""All logged steps in a few arrays, and the batches that are gathered from them."""

import math
from collections.abc import Iterable, Sequence
from itertools import accumulate
from typing import Any

import numpy as np
from gymnasium import Space

from agentctl.agents.connectors.finite import is_finite
from agentctl.agents.datasets.reader import Episode
from agentctl.agents.engines.fast.buffers.replay import Batch
from agentctl.agents.engines.fast.compiler.program import Program
from agentctl.agents.engines.fast.kernels.batches import gather
from agentctl.agents.engines.fast.networks.noise import ReplayRows
from agentctl.agents.engines.fast.networks.observations import Observations
from agentctl.agents.envs import layouts
from agentctl.agents.errors import SpecError
from agentctl.agents.sb3.machine.sizes import memory_bytes

# The share of the machine's memory that a table may take.
MAX_MEMORY_SHARE = 0.5


def check_size(steps: int, episodes: int, observations: Space[Any], actions: Space[Any]) -> None:
    """Raises if the table of so many steps would pass the limit."""
    row_bytes = Observations(observations).width * _stored_type(observations).itemsize
    size = (steps + episodes) * row_bytes + steps * (4 * math.prod(actions.shape or ()) + 16)
    if size > (limit := MAX_MEMORY_SHARE * memory_bytes()):
        raise SpecError(
            f"These {steps:,} steps would take {size / 1e9:,.1f} GB, and the limit is half of this "
            f"machine's memory, {limit / 1e9:,.1f} GB. Use fewer episodes."
        )


class Table:
    """The steps to learn from, then the held-out ones, and then each episode's last observation.

    A step's target is `rewards + discounts * value(observations[following])`. It looks one step
    ahead, or with `whole_returns` to the end of its episode. Only a truncated end is bootstrapped.
    """

    def __init__(
        self,
        model: Any,
        episodes: Iterable[Episode],
        lengths: Sequence[int],
        held_out: np.ndarray,
        *,
        whole_returns: bool,
    ) -> None:
        """`held_out` has a flag for each episode."""
        self.size, counts = sum(lengths), np.array(lengths)
        self.training_size = int(counts[~held_out].sum())
        order, starts = np.argsort(held_out, kind="stable"), np.zeros(len(counts), np.int64)
        starts[order] = np.cumsum(counts[order]) - counts[order]
        layout = Observations(space := model.observation_space)
        self.observations = np.zeros((self.size + len(counts), layout.width), _stored_type(space))
        self.actions = np.zeros((self.size, math.prod(model.action_space.shape)), np.float32)
        self.rewards, self.discounts = np.zeros((2, self.size), np.float32)
        self.following = np.zeros(self.size, np.int64)
        for index, (start, episode) in enumerate(zip(starts.tolist(), episodes, strict=True)):
            count, last = len(episode.rewards), self.size + index
            if not is_finite(episode[:3]):
                raise SpecError("A connector has made NaN or infinity of the data. Fix it.")
            rows, steps = (
                np.zeros((count + 1, layout.width), np.float32),
                slice(start, start + count),
            )
            layout.writer(rows)(episode.observations)
            self.observations[steps], self.observations[last] = rows[:-1], rows[-1]
            self.actions[steps] = episode.actions.reshape(count, self.actions.shape[1])
            fill = self._fill_returns if whole_returns else self._fill_transitions
            fill(steps, last, episode, model.gamma)

    def _fill_transitions(self, steps: slice, last: int, episode: Episode, gamma: float) -> None:
        self.rewards[steps], self.discounts[steps] = episode.rewards, gamma
        self.following[steps] = [*range(steps.start + 1, steps.stop), last]
        if episode.is_terminated:
            self.discounts[steps.stop - 1] = 0

    def _fill_returns(self, steps: slice, last: int, episode: Episode, gamma: float) -> None:
        backwards = episode.rewards[::-1].tolist()
        returns = accumulate(backwards, lambda later, reward: reward + gamma * later)
        self.rewards[steps], self.following[steps] = list(returns)[::-1], last
        if not episode.is_terminated:
            self.discounts[steps] = np.cumprod(np.full(len(backwards), gamma))[::-1]


class Batches:
    """Fills one batch, again and again."""

    def __init__(self, table: Table, batch: Batch) -> None:
        self._table, size = table, len(batch.rewards)
        self._rows, self._following = ReplayRows(size, 1), np.zeros(size, np.int64)
        rows, start = self._rows.values, np.zeros(1, np.int64)
        with Program() as self._gather:
            gather(batch.observations, table.observations, rows, start)
            gather(batch.next_observations, table.observations, self._following, start)
            gather(batch.actions, table.actions, rows, start)
            gather(batch.rewards[:, None], table.rewards[:, None], rows, start)
            gather(batch.discounts[:, None], table.discounts[:, None], rows, start)

    def draw(self) -> None:
        self._rows.draw(self._table.training_size)
        self._fill()

    def held_out(self) -> Iterable[int]:
        """Fills the batch with the held-out steps in turn, and yields how many rows count."""
        rows, end = self._rows.values, self._table.size
        for first in range(self._table.training_size, end, len(rows)):
            rows[...] = np.minimum(np.arange(first, first + len(rows)), end - 1)
            self._fill()
            yield min(len(rows), end - first)

    def _fill(self) -> None:
        self._table.following.take(self._rows.values, out=self._following, mode="clip")
        self._gather.run()


def _stored_type(space: Space[Any]) -> np.dtype[Any]:
    """Bytes stay bytes, and all else becomes float32. A row has an image's bytes packed already."""
    if Observations(space).images:
        return np.dtype(np.float32)
    common = np.result_type(*(str(leaf.dtype) for _, leaf in layouts.leaves(space)))
    return common if common.kind in "iu" and common.itemsize == 1 else np.dtype(np.float32)
