"""Tries how well an env compiles, on a copy of its own that plays at random."""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from time import thread_time
from typing import Any

from agentctl.agents.envs.env_engine import step_env
from agentctl.agents.envs.factory import layers_of, make_env, reach_of
from agentctl.agents.envs.monitors import EpisodeMonitor
from agentctl.agents.envs.probes.random_play import close_unheard, random_steps
from agentctl.agents.envs.state.module_state import untouched_modules
from agentctl.agents.envs.state.random_state import separate_randomness
from agentctl.agents.envs.tracing.compiled import CALL_SECONDS, MIN_SECONDS, CompiledFunction
from agentctl.agents.specs.algorithms import ALGORITHMS
from agentctl.agents.specs.env_engines import (
    COMPILED,
    MIN_SHARE,
    PYTHON,
    TOO_SHORT,
    EnvEngineReport,
    Obstacle,
    facts_of,
)
from agentctl.agents.specs.training import TrainSpec
from agentctl.agents.user_code.audit import Prevented, preventing_effects

# It plays rounds of so many steps, until one needs no new path or the time is up.
ROUND_STEPS, MAX_SECONDS = 100, 3.0


class _Unplayable(Exception):
    """The trial has ended before it could tell. The message says why."""


def expected_env_engine(spec: TrainSpec) -> dict[str, Any]:
    """Returns the facts that a training can be expected to record of its env engine."""
    if not spec.steps_envs:
        return {}
    if spec.env_engine == PYTHON or spec.environment.batch or spec.environment.agents:
        return facts_of([], 0)
    try:
        report, steps = _last_round(spec)
    except _Unplayable as reason:
        return facts_of([EnvEngineReport(reason=str(reason))], 0) | {"env_engine": None}
    if report.compiled_steps < MIN_SHARE * steps:
        report = replace(report, compiled_steps=0)
    elif spec.env_engine != COMPILED and _gain(spec, report) < MIN_SECONDS:
        report = EnvEngineReport(reason=TOO_SHORT)
    return facts_of([report], steps)


def _gain(spec: TrainSpec, report: EnvEngineReport) -> float:
    """Returns about how many seconds compiling would save the training."""
    is_called_from_python = ALGORITHMS[spec.agent.algo].off_policy
    return (report.python_seconds - CALL_SECONDS * is_called_from_python) * spec.steps


def _last_round(spec: TrainSpec) -> tuple[EnvEngineReport, int]:
    """Returns a report of the last round, and its number of steps."""
    function, before, steps = CompiledFunction(step_env, COMPILED, 0), EnvEngineReport(), 0
    with separate_randomness(0), untouched_modules(), ExitStack() as resources:
        env = make_env(spec.environment, partial(EpisodeMonitor, info=spec.info))
        code, deadline = reach_of(layers_of(env)), thread_time() + MAX_SECONDS
        resources.callback(close_unheard, env.close, code)

        def reset(seed: int | None = None) -> None:
            try:
                env.reset(seed=seed)
            except Prevented:
                raise _Unplayable(
                    "its reset writes a file or calls a program, which a dry run does not let it"
                ) from None

        def play() -> Iterator[Any]:
            reset(0)
            while True:
                yield from random_steps(env, 2**62, lambda action: function.run(env, action))
                reset()

        try:
            with preventing_effects(code.is_own_module):
                for _ in play():
                    steps += 1
                    if steps == ROUND_STEPS:
                        if function.report().paths == before.paths or thread_time() > deadline:
                            break
                        before, steps = function.report(), 0
        except Prevented:
            # An env that does so only now and then has compiled by then.
            if not (report := function.report()).compiled_steps:
                obstacle = report.obstacle or Obstacle("writes a file or calls a program")
                return EnvEngineReport(obstacle=obstacle), 1
        except Exception as error:
            if not (report := function.report()).compiled_steps and not report.obstacle:
                if isinstance(error, _Unplayable):
                    raise
                raise _Unplayable(f"the env raises {type(error).__name__} in a trial") from error
    report = function.report()
    return replace(report, compiled_steps=report.compiled_steps - before.compiled_steps), steps
