"""The evaluation job. A periodic evaluation during training is this same job."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from itertools import islice
from pathlib import Path
from time import perf_counter
from typing import Any, Self

from agentctl.agents.connectors.base import Context
from agentctl.agents.connectors.pipelines import Pipelines
from agentctl.agents.engines.actors import Actor, GreedyActor, RandomActor
from agentctl.agents.engines.fast.compiler.waiting import reporting_compiles
from agentctl.agents.engines.fast.versions import kernels_version
from agentctl.agents.engines.selection import build_actor, choose_for_acting, choose_for_baseline
from agentctl.agents.envs.env_engine import EnvEngine
from agentctl.agents.envs.factory import make_batch, make_env, time_limit
from agentctl.agents.envs.monitors import Env, EpisodeMonitor
from agentctl.agents.envs.notices import env_notices
from agentctl.agents.envs.probes.independence import NotIndependent
from agentctl.agents.envs.state.module_state import untouched_modules
from agentctl.agents.envs.state.random_state import separate_randomness
from agentctl.agents.errors import SpecError
from agentctl.agents.events import (
    Emit,
    EpisodeEnded,
    MetricsReported,
    Notice,
    Outcome,
    Progress,
    ShouldStop,
)
from agentctl.agents.jobs.baselines.actor import BaselineActor
from agentctl.agents.jobs.baselines.playback import Baseline, CheckedRule, Evaluation
from agentctl.agents.jobs.batch_episodes import BatchPlayer
from agentctl.agents.jobs.dataset_writer import DatasetWriter
from agentctl.agents.jobs.episodes import ConnectedActor, EpisodePlayer
from agentctl.agents.jobs.watchers import Trace, Video, WatchedMonitor, Watcher
from agentctl.agents.metrics import keys
from agentctl.agents.metrics.episodes import EpisodeMetrics
from agentctl.agents.metrics.logger import MetricsLogger
from agentctl.agents.sb3.checkpoints import SavedCheckpoint
from agentctl.agents.sb3.machine.devices import choose_device, using_threads
from agentctl.agents.sb3.models import build_pipelines, build_policy
from agentctl.agents.sb3.spaces import fit_to_model
from agentctl.agents.sb3.trained import TrainedAgent
from agentctl.agents.specs.algorithms import MASKS
from agentctl.agents.specs.combinations import BATCH, TAKES_ENV, conflict
from agentctl.agents.specs.evaluation import EvalSpec, evaluation_width
from agentctl.agents.specs.recipes import Placement

# The envs whose copies this process has seen to differ, so that no later evaluation tries again.
_not_independent: set[str] = set()


def build_player(
    spec: EvalSpec,
    trained: TrainedAgent | None,
    envs: Sequence[Env],
    metrics: MetricsLogger,
    baseline: Actor | None = None,
) -> tuple[ConnectedActor, Placement]:
    """Returns what plays a spec's episodes: its model, a built-in baseline, or else `baseline`."""
    device = choose_device(spec.device, spec.agent.policy if spec.agent else "Mlp")
    env = envs[0]
    n_envs, has_masks = len(envs), env.has_wrapper_attr(MASKS)
    if spec.agent is None or trained is None:
        context = Context(
            env.observation_space, env.action_space, n_envs, 1.0, None, False, metrics
        )
        engine = choose_for_baseline(spec.engine).name
        if baseline is None:
            is_greedy = spec.baseline == "greedy"
            baseline = GreedyActor(envs) if is_greedy else RandomActor(env.action_space, n_envs)
        player = ConnectedActor(baseline, Pipelines([], context, for_model=False), has_masks)
        return player, Placement(engine, device, 1)
    pipelines = build_pipelines(spec.agent, env, n_envs, time_limit(env), metrics, training=False)
    fit_to_model(pipelines, trained.spaces, spec.environment.id)
    uses_masks = spec.agent.uses_masks
    if uses_masks and not has_masks:
        raise SpecError(
            f"The model needs an env with {MASKS}(), and {spec.environment.id} has none."
        )
    pipelines.load_state(trained.connector_state)
    policy = build_policy(spec.agent, pipelines, trained.weights, device)
    engine, reason = choose_for_acting(spec.engine, spec.agent.algo, policy)
    actor = build_actor(
        engine,
        spec.agent.algo,
        policy,
        n_envs,
        deterministic=spec.protocol.deterministic,
        exploration_rate=trained.exploration_rate,
        has_masks=uses_masks,
    )
    placement = Placement(engine, device, 1, reason, kernels_version(engine))
    return ConnectedActor(actor, pipelines, uses_masks), placement


