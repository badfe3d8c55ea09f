"""The training job whose envs are in runners. The learner and its reward connectors stay here."""

import dis
from collections.abc import Mapping
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from stable_baselines3.common.callbacks import CallbackList
from stable_baselines3.common.vec_env import VecEnv

from agentctl.agents.collectors.runners.collector import RunnerCollector
from agentctl.agents.collectors.runners.envs import RunnerEnvs, call_sampler
from agentctl.agents.collectors.runners.hosts import Host, InlineHost, ProcessHost
from agentctl.agents.collectors.runners.pool import RunnerPool
from agentctl.agents.collectors.runners.rollouts import Rollout
from agentctl.agents.collectors.runners.sampler import Blueprint, normalizers, set_up_sampler
from agentctl.agents.collectors.runners.service import Request
from agentctl.agents.connectors.registry import BUILT_IN
from agentctl.agents.engines.base import TrainingContext
from agentctl.agents.engines.fast.learners.on_policy import OnPolicyLearner
from agentctl.agents.engines.fast.loop import Collector
from agentctl.agents.engines.fast.registry import FAST_ALGORITHMS
from agentctl.agents.engines.selection import EngineChoice, choose_for_training
from agentctl.agents.envs.factory import make_env
from agentctl.agents.envs.module_state import untouched_modules
from agentctl.agents.errors import SpecError
from agentctl.agents.events import Emit, Notice, ShouldStop
from agentctl.agents.jobs.loop_context import LoopContext
from agentctl.agents.jobs.resumption import Findings, SingleAgentState, seed_after_break
from agentctl.agents.jobs.runners.evaluation import SharedEpisodes
from agentctl.agents.jobs.vector import VectorTraining
from agentctl.agents.sb3 import internals
from agentctl.agents.sb3.callbacks import nested_callbacks
from agentctl.agents.sb3.checkpoints import SavedCheckpoint
from agentctl.agents.sb3.spaces import describe_both
from agentctl.agents.specs.algorithms import MASKS
from agentctl.agents.specs.recipes import Placement
from agentctl.agents.specs.training import TrainSpec

_NOT_REPEATABLE = "Their episodes were cut off and not scored, so no rerun can repeat this run."


