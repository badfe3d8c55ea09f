"""Plays a protocol's episodes on one batch, in rounds of one episode for each copy."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from agentctl.agents.envs.batches.base import Batch
from agentctl.agents.envs.batches.one_copy import OneCopy, Round
from agentctl.agents.envs.monitors import Env, EpisodeMonitor, RawRewardMonitor
from agentctl.agents.events import Outcome, ShouldStop
from agentctl.agents.jobs.episodes import ConnectedActor, EpisodePlayer
from agentctl.agents.metrics.logger import MetricsLogger
from agentctl.agents.specs.evaluation import Protocol


class BatchPlayer(EpisodePlayer):
    """Each round starts from a reset with the seed of its first episode.

    Taking the episodes that end first would favour short ones, so a copy's later ones never count.
    """

    def __init__(
        self,
        batch: Batch,
        monitor: Callable[[Env, RawRewardMonitor], EpisodeMonitor],
        protocol: Protocol,
    ) -> None:
        self._round, self._whole = Round(batch), protocol
        count = min(batch.n_envs, protocol.episodes)
        copies = (RawRewardMonitor(OneCopy(self._round, index)) for index in range(count))
        monitors = (monitor(copy, copy) for copy in copies)
        super().__init__(monitors.__next__, protocol, count, is_well_known=True)

    def play(
        self, player: ConnectedActor, metrics: MetricsLogger, should_stop: ShouldStop
    ) -> Iterator[Outcome]:
        whole, width = self._whole, len(self.envs)
        for first in range(0, whole.episodes, width):
            count = min(width, whole.episodes - first)
            self._protocol = replace(whole, seed=whole.seed + first, episodes=count)
            yield from self._play(player, metrics, should_stop)

    def _before_steps(self, actions: Any) -> None:
        self._round.step(self._playing, [actions[slot] for slot in self._playing])
