"""The training of one agent: builds its envs, connectors and model, and picks an engine."""

from collections.abc import Mapping

from gymnasium import spaces
from stable_baselines3.common.vec_env import VecEnv

from agentctl.agents.collectors.runners.hosts import ProcessHost
from agentctl.agents.collectors.runners.pool import RunnerPool
from agentctl.agents.collectors.vector.off_policy import OffPolicyCollector
from agentctl.agents.collectors.vector.on_policy import OnPolicyCollector
from agentctl.agents.connectors.connected_envs import ConnectedEnvs
from agentctl.agents.connectors.finite import FiniteCheck
from agentctl.agents.engines.base import Engine, TrainingContext
from agentctl.agents.engines.fast.learners.off_policy import OffPolicyLearner
from agentctl.agents.engines.fast.learners.on_policy import OnPolicyLearner
from agentctl.agents.engines.fast.loop import Collector
from agentctl.agents.engines.fast.networks.initial_weights import reinitialize
from agentctl.agents.engines.fast.registry import FAST_ALGORITHMS
from agentctl.agents.engines.fast.versions import kernels_version
from agentctl.agents.engines.idle_rows import check_idle_rows
from agentctl.agents.engines.learner_metrics import LearnerMeter
from agentctl.agents.engines.prioritized.priorities import reserve_priorities
from agentctl.agents.engines.selection import EngineChoice, choose_for_training
from agentctl.agents.engines.stock import AcceleratedEngine, StockEngine
from agentctl.agents.envs.env_engine import EnvEngine
from agentctl.agents.envs.notices import env_notices
from agentctl.agents.envs.probes.shared_simulators import needs_own_process
from agentctl.agents.envs.state.module_state import module_state
from agentctl.agents.envs.state.random_state import seed_global_generators
from agentctl.agents.envs.vector_envs import make_vector_env
from agentctl.agents.errors import SpecError
from agentctl.agents.events import Emit, Notice, ShouldStop
from agentctl.agents.jobs.evaluation import EvaluationJob
from agentctl.agents.jobs.judging.curriculum import Curriculum, followed
from agentctl.agents.jobs.loop_context import Evaluation, LoopContext
from agentctl.agents.jobs.resumption import SingleAgentState, seed_after_break
from agentctl.agents.jobs.runners.evaluation import SharedEpisodes
from agentctl.agents.jobs.training import TrainingJob
from agentctl.agents.metrics.logger import MetricsLogger
from agentctl.agents.metrics.replay import ReplayMeter
from agentctl.agents.sb3.callbacks import make_callback, nested_callbacks
from agentctl.agents.sb3.checkpoints import PolicyParts, SavedCheckpoint
from agentctl.agents.sb3.machine.budgets import check_replay, warm_up_notices
from agentctl.agents.sb3.machine.devices import choose_device, choose_threads, using_threads
from agentctl.agents.sb3.models import build_model, build_pipelines
from agentctl.agents.sb3.restore import resume_from, start_from
from agentctl.agents.sb3.spaces import fit_to_model, has_own_network
from agentctl.agents.sb3.subclasses import subclass_notices
from agentctl.agents.sb3.trained import TrainedAgent
from agentctl.agents.sb3.vecnormalize import ScaledEnvs, as_vecnormalize
from agentctl.agents.specs.algorithms import ALGORITHMS, MASKS, check_trainable, ignored_masks
from agentctl.agents.specs.env_engines import EnvEngineReport
from agentctl.agents.specs.evaluation import EvalSpec
from agentctl.agents.specs.recipes import Placement
from agentctl.agents.specs.training import TrainSpec

_NOT_IN_OLD_CHECKPOINTS = (
    "the episodes that were under way",
    "the state of the random generators",
    "the best score, so this run picks a `best` of its own",
)
_MIXED_MASKS = (
    "The env's action masks are ignored, since its actions are a Dict or a Tuple. With one "
    "MultiDiscrete in their place, they are obeyed."
)


