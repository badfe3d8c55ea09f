"""Plays one episode of an evaluation again, since no store keeps steps. It records nothing."""

import math
from collections.abc import Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any

from agentctl.agents.errors import SpecError, describe
from agentctl.agents.jobs.kinds import build_job
from agentctl.agents.specs.evaluation import EvalSpec
from agentctl.errors import InputError
from agentctl.runs.workspace import Workspace
from agentctl.store.types import Episode, Run, Series


@dataclass(frozen=True)
class Replay:
    """An episode as it was recorded, and as it came out now."""

    recorded: Episode
    reward: float
    length: int
    # Each number of the steps, by a name such as `observation[0]` or `info.price`.
    series: Mapping[str, Series]
    # The arrays that are too large for that.
    left_out: tuple[str, ...]

    @property
    def matches(self) -> bool:
        """Whether it has the recorded length, and the recorded reward but for rounding."""
        then, now = self.recorded.reward, self.reward
        is_close = math.isclose(then, now, rel_tol=1e-6, abs_tol=1e-9)
        return self.length == self.recorded.length and (is_close or repr(then) == repr(now))


def replay(
    workspace: Workspace, evaluation: Run, recorded: Episode, code: str | None
) -> tuple[Replay, list[str]]:
    """Returns an episode played anew, under the rules of a rerun, and remarks on its code."""
    from agentctl.runs.inputs import input_folders
    from agentctl.runs.plans.repeats import plan_rerun

    with workspace.with_code_unchosen() as own:
        plan = plan_rerun(own, evaluation, None, code)
        folder = plan.model.checkpoint.path if plan.model else None
        inputs = input_folders(own.store, plan.spec)
        for spec in _ways_to_play(plan.spec, recorded.index):
            try:
                found = _play(spec, recorded, folder, inputs)
            except SpecError:
                raise
            except Exception as error:
                raise InputError(
                    f"Playing run {evaluation.short_id} again failed with {describe(error)}"
                ) from error
            if found.matches:
                break
    # The first only says that the run is repeated.
    return found, list(plan.remarks[1:])


def _ways_to_play(spec: EvalSpec, index: int) -> Iterator[EvalSpec]:
    """Yields the episode alone if nothing can remember earlier ones, and then the evaluation.

    Torch may round otherwise for one env than for a row of them, so even then it can take both.
    """
    env, protocol = spec.environment, spec.protocol
    spec = replace(spec, env_runners=0, env_timeout=0.0, restart_on_error=False)
    if protocol.version == 1 and not (env.batch or env.agents or spec.own_baseline):
        alone = replace(protocol, seed=protocol.seed + index, episodes=1)
        yield replace(spec, protocol=alone, n_envs=1)
    yield spec


def _play(
    spec: EvalSpec, recorded: Episode, folder: Path | None, inputs: Mapping[str, Path]
) -> Replay:
    from agentctl.agents.jobs.evaluation import BaseEvaluation
    from agentctl.agents.jobs.step_log import StepLog

    seed = recorded.seed or 0
    log = StepLog(seed)
    with closing(build_job(spec, folder, inputs, watchers=[log])) as job:
        assert isinstance(job, BaseEvaluation)
        episodes: Any = job.episodes(lambda: False)
        with closing(episodes):
            outcome = next(islice(episodes, seed - spec.protocol.seed, None))
    return Replay(recorded, outcome.reward, outcome.length, dict(log.series), tuple(log.left_out))