class BaseEvaluation(ABC):
    """Reports the episodes that a subclass plays."""

    placement: Placement

    def __init__(self, spec: EvalSpec) -> None:
        self.spec, self.metrics = spec, MetricsLogger()
        self.notices = env_notices(spec.environment)
        self._rule: CheckedRule | None = None

    @abstractmethod
    def episodes(self, should_stop: ShouldStop) -> Iterator[Outcome]: ...

    @property
    @abstractmethod
    def has_seen_non_finite(self) -> bool: ...

    def last_notices(self) -> list[str]:
        return self._rule.notices if self._rule else []

    def _own_baseline(self, stand_in: Baseline | None) -> Baseline | None:
        """Returns the user's baseline if the spec names one, unless something stands in for it."""
        if self.spec.own_baseline and not stand_in:
            self._rule = CheckedRule(self.spec.own_baseline)
        return stand_in or self._rule

    def _checked(
        self,
        episodes: Iterator[Outcome],
        evaluate: Callable[[Baseline], Evaluation],
        should_stop: ShouldStop,
    ) -> Iterator[Outcome]:
        """Returns the episodes, which raise at their end if a baseline has changed the env."""
        if self._rule is None:
            return episodes
        return self._rule.checked(episodes, self.spec.protocol.episodes, evaluate, should_stop)

    @property
    def _has_baseline_remembered(self) -> bool:
        return bool(self._rule and self._rule.has_shared_state())

    def run(self, folder: Path, emit: Emit, should_stop: ShouldStop) -> None:
        with reporting_compiles(emit, should_stop):
            self._run(emit, should_stop)

    def _run(self, emit: Emit, should_stop: ShouldStop) -> None:
        protocol, metrics, began = self.spec.protocol, self.metrics, perf_counter()
        episodes = EpisodeMetrics(metrics, "env_runners")
        steps = capped = 0
        for text in self.notices:
            emit(Notice(text))
        emit(Progress(0, protocol.episodes, 0, None))
        for done, episode in enumerate(self.episodes(should_stop), start=1):
            steps += episode.length
            if episode.ended_by == "capped":
                capped += 1
            episodes.add(episode)
            emit(EpisodeEnded.at(steps, episode))
            recent = episodes.mean_return, episodes.measures.success_rate
            emit(Progress(done, protocol.episodes, steps, *recent))
        timers = metrics.timer_totals() | {keys.WALL: (perf_counter() - began, 1)}
        emit(MetricsReported(steps, metrics.reduce(), timers))
        for text in (*episodes.measures.last_warnings(), *self.last_notices()):
            emit(Notice(text))
        if self.has_seen_non_finite:
            emit(Notice("Observations held NaN or infinity, so some actions meant nothing."))
        if capped:
            emit(
                Notice(
                    f"{capped} of {protocol.episodes} episodes were cut off at "
                    f"{protocol.max_steps:,} steps. eval --max-steps sets that cap."
                )
            )


