"""The training and the evaluation of several agents whose envs are in runners."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any, Self

from agentctl.agents.collectors.runners.hosts import Host
from agentctl.agents.collectors.runners.pool import RunnerPool
from agentctl.agents.collectors.runners.seats import GameShare, RemoteCopies, RunnerSeatCollector
from agentctl.agents.collectors.seats.collector import SeatCollector
from agentctl.agents.collectors.seats.past import PastOpponents
from agentctl.agents.collectors.seats.trainee import Trainee
from agentctl.agents.events import Emit, ShouldStop
from agentctl.agents.jobs.multi_agent.evaluation import (
    MultiAgentEvaluation,
    cancel_notices,
    load_players,
)
from agentctl.agents.jobs.multi_agent.resumption import MultiAgentState
from agentctl.agents.jobs.multi_agent.training import MultiAgentTraining
from agentctl.agents.jobs.runners.evaluation import RunnerEvaluation
from agentctl.agents.jobs.runners.hosting import training_runners, with_restarts
from agentctl.agents.specs.evaluation import EvalSpec
from agentctl.agents.specs.recipes import Placement
from agentctl.agents.specs.training import TrainSpec


class RunnerSeatTraining(MultiAgentTraining):
    """The runners hold only envs. The one copy in this process gives the agents' spaces."""

    def __init__(
        self,
        spec: TrainSpec,
        checkpoint_folder: Path | None,
        inputs: Mapping[str, Path] = {},
        runner_host: Host | None = None,
    ) -> None:
        self._host = runner_host
        super().__init__(spec, checkpoint_folder, inputs)
        self._copies.close()

    def run(self, folder: Path, emit: Emit, should_stop: ShouldStop) -> None:
        make = partial(GameShare, self.spec)
        with training_runners(
            self.spec, self._host, self.metrics, emit, make=make, seed=self._seed
        ) as self._pool:
            super().run(folder, emit, should_stop)

    def _local_count(self) -> int:
        return 1

    def _seat(self, trainees: list[Trainee], past: PastOpponents) -> SeatCollector:
        spec, metrics = self.spec, self.metrics
        copies = RemoteCopies(spec, self._pool, metrics)
        return RunnerSeatCollector(spec, copies, trainees, self._lineups, past, metrics)

    def _state(self, collector: SeatCollector) -> MultiAgentState:
        return _SeatState(self.spec, collector, self.placement, self._pool)


class RunnerSeatEvaluation(RunnerEvaluation):
    """An evaluation whose runners each play some episodes, with all of the players."""

    @classmethod
    def from_checkpoints(
        cls,
        spec: EvalSpec,
        folder: Path | None,
        inputs: Mapping[str, Path] = {},
        runner_host: Host | None = None,
    ) -> Self:
        return cls(spec, load_players(spec, folder, inputs), runner_host, _local_evaluation)

    def last_notices(self) -> list[str]:
        return [*super().last_notices(), *cancel_notices(self.spec, self._shared.outcomes)]


def _local_evaluation(spec: EvalSpec, players: Mapping[str, Any]) -> MultiAgentEvaluation:
    return MultiAgentEvaluation(spec, **players)


class _SeatState(MultiAgentState):
    """A training's state, which also says whether a runner has been replaced."""

    def __init__(
        self, spec: TrainSpec, collector: SeatCollector, placement: Placement, pool: RunnerPool
    ) -> None:
        super().__init__(spec, collector, placement)
        self._pool = pool

    def save(self, *, is_between_rollouts: bool) -> dict[str, Any]:
        return with_restarts(super().save(is_between_rollouts=is_between_rollouts), self._pool)
