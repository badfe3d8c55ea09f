"""The trainings of one agent whose envs are in runners: their common part, and off-policy ones."""

from abc import abstractmethod
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

from stable_baselines3.common.vec_env import VecEnv

from agentctl.agents.collectors.runners.callbacks import LinkedEngine
from agentctl.agents.collectors.runners.envs import RunnerEnvs
from agentctl.agents.collectors.runners.hosts import Host
from agentctl.agents.collectors.runners.lock_step import EnvShare, LockStepEnvs
from agentctl.agents.collectors.runners.off_policy import LockStepCollector
from agentctl.agents.engines.base import Engine, TrainingContext
from agentctl.agents.engines.fast.compiler.threads import ThreadPool, sharing_work
from agentctl.agents.engines.fast.learners.off_policy import OffPolicyLearner
from agentctl.agents.engines.fast.loop import Collector
from agentctl.agents.engines.fast.registry import FAST_ALGORITHMS
from agentctl.agents.engines.learner_metrics import LearnerMeter
from agentctl.agents.engines.selection import EngineChoice
from agentctl.agents.envs.factory import make_env
from agentctl.agents.envs.state.module_state import untouched_modules
from agentctl.agents.errors import SpecError
from agentctl.agents.events import Emit, ShouldStop
from agentctl.agents.jobs.judging.curriculum import Curriculum
from agentctl.agents.jobs.loop_context import LoopContext
from agentctl.agents.jobs.resumption import SingleAgentState
from agentctl.agents.jobs.runners.evaluation import SharedEpisodes
from agentctl.agents.jobs.runners.hosting import training_runners, with_restarts
from agentctl.agents.jobs.vector import VectorTraining
from agentctl.agents.specs.algorithms import MASKS
from agentctl.agents.specs.recipes import Placement
from agentctl.agents.specs.training import TrainSpec


class RunnerState(SingleAgentState):
    """A training's state, which also says whether a runner has been replaced."""

    def __init__(
        self,
        context: TrainingContext,
        placement: Placement,
        curriculum: Curriculum | None,
        envs: RunnerEnvs,
    ) -> None:
        super().__init__(context, placement, curriculum)
        self._envs = envs

    def save(self, *, is_between_rollouts: bool) -> dict[str, Any]:
        return with_restarts(super().save(is_between_rollouts=is_between_rollouts), self._envs.pool)


class RunnerTraining(VectorTraining):
    """The training of one agent, whose envs are in runners. A subclass says what else they hold."""

    ENVS: ClassVar[type[RunnerEnvs]] = RunnerEnvs
    _envs: RunnerEnvs

    def __init__(
        self, spec: TrainSpec, checkpoint_folder: Path | None, runner_host: Host | None = None
    ) -> None:
        self._host = runner_host
        super().__init__(spec, checkpoint_folder)

    def train(self, folder: Path, emit: Emit, should_stop: ShouldStop) -> None:
        runners = training_runners(
            self.spec, self._host, self.metrics, emit, make=self._sampler(), seed=self._seed
        )
        with runners as pool:
            self._envs.pool, self._envs.should_stop = pool, should_stop
            super().train(folder, emit, should_stop)

    @abstractmethod
    def _sampler(self) -> Callable[[int, int], Any]:
        """Returns what makes a runner's part, from its number of envs and their first seed."""

    def _state(self) -> RunnerState:
        return RunnerState(self.context, self.placement, self._curriculum, self._envs)

    def _make_envs(self, seed: int) -> VecEnv:
        spec, self._seed = self.spec, seed
        with untouched_modules(), closing(make_env(spec.environment)) as example:
            self._example_has_masks = example.has_wrapper_attr(MASKS)
            return self.ENVS(example, spec.agent.n_envs, spec.env_runners)

    def _fast_engine_under_callbacks(self, meter: LearnerMeter) -> Engine:
        with sharing_work(pool := ThreadPool(self.placement.threads)):
            return LinkedEngine(self._make_collector(), pool, self.context)

    def _has_masks(self) -> bool:
        return self._example_has_masks

    def _choose_engine(self) -> EngineChoice:
        choice, flag = super()._choose_engine(), self.spec.runner_flag
        if choice.name != "fast":
            raise SpecError(f"{flag} needs the fast engine, and {choice.reason or 'not stock'}.")
        return choice

    def _loop_context(self, meter: LearnerMeter, engine: Engine) -> LoopContext:
        context = replace(super()._loop_context(meter, engine), state=self._state())
        if not self.spec.env_runners:
            return context
        pool = self._envs.pool
        return replace(
            context, build_evaluation=lambda spec, trained: SharedEpisodes(spec, trained[""], pool)
        )


class LockStepTraining(RunnerTraining):
    """An off-policy training. The runners hold only envs, and all else works as without them."""

    ENVS = LockStepEnvs
    _envs: LockStepEnvs

    def _sampler(self) -> Callable[[int, int], Any]:
        return partial(EnvShare, self.spec)

    def _make_collector(self) -> Collector:
        kind = FAST_ALGORITHMS[self.spec.agent.algo]
        assert issubclass(kind, OffPolicyLearner)
        return LockStepCollector(self.context, kind, self._envs)
