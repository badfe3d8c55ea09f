"""Why a training does not learn."""

from collections.abc import Mapping, Sequence
from typing import Any

from agentctl.analysis.checks import require_subject
from agentctl.api import calls
from agentctl.api.calls import Duration, PathName, workspace_at
from agentctl.api.experiments import as_lists, carry_out
from agentctl.config.settings import CHECK
from agentctl.errors import InputError
from agentctl.runs.labels import make_labels
from agentctl.runs.references import RunName, find_run


@calls.taking(CHECK)
def check(
    env: str | None = None,
    *,
    from_run: RunName | None = None,
    try_flags: bool = False,
    seeds: int | Sequence[int] | None = None,
    jobs: int | None = None,
    ray: str | None = None,
    max_time: Duration | None = None,
    name: str | None = None,
    tags: Mapping[str, object] | None = None,
    outer: RunName | None = None,
    store: PathName | None = None,
    progress: bool = False,
    trust: bool = False,
    code: str | None = None,
    **settings: Any,
) -> dict[str, Any]:
    """Checks an env or a run, and returns what `agentctl check --json` prints."""
    flags = as_lists({"seeds": seeds, "jobs": jobs, "max_time": max_time})
    of_trial = {**flags, "ray": ray, "name": name, "tags": tags, "outer": outer}
    if not try_flags and (key := next(filter(of_trial.get, of_trial), None)):
        raise InputError(f"{key} is for the runs of a trial. Add try_flags=True.")
    require_subject(env, from_run)
    from agentctl.agents.envs.gaps import plain
    from agentctl.analysis.checks.diagnosis import diagnose
    from agentctl.experiments.remedies import judge, plan_trial
    from agentctl.views.reports.check import document

    with workspace_at(store, trust) as workspace:
        labels = make_labels(workspace.store, name, tags, outer)
        diagnosis = diagnose(workspace, calls.env_name(env), from_run, plain(settings), code)
        asked = workspace, diagnosis, flags, labels, calls.observer_for(progress), ray
        if not (trial := try_flags and plan_trial(*asked)):
            return document(diagnosis, None)
        outcome = carry_out(workspace, progress, trial.plan)
        # A setting that fails is a result, and no error.
        group = calls.ended(outcome.run, outcome.signal, outcome.is_out_of_time, None)
        return document(diagnosis, judge(workspace, trial, group))


def findings(run: RunName, *, store: PathName | None = None) -> list[dict[str, Any]]:
    """Returns the findings that a training has ended with. One that went well has none."""
    from agentctl.analysis.checks.recorded import recorded_findings

    with workspace_at(store) as workspace:
        found = find_run(workspace.store, run, last_of_type="learn")
        return [finding.as_dict() for finding in recorded_findings(workspace.store, found)]
