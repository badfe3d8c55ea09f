"""The env engine of one training in one process: its compiled functions, and what they report."""

import secrets
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from agentctl.agents.envs.tracing.compiled import CompiledFunction
from agentctl.agents.specs.env_engines import PYTHON, EnvEngineReport
from agentctl.agents.specs.training import TrainSpec

# The length that an episode without a time limit is taken to have, to tell what compiling gains.
USUAL_LENGTH = 200


def step_env(env: Any, action: Any) -> Any:
    return env.step(action)


class EnvEngine:
    """Compiles for `steps` of training and `evaluation_steps`. A copy in another process is new."""

    def __init__(self, name: str = PYTHON, steps: int = 0, evaluation_steps: int = 0) -> None:
        self._settings, self._source = (name, steps, evaluation_steps), secrets.token_hex(8)
        self._steppers: list[CompiledFunction] = []
        self._others = [CompiledFunction(step_env, name, evaluation_steps)]
        self.for_evaluations = self._others[0]

    @classmethod
    def of(cls, spec: TrainSpec) -> "EnvEngine":
        """Returns the engine for each process that steps some of a training's envs."""
        steps, runners = spec.steps - spec.first_step, max(spec.env_runners, 1)
        evaluations = steps // spec.eval_every if spec.eval_every else 0
        length = min(spec.time_limit or USUAL_LENGTH, spec.eval_max_steps)
        processes = spec.agent.n_envs if spec.subprocess else runners
        played = evaluations * spec.eval_episodes * length // runners
        return cls(spec.env_engine, steps // processes, played)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), self._settings

    def compiled(self, function: Callable[..., Any], *, is_step: bool = True) -> CompiledFunction:
        """Returns a function to call at each step. Only one that `is_step` counts as a step."""
        compiled = CompiledFunction(function, *self._settings[:2])
        (self._steppers if is_step else self._others).append(compiled)
        return compiled

    def report(self) -> EnvEngineReport:
        reports = [function.report() for function in self._steppers]
        # A training has several ways to step its envs, and takes one of them.
        used = max(reports, key=lambda each: each.python_seconds, default=EnvEngineReport())
        reports += [function.report() for function in self._others]
        worst = max(reports, key=lambda each: (each.doubtful_steps, bool(each.difference)))
        return replace(
            used,
            source=self._source,
            difference=worst.difference,
            doubtful_steps=worst.doubtful_steps,
        )