class EvaluationJob(BaseEvaluation):
    """One evaluation. Building it checks the request, and raises SpecError for what is wrong."""

    def __init__(
        self,
        spec: EvalSpec,
        trained: TrainedAgent | None,
        video: Path | None = None,
        trace: Path | None = None,
        watchers: Sequence[Watcher] = (),
        dataset: Path | None = None,
        stand_in: Baseline | None = None,
        engine: EnvEngine | None = None,
    ) -> None:
        """Only a periodic evaluation gets an `engine`. Any other plays the env's own Python."""
        super().__init__(spec)
        self._stand_in, self._engine = stand_in, engine
        seed = spec.protocol.seed
        self._watchers = list(watchers)
        if trace:
            self._watchers.append(Trace(trace, seed))
        if video:
            self._watchers.append(Video(video, seed, partial(make_env, spec.environment)))
        self._dataset = DatasetWriter(dataset, spec) if dataset else None
        self._watchers += [self._dataset] if self._dataset else []
        monitor = (
            partial(WatchedMonitor, watchers=self._watchers) if self._watchers else EpisodeMonitor
        )
        self._monitor = partial(monitor, info=spec.info)
        self._rendering = {"render_mode": "rgb_array"} if video else {}
        self._trained, self._resources = trained, ExitStack()
        # What a watcher has written cannot be taken back, should the copies prove to differ.
        is_alone = not spec.environment.is_well_known and (
            bool(self._watchers) or spec.environment.identifier in _not_independent
        )
        try:
            # The user's baseline may keep anything in its module, so it gets one env.
            self._set_up(1 if is_alone or spec.own_baseline else spec.n_envs)
        except NotIndependent:
            self._set_up_alone()

    @classmethod
    def from_checkpoint(cls, spec: EvalSpec, folder: Path | None, **outputs: Any) -> Self:
        """The job for the checkpoint in `folder`, the spec's model input. A baseline has none."""
        source = SavedCheckpoint.of_input(spec.model_input, folder)
        return cls(spec, TrainedAgent.saved_in(source) if source else None, **outputs)

    def run(self, folder: Path, emit: Emit, should_stop: ShouldStop) -> None:
        if self._dataset:
            self._dataset.run_id = folder.name
        super().run(folder, emit, should_stop)

    def last_notices(self) -> list[str]:
        written = [f"The episodes are the dataset {self._dataset.folder}."] if self._dataset else []
        return [*super().last_notices(), *written]

    def episodes(self, should_stop: ShouldStop) -> Iterator[Outcome]:
        with ExitStack() as during:
            during.enter_context(separate_randomness(self.spec.protocol.seed))
            during.enter_context(using_threads(self.placement.threads))
            for watcher in self._watchers:
                during.callback(watcher.close)
            for episode in self._checked(self._outcomes(should_stop), self._with, should_stop):
                for watcher in self._watchers:
                    watcher.ended(episode)
                yield episode

    def has_remembered(self) -> bool:
        """Whether the episodes, once they are played, have left their mark on the env."""
        with separate_randomness(self.spec.protocol.seed):
            return self._has_baseline_remembered or self._episodes.has_remembered()

    @property
    def has_seen_non_finite(self) -> bool:
        return self._episodes.has_seen_non_finite

    def close(self) -> None:
        self._resources.close()

    def _with(self, stand_in: Baseline) -> "EvaluationJob":
        return EvaluationJob(self.spec, None, stand_in=stand_in)

    def _outcomes(self, should_stop: ShouldStop) -> Iterator[Outcome]:
        played = 0
        try:
            for episode in self._episodes.play(self._player, self.metrics, should_stop):
                played += 1
                yield episode
        except NotIndependent:
            self._set_up_alone()
            # Those so far were seen to be the first of one copy, which has to play them again.
            episodes = self._episodes.play(self._player, self.metrics, should_stop)
            yield from islice(episodes, played, None)

    def _set_up_alone(self) -> None:
        _not_independent.add(self.spec.environment.identifier)
        self.close()
        self._set_up(1)

    def _make_episodes(self, most_envs: int) -> EpisodePlayer:
        env, protocol = self.spec.environment, self.spec.protocol
        if env.batch:
            # Its episodes may depend on its width, so that follows from the protocol alone.
            batch = make_batch(env, evaluation_width(protocol.episodes, None), **self._rendering)
            return BatchPlayer(batch, self._monitor, protocol)
        make = partial(make_env, env, self._monitor, **self._rendering)
        return EpisodePlayer(
            make,
            protocol,
            most_envs,
            is_well_known=env.is_well_known,
            forgets=env.forgets,
            engine=self._engine,
        )

    def _set_up(self, most_envs: int) -> None:
        spec = self.spec
        with ExitStack() as resources, separate_randomness(spec.protocol.seed):
            resources.enter_context(untouched_modules())
            self._episodes = self._make_episodes(most_envs)
            resources.callback(self._episodes.close)
            if self._dataset:
                self._dataset.check_spaces(self._episodes.envs[0])
            baseline = self._own_baseline(self._stand_in)
            if self._rule and self._rule.takes_env and spec.environment.batch:
                raise conflict(TAKES_ENV, BATCH)
            actor = BaselineActor(baseline, self._episodes) if baseline else None
            self._player, self.placement = build_player(
                spec, self._trained, self._episodes.envs, self.metrics, actor
            )
            if self._dataset and spec.agent and self._player.pipelines.gives_fractions:
                raise SpecError(
                    f"This model gives {spec.environment.id} fractions, which a dataset in its "
                    "action space cannot hold. A model that is trained anew rounds them."
                )
            self._resources = resources.pop_all()