class VectorTraining(TrainingJob):
    """The training of one agent, whose envs are in this process or in workers."""

    def set_up(self, source: SavedCheckpoint | None) -> list[str]:
        spec = self.spec
        check_trainable(spec.agent.algo)
        self.notices += env_notices(spec.environment)
        device = choose_device(spec.device, spec.agent.policy)
        seed = spec.seed or 0
        if spec.first_step and not (source and source.resume_state):
            seed = seed_after_break(seed, spec.first_step)
        seed_global_generators(seed)
        self._evaluators: RunnerPool | None = None
        self._env_engine = EnvEngine.of(spec)
        self._envs = self._make_envs(seed)
        self.resources.callback(self._envs.close)
        self.context = self._build(source, device, seed)
        lost = self._load(source) if source else []
        engine, reason = self._choose_engine()
        if engine == "fast" and source and _began_on_stock(spec, source):
            engine, reason = "stock", "the run that it resumes was not on the fast engine"
        threads = choose_threads(spec.threads, spec.engine, self.context.model)
        self.placement = Placement(engine, device, threads, reason, kernels_version(engine))
        return lost

    def start(self, emit: Emit, should_stop: ShouldStop) -> tuple[LoopContext, Engine]:
        self._emit, model, is_fast = emit, self.context.model, self.placement.engine == "fast"
        if is_fast and not self.spec.model_input:
            reinitialize(model)
        buffer = getattr(model, "replay_buffer", None)
        replay = None if buffer is None else ReplayMeter(buffer, self.metrics)
        meter = LearnerMeter(self._policies(), self.metrics, replay)
        engine: Engine
        if not is_fast:
            engine = StockEngine(self.context)
        elif self.spec.callbacks:
            engine = self._fast_engine_under_callbacks(meter)
        else:
            engine = self.fast_engine(self._make_collector)
        return self._loop_context(meter, engine), engine

    def _fast_engine_under_callbacks(self, meter: LearnerMeter) -> Engine:
        threads = self.placement.threads
        return AcceleratedEngine(
            self.context, meter, threads, lambda text: self._emit(Notice(text))
        )

    def _policies(self) -> list[PolicyParts]:
        return [PolicyParts(self.context.model, self.context.envs.pipelines)]

    def _make_envs(self, seed: int) -> VecEnv:
        spec = self.spec
        return make_vector_env(
            spec.environment,
            spec.agent.n_envs,
            seed,
            subprocess=spec.subprocess,
            info=spec.info,
            timeout=spec.env_timeout,
            engine=self._env_engine,
        )

    def _choose_engine(self) -> EngineChoice:
        return choose_for_training(self.context)

    def _make_collector(self) -> Collector:
        kind = FAST_ALGORITHMS[self.spec.agent.algo]
        if issubclass(kind, OnPolicyLearner):
            return OnPolicyCollector(self.context, kind)
        assert issubclass(kind, OffPolicyLearner)
        return OffPolicyCollector(self.context, kind)

    def _loop_context(self, meter: LearnerMeter, engine: Engine) -> LoopContext:
        context = self.context
        accelerated = engine if isinstance(engine, AcceleratedEngine) else None
        return LoopContext(
            self.spec,
            self._policies(),
            self.metrics,
            meter,
            context.envs.ended,
            SingleAgentState(context, self.placement, self._curriculum, accelerated),
            self._periodic_evaluation,
            context.user_callbacks,
            curriculum=self._curriculum,
            engine_reports=self._engine_reports,
        )

    def _engine_reports(self) -> list[EnvEngineReport]:
        """Returns those of the envs in training, and that of this process's evaluations."""
        return [*getattr(self._envs, "engine_reports", list)(), self._env_engine.report()]

    def _periodic_evaluation(
        self, spec: EvalSpec, trained: Mapping[str, TrainedAgent]
    ) -> Evaluation:
        """Builds it in a process of its own, if here it might disturb the envs in training."""
        if self.spec.subprocess or not needs_own_process(spec):
            return EvaluationJob(spec, trained[""], engine=self._env_engine)
        if not self._evaluators:
            self._evaluators = RunnerPool(
                spec, ProcessHost(), 1, MetricsLogger(), lambda text: self._emit(Notice(text))
            )
            self.resources.callback(self._evaluators.close)
        return SharedEpisodes(spec, trained[""], self._evaluators)

    def _build(self, source: SavedCheckpoint | None, device: str, seed: int) -> TrainingContext:
        spec, metrics = self.spec, self.metrics
        pipelines = build_pipelines(
            spec.agent, self._envs, spec.agent.n_envs, spec.time_limit, metrics, training=True
        )
        if source:
            fit_to_model(pipelines, source.spaces, spec.environment.id)
            pipelines.load_state(source.connector_state())
        kind = ScaledEnvs if spec.callbacks and as_vecnormalize(pipelines) else ConnectedEnvs
        envs = kind(
            self._envs,
            pipelines,
            metrics,
            tells_episodes=bool(spec.callbacks),
            check=_finite_check(spec),
        )
        check_replay(spec.agent, pipelines.observation_space, spec.steps)
        # Orthogonal initialisation rounds differently on several threads.
        with using_threads(1):
            model = build_model(spec.agent, envs, device, seed=seed)
        check_idle_rows(model, self._envs, spec.environment.id)
        self.notices += subclass_notices(spec.agent, model)
        self.notices += warm_up_notices(model, spec.steps, spec.agent.n_envs)
        frequency = getattr(model, "train_freq", None)
        if frequency and frequency.unit.value == "episode" and spec.agent.n_envs > 1:
            raise SpecError("A train_freq in episodes works with one env only. Use --n-envs 1.")
        if spec.replay:
            reserve_priorities(model)
        self._curriculum: Curriculum | None = None
        if spec.callbacks:
            earlier = source.curriculum() if source and spec.resume else ()
            self._curriculum = Curriculum(spec, self._envs, earlier)
            envs.around_call = self._curriculum.call
        callbacks = followed(list(map(make_callback, spec.callbacks)), self._curriculum)
        self.user_callbacks = callbacks
        has_choices = pipelines.mixed or not isinstance(envs.action_space, spaces.Box)
        if has_choices and not spec.agent.uses_masks and self._has_masks():
            ignored = ignored_masks(spec.algo_name, goes_on=bool(spec.model_input))
            self.notices.append(_MIXED_MASKS if pipelines.mixed else ignored)
        owners = [model, model.policy, *nested_callbacks(callbacks)]
        owners += [stage.connector for stage in pipelines.stages]
        module_state().follow(*map(type, owners), is_env=False)
        return TrainingContext(spec, model, envs, metrics, callbacks)

    def _load(self, source: SavedCheckpoint) -> list[str]:
        spec, model = self.spec, self.context.model
        notices = start_from(model, source)
        # A callback may have changed an optimizer, which the resume then loads after its start.
        if not (spec.resume and spec.callbacks and source.resume_state):
            self.notices += notices
        lost = resume_from(model, source) if spec.resume else []
        if spec.resume and not (source.resume_state or spec.resumes_final):
            self.notices.append(f"Not restored: {'; '.join([*_NOT_IN_OLD_CHECKPOINTS, *lost])}.")
        return lost

    def _has_masks(self) -> bool:
        return bool(self._envs.env_method("has_wrapper_attr", MASKS, indices=0)[0])


def _began_on_stock(spec: TrainSpec, source: SavedCheckpoint) -> bool:
    """Whether `auto` resumes a run that it left to SB3 then. Only that engine goes on exactly."""
    state = source.resume_state if spec.resume and spec.engine == "auto" else None
    return bool(state and state["training"]["placement"][0] == "stock" and not spec.runner_flag)


def _finite_check(spec: TrainSpec) -> FiniteCheck | None:
    """None for an algorithm of the user's own, or with callbacks: those may repair a step."""
    if spec.callbacks or spec.agent.algo_class:
        return None
    return FiniteCheck(not has_own_network(spec.agent), ALGORITHMS[spec.agent.algo].off_policy)