class RunnerTraining(VectorTraining):
    """The training of one agent, whose envs are in runners."""

    _envs: RunnerEnvs

    def __init__(
        self, spec: TrainSpec, checkpoint_folder: Path | None, runner_host: Host | None = None
    ) -> None:
        self._host = runner_host or (ProcessHost() if spec.env_runners else InlineHost())
        super().__init__(spec, checkpoint_folder)

    def run(self, folder: Path, emit: Emit, should_stop: ShouldStop) -> None:
        spec, envs, pipelines = self.spec, self._envs, self.context.envs.pipelines
        weights = self.context.model.policy.state_dict()
        blueprint = Blueprint(
            spec,
            describe_both(pipelines.observation_space, pipelines.action_space),
            {name: tensor.numpy().copy() for name, tensor in weights.items()},
        )
        envs.should_stop = should_stop
        envs.pool = RunnerPool(
            spec,
            self._host,
            len(envs.shares),
            self.metrics,
            lambda text: emit(Notice(text)),
            partial(self._set_up, blueprint),
        )
        try:
            super().run(folder, emit, should_stop)
        finally:
            if summary := envs.pool.summary:
                emit(Notice(f"{summary} {_NOT_REPEATABLE}"))
            self.close()

    def _set_up(self, blueprint: Blueprint, number: int, restarts: int) -> list[Request]:
        share = self._envs.shares[number]
        seed = self._seed + share.start
        if not restarts:
            return [partial(set_up_sampler, blueprint, share.stop - share.start, seed)]
        # With the first seed again, an env might well repeat its crash.
        seed = seed_after_break(seed, self.spec.first_step + restarts)
        set_up = partial(set_up_sampler, blueprint, share.stop - share.start, seed)
        return [set_up, partial(call_sampler, "reset", ())]

    def _make_envs(self, seed: int) -> VecEnv:
        spec, self._seed = self.spec, seed
        with untouched_modules(), closing(make_env(spec.environment)) as example:
            self._example_has_masks = example.has_wrapper_attr(MASKS)
            return RunnerEnvs(example, spec.agent.n_envs, spec.env_runners)

    def _has_masks(self) -> bool:
        return self._example_has_masks

    def _choose_engine(self) -> EngineChoice:
        context, choice = self.context, choose_for_training(self.context)
        what = self.spec.runner_flag
        for callback in nested_callbacks(context.user_callbacks):
            if _works_at_each_step(callback):
                raise SpecError(
                    f"With {what}, a callback is called between rollouts only, and "
                    f"{type(callback).__name__} works in _on_step. Move that to _on_rollout_end."
                )
        pipelines = context.envs.pipelines
        for stage in (stage for stage in pipelines.stages if stage not in pipelines.learner):
            if type(stage.connector) not in BUILT_IN.values() and stage.connector.state():
                raise SpecError(
                    f"With {what}, each runner would have a state of its own for the connector "
                    f"{stage.label}, which learns. Drop one of the two."
                )
        for normalize in normalizers(pipelines).values():
            normalize.learns_each_step = False
        if choice.name != "fast":
            raise SpecError(f"{what} needs the fast engine, and {choice.reason or 'not stock'}.")
        return choice

    def _make_collector(self) -> Collector:
        kind = FAST_ALGORITHMS[self.spec.agent.algo]
        assert issubclass(kind, OnPolicyLearner)
        self._collector = RunnerCollector(self.context, kind, self._envs)
        return self._collector

    def _loop_context(self) -> LoopContext:
        envs = self._envs
        state = _RunnerState(self.context, self.placement, envs, self._collector)
        context = replace(super()._loop_context(), state=state)
        if not self.spec.env_runners:
            return context
        return replace(
            context,
            build_evaluation=lambda spec, trained: SharedEpisodes(spec, trained[""], envs.pool),
        )


class _RunnerState(SingleAgentState):
    """Also the runners' connectors and observations, and a rollout that was sampled ahead."""

    def __init__(
        self,
        context: TrainingContext,
        placement: Placement,
        envs: RunnerEnvs,
        collector: RunnerCollector,
    ) -> None:
        super().__init__(context, placement)
        self._envs, self._collector = envs, collector

    def save(self, *, is_between_rollouts: bool) -> dict[str, Any]:
        saved = super().save(is_between_rollouts=is_between_rollouts)
        return saved | ({"has_had_break": True} if self._envs.pool.restarts else {})

    def _save(self) -> dict[str, Any]:
        saved, waiting = super()._save(), self._collector.waiting
        try:
            by_number = self._envs.ask_each(lambda _: partial(call_sampler, "save", ()))
            saved["runners"] = [by_number[number] for number in sorted(by_number)]
        except Exception:
            # A runner has failed, which must not cost the run its weights.
            saved["envs"] = None
        return saved | {"waiting": waiting and waiting.state()}

    def _restore(
        self,
        checkpoint: SavedCheckpoint,
        saved: Mapping[str, Any],
        findings: Findings,
        *,
        has_ended: bool,
    ) -> bool:
        goes_on = super()._restore(checkpoint, saved, findings, has_ended=has_ended)
        if saved["waiting"]:
            self._collector.waiting = Rollout.from_state(saved["waiting"])
        if goes_on and not has_ended:
            states = saved["runners"]
            failed = self._envs.ask_each(lambda n: partial(call_sampler, "load", (states[n],)))
            findings.lost += sorted({name for names in failed.values() for name in names})
        return goes_on


def _works_at_each_step(callback: Any) -> bool:
    """Whether its `_on_step`, which SB3 requires of every callback, does more than return True."""

    def idle() -> bool:
        return True

    def code_of(function: Any) -> list[tuple[str, Any]]:
        return [(step.opname, step.argval) for step in dis.get_instructions(function)]

    if isinstance(callback, CallbackList) and type(callback).__module__.startswith(
        ("agentctl.", "stable_baselines3.")
    ):
        return False
    return code_of(internals.on_step_of(callback)) != code_of(idle)
