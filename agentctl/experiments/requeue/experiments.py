"""Makes or joins the experiment that has a name, for all that is left of it or for one run."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from agentctl.analysis.grouping.settings import flattened
from agentctl.errors import InputError
from agentctl.experiments import grids
from agentctl.experiments.designs import Design, check
from agentctl.experiments.launcher import (
    ExperimentPlan,
    Outcome,
    names_needing_trust,
    planned_specs,
)
from agentctl.experiments.members import find_slots
from agentctl.experiments.requests import ExperimentRequest, plan_experiment
from agentctl.experiments.requeue import matching
from agentctl.experiments.requeue.waiting import wait_out
from agentctl.runs.code import CURRENT, STORED, checked_choice, files_changed_since, using_code
from agentctl.runs.labels import Labels
from agentctl.runs.plans.plan import Plan
from agentctl.runs.recorder import Observer
from agentctl.runs.references import model_input_of
from agentctl.runs.specs import has_failed
from agentctl.runs.trust import require_trust
from agentctl.runs.workspace import Workspace
from agentctl.store.db.connection import Store
from agentctl.store.errors import ClaimedError
from agentctl.store.read.lineage import runs_inside
from agentctl.store.read.queries import get_run
from agentctl.store.types import Run
from agentctl.store.write.claims import rivals
from agentctl.store.write.liveness import Holder, run_holders


def run_named(
    workspace: Workspace,
    request: ExperimentRequest,
    labels: Labels,
    observer: Observer,
    carry_out: Callable[[ExperimentPlan], Outcome],
) -> Outcome:
    """Plans, waits out any predecessor, and hands the plan to `carry_out` unless it is done."""
    store = workspace.store
    while True:
        # If another process gets there first, the plan is void, and so is its choice of code.
        with workspace.with_code_unchosen() as attempt, suppress(ClaimedError):
            plan = plan_named(attempt, request, labels, observer)
            if isinstance(group := plan.group, Run):
                what = repr(group.name)
                what = what if plan.only is None else f"Run {plan.only} of {what}"
                if done := _finished_outcome(store, group, plan.only):
                    observer.remark(f"{what} is done already.")
                    return done
                holders = partial(_holders, store, group, plan.only)
                wait_out(store, what, holders, plan.pool.deadline, observer)
            return carry_out(plan)


def plan_named(
    workspace: Workspace, request: ExperimentRequest, labels: Labels, observer: Observer
) -> ExperimentPlan:
    """The plan for a new experiment, or for the one of that name. Nothing is recorded."""
    store, name = workspace.store, matching.required_name(labels)
    if request.kind == "tune" and request.only is not None:
        raise InputError("A search draws each trial from those before it. Drop --only.")
    group = matching.find_named(store, name, request.kind)
    if group is None:
        first = replace(request, training=request.training.for_first_start())
        plan = plan_experiment(workspace, first, labels, observer)
        _check_index(plan.group.spec, request.only)
        return replace(plan, only=request.only, has_sole_name=True)

    require_trust(group, is_given=workspace.trust, names=names_needing_trust(group.spec))
    _check_index(group.spec, request.only)
    is_fixed = group.status == "failed"
    if request.only is not None:
        # By this run alone, so that its code does not depend on when the other tasks end.
        (slot,) = find_slots(store, group.id, Design.from_json(group.spec), request.only)
        is_fixed = bool(slot.newest and has_failed(slot.newest))
    choice = checked_choice(request.training.code, CURRENT if is_fixed else STORED)
    edited = files_changed_since(workspace, group) if group.status == "finished" else []
    with using_code(workspace, group, choice) as on_code:
        again = replace(request, training=replace(request.training, code=None))
        asked = plan_experiment(workspace, again, labels, Observer(), earlier=group)
        spec = _matched(name, group.spec, asked.group.spec)
        # The rest was checked when the group was made, but this machine may lack the device.
        first_spec = planned_specs(spec)[0]
        model = model_input_of(store, first_spec)
        check(store, Plan(first_spec, model), Observer(), is_remote=request.ray is not None)
    if edited and _finished_outcome(store, group, request.only):
        on_code = matching.edits_after_the_end(group, edited)
    for text in on_code:
        observer.remark(text)
    return ExperimentPlan(replace(group, spec=spec), asked.pool, request.only)


def _check_index(spec: Mapping[str, Any], only: int | None) -> None:
    if only is not None and only >= (count := Design.from_json(spec).run_count):
        raise InputError(f"--only takes 0 to {count - 1} for this experiment, not {only}.")


def _matched(name: str, stored: Mapping[str, Any], asked: Mapping[str, Any]) -> dict[str, Any]:
    """The stored experiment, to be run where the command line says. Raises if they differ."""
    matching.refuse_differences(name, _outline(stored), _outline(asked))
    specs = []
    for then, now in zip(planned_specs(stored), planned_specs(asked), strict=True):
        matching.refuse_differences(name, matching.comparable(then), matching.comparable(now))
        specs.append(matching.placed_like(then, now))
    if stored["experiment"] == "tune":
        return {**stored, "base": specs[0].to_json()}
    design = Design.from_json(stored)
    pairs = zip(design.settings, specs, strict=True)
    placed = [replace(setting, spec=spec) for setting, spec in pairs]
    return {**stored, **replace(design, settings=placed).to_json()}


def _outline(spec: Mapping[str, Any]) -> dict[str, Any]:
    """What an experiment asks for beyond the settings of its runs. Order counts, as in --only."""
    outline = {key: value for key, value in spec.items() if key not in ("base", "settings")}
    variations: list[grids.Variation] = [entry["variation"] for entry in spec.get("settings", ())]
    keys = [*variations[0]] if variations else []
    grid = {key: ",".join(dict.fromkeys(entry[key] for entry in variations)) for key in keys}
    return flattened({**outline, "grid": grid, "the grid's order": keys})


def _finished_outcome(store: Store, group: Run, only: int | None) -> Outcome | None:
    """The outcome if nothing is left to do. A finished group may have lost a run to `runs rm`."""
    if group.status != "finished":
        return None
    member = None
    if group.spec["experiment"] != "tune":
        slots = find_slots(store, group.id, Design.from_json(group.spec), only)
        lags = any(slot.inner_group and slot.inner_group.status != "finished" for slot in slots)
        if lags or not all(slot.is_complete for slot in slots):
            return None
        member = None if only is None else slots[0].newest
    return Outcome(get_run(store, group.id), member=member)


def _holders(store: Store, group: Run, only: int | None) -> list[Holder]:
    if only is None:
        runs = [group, *runs_inside(store, group.id)]
        return [*rivals(store, group.id, None), *run_holders(store, runs)]
    (slot,) = find_slots(store, group.id, Design.from_json(group.spec), only)
    homes = [home for home in (group, slot.inner_group) if home]
    claimants = [holder for home in homes for holder in rivals(store, home.id, only)]
    return [*claimants, *run_holders(store, slot.tries)]
