"""An evaluation whose episodes are shared among runners. They are those of one copy."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, Self

import torch

from agentctl.agents.collectors.runners.envs import shares_of
from agentctl.agents.collectors.runners.hosts import Host, ProcessHost
from agentctl.agents.collectors.runners.pool import RunnerPool, Work
from agentctl.agents.collectors.runners.service import SETUP_SECONDS, Alive, Request, Service
from agentctl.agents.events import Emit, Notice, Outcome, ShouldStop
from agentctl.agents.jobs.evaluation import BaseEvaluation, EvaluationJob
from agentctl.agents.sb3.checkpoints import SavedCheckpoint
from agentctl.agents.sb3.trained import TrainedAgent
from agentctl.agents.specs.evaluation import EvalSpec

# The models that play: none for a baseline, one, or several by name.
Trained = TrainedAgent | Mapping[str, "Trained"] | None
# Builds the evaluation that one process plays, from a spec and those models.
MakeJob = Callable[..., Any]


class SharedEpisodes:
    """Plays on a pool that is there already. A replacement plays what its runner still owed."""

    def __init__(
        self, spec: EvalSpec, trained: Trained, pool: RunnerPool, make_job: MakeJob = EvaluationJob
    ) -> None:
        self._spec, self._pool, self._make_job = spec, pool, make_job
        self.has_seen_non_finite = False
        # As arrays, since a pipe would share a tensor's memory.
        self._trained = _with_weights(trained, lambda tensor: tensor.cpu().numpy())

    def episodes(self, should_stop: ShouldStop) -> Iterator[Outcome]:
        count = min(len(self._pool), self._spec.protocol.episodes)
        if any(report.has_remembered for report in self._play(count, should_stop)) and count > 1:
            self._play(1, should_stop)
        return iter(self.outcomes)

    @property
    def outcomes(self) -> list[Outcome]:
        return [episode for own in self._played for episode in own]

    def _play(self, runner_count: int, should_stop: ShouldStop) -> list["_Report"]:
        self._shares = shares_of(self._spec.protocol.episodes, runner_count)
        self._played: list[list[Outcome]] = [[] for _ in self._shares]
        work = Work(
            self._request,
            lambda number, episode: self._played[number].append(episode),
            restore_timer="timers/restore_eval_env_runners",
        )
        reports = list(self._pool.run(work, should_stop).values())
        self.has_seen_non_finite = any(report.has_seen_non_finite for report in reports)
        return reports

    def close(self) -> None:
        pass

    def _request(self, number: int) -> Request | None:
        spec, protocol = self._spec, self._spec.protocol
        if number >= len(self._shares):
            return None
        share = self._shares[number]
        first = share.start + len(self._played[number])
        if not (left := share.stop - first):
            return None
        own = replace(protocol, seed=protocol.seed + first, episodes=left)
        width = min(left, -(-spec.n_envs // len(self._shares)))
        return partial(
            _play, self._make_job, replace(spec, protocol=own, n_envs=width), self._trained
        )


class RunnerEvaluation(BaseEvaluation):
    """An evaluation with a pool of runners of its own."""

    def __init__(
        self, spec: EvalSpec, trained: Trained, host: Host | None, make_job: MakeJob = EvaluationJob
    ) -> None:
        super().__init__(spec)
        self._trained, self._host, self._make_job = trained, host or ProcessHost(), make_job
        # One env here shows what is wrong with the request before anything is recorded.
        with closing(make_job(replace(spec, n_envs=1), trained)) as trial:
            self.placement = trial.placement

    @classmethod
    def from_checkpoint(
        cls, spec: EvalSpec, folder: Path | None, runner_host: Host | None = None
    ) -> Self:
        source = SavedCheckpoint.of_input(spec.model_input, folder)
        return cls(spec, TrainedAgent.saved_in(source) if source else None, runner_host)

    def run(self, folder: Path, emit: Emit, should_stop: ShouldStop) -> None:
        spec = self.spec
        pool = RunnerPool(
            spec, self._host, spec.env_runners, self.metrics, lambda text: emit(Notice(text))
        )
        with closing(pool):
            self._pool = pool
            self._shared = SharedEpisodes(spec, self._trained, pool, self._make_job)
            super().run(folder, emit, should_stop)

    def episodes(self, should_stop: ShouldStop) -> Iterator[Outcome]:
        return self._shared.episodes(should_stop)

    @property
    def has_seen_non_finite(self) -> bool:
        return self._shared.has_seen_non_finite

    def last_notices(self) -> list[str]:
        summary = self._pool.summary
        return [f"{summary} Their episodes were played again from the start."] if summary else []

    def close(self) -> None:
        pass


class _Report(NamedTuple):
    has_seen_non_finite: bool
    # Whether the env kept anything of its episodes, which the next runner's would have lacked.
    has_remembered: bool


def _with_weights(trained: Trained, convert: Callable[[Any], Any]) -> Trained:
    """Returns the models with each array of weights converted."""
    if isinstance(trained, TrainedAgent):
        return replace(trained, weights={k: convert(w) for k, w in trained.weights.items()})
    return trained and {name: _with_weights(each, convert) for name, each in trained.items()}


def _play(make_job: MakeJob, spec: EvalSpec, trained: Trained, service: Service) -> _Report:
    """A request to a runner, which plays the spec's episodes and sends each."""
    is_setting_up = True

    def is_cancelled() -> bool:
        nonlocal is_setting_up
        # The first message ends the grace for setting up.
        if service.is_message_due or is_setting_up:
            service.send(Alive())
            is_setting_up = False
        return service.is_cancelled

    service.send(Alive(SETUP_SECONDS))
    if engine := getattr(getattr(service.sampler, "envs", None), "engine", None):
        # The runner trains too, so this evaluation is a periodic one.
        make_job = partial(make_job, engine=engine)
    with closing(make_job(spec, _with_weights(trained, torch.tensor))) as job:
        for episode in job.episodes(is_cancelled):
            service.send(episode)
        service.send(Alive(SETUP_SECONDS))
        return _Report(job.has_seen_non_finite, job.has_remembered())
