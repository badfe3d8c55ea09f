"""The env engine of a script, which steps the envs of a DummyVecEnv while a `learn` goes on."""

import weakref
from contextvars import ContextVar
from dataclasses import replace
from typing import Any, Self

from stable_baselines3.common.vec_env import DummyVecEnv

from agentctl.agents.envs.env_engine import EnvEngine, step_env
from agentctl.agents.envs.tracing.compiled import CompiledFunction
from agentctl.agents.errors import SpecError
from agentctl.agents.specs.env_engines import (
    COMPILED,
    PYTHON,
    STEPS_TO_COMPILE,
    EnvEngineReport,
    require_compiled,
)

_current: ContextVar["ScriptEnvEngine | None"] = ContextVar("script_env_engine", default=None)
# What has been compiled for the envs of an earlier `learn`, with the name of its engine.
_kept: weakref.WeakKeyDictionary[Any, tuple[str, EnvEngine, CompiledFunction]] = (
    weakref.WeakKeyDictionary()
)


class ScriptEnvEngine:
    """A context for one `learn` of so many steps. Other envs in it are those of evaluations."""

    def __init__(self, name: str, envs: Any, steps: int) -> None:
        self._envs: Any = getattr(envs, "unwrapped", None)
        self._is_required = name == COMPILED
        self._reason, self._count = None, 0
        if type(self._envs) is not DummyVecEnv and name != PYTHON:
            self._reason = "only the envs of a DummyVecEnv are compiled"
        if self._reason and self._is_required:
            raise SpecError(f"The env cannot be compiled: {self._reason}.")
        kept = _kept.get(self._envs) if type(self._envs) is DummyVecEnv else None
        if kept and kept[0] == name:
            _, self._engine, self._step = kept
            self._step.plan_more(steps)
            self._engine.for_evaluations.plan_more(steps)
        else:
            self._engine = EnvEngine(name, steps, steps)
            self._step = self._engine.compiled(step_env)
        if type(self._envs) is DummyVecEnv:
            _kept[self._envs] = name, self._engine, self._step
        self._before = self._engine.report().compiled_steps

    def __enter__(self) -> Self:
        self._token = _current.set(self)
        return self

    def __exit__(self, kind: type | None, *error: object) -> None:
        _current.reset(self._token)
        if self._is_required and not kind:
            require_compiled([self._engine.report()])

    def report(self) -> EnvEngineReport:
        """Returns the report of this `learn` alone."""
        report = self._engine.report()
        steps, reason = report.compiled_steps - self._before, self._reason or report.reason
        return replace(
            report, source=f"{report.source}/{self._before}", compiled_steps=steps, reason=reason
        )

    def step_for(self, envs: Any) -> CompiledFunction:
        if envs is not self._envs:
            return self._engine.for_evaluations
        if self._is_required:
            self._count += envs.num_envs
            if self._count >= STEPS_TO_COMPILE:
                self._is_required = False
                require_compiled([self._engine.report()])
        return self._step


_IN_PYTHON = EnvEngine().for_evaluations


def step_for(envs: Any) -> CompiledFunction:
    """Returns what steps one env of a DummyVecEnv now. Outside a `learn`, that is Python."""
    engine = _current.get()
    return engine.step_for(envs) if engine else _IN_PYTHON
