"""The training of PPO and A2C on runners, which hold a copy of the policy and sample rollouts."""

import dis
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from stable_baselines3.common.callbacks import CallbackList

from agentctl.agents.collectors.runners.collector import RunnerCollector
from agentctl.agents.collectors.runners.envs import RunnerEnvs, call_sampler
from agentctl.agents.collectors.runners.rollouts import Rollout
from agentctl.agents.collectors.runners.sampler import Blueprint, Sampler
from agentctl.agents.connectors.mixed import UnpackActions
from agentctl.agents.connectors.registry import BUILT_IN
from agentctl.agents.engines.base import TrainingContext
from agentctl.agents.engines.fast.learners.on_policy import OnPolicyLearner
from agentctl.agents.engines.fast.loop import Collector
from agentctl.agents.engines.fast.registry import FAST_ALGORITHMS
from agentctl.agents.engines.selection import EngineChoice
from agentctl.agents.errors import SpecError
from agentctl.agents.jobs.judging.curriculum import Curriculum
from agentctl.agents.jobs.resumption import Findings
from agentctl.agents.jobs.runners.training import RunnerState, RunnerTraining
from agentctl.agents.sb3 import internals
from agentctl.agents.sb3.callbacks import nested_callbacks
from agentctl.agents.sb3.checkpoints import SavedCheckpoint
from agentctl.agents.sb3.spaces import describe_both
from agentctl.agents.specs.recipes import Placement


class RolloutTraining(RunnerTraining):
    """An on-policy training. Only the learner and its reward connectors stay in this process."""

    def _sampler(self) -> Callable[[int, int], Any]:
        pipelines, weights = self.context.envs.pipelines, self.context.model.policy.state_dict()
        blueprint = Blueprint(
            self.spec,
            describe_both(pipelines.observation_space, pipelines.action_space),
            {name: tensor.numpy().copy() for name, tensor in weights.items()},
        )
        return partial(Sampler, blueprint)

    def _state(self) -> RunnerState:
        return _RolloutState(
            self.context, self.placement, self._curriculum, self._envs, self._collector
        )

    def _choose_engine(self) -> EngineChoice:
        context, what = self.context, self.spec.runner_flag
        for callback in nested_callbacks(context.user_callbacks):
            if _works_at_each_step(callback):
                raise SpecError(
                    f"With {what}, a callback is called between rollouts only, and "
                    f"{type(callback).__name__} works in _on_step. Move that to _on_rollout_end."
                )
        pipelines = context.envs.pipelines
        for stage in (stage for stage in pipelines.stages if stage not in pipelines.learner):
            is_ours = type(stage.connector) in (*BUILT_IN.values(), UnpackActions)
            if not is_ours and stage.connector.state():
                raise SpecError(
                    f"With {what}, each runner would have a state of its own for the connector "
                    f"{stage.label}, which learns. Drop one of the two."
                )
        for connector in pipelines.merging.values():
            connector.learns_each_step = False
        return super()._choose_engine()

    def _make_collector(self) -> Collector:
        kind = FAST_ALGORITHMS[self.spec.agent.algo]
        assert issubclass(kind, OnPolicyLearner)
        self._collector = RunnerCollector(self.context, kind, self._envs)
        return self._collector


class _RolloutState(RunnerState):
    """A training's state with the runners' connectors, and any rollout that was sampled ahead."""

    def __init__(
        self,
        context: TrainingContext,
        placement: Placement,
        curriculum: Curriculum | None,
        envs: RunnerEnvs,
        collector: RunnerCollector,
    ) -> None:
        super().__init__(context, placement, curriculum, envs)
        self._collector = collector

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
