"""Finds the trainings that `eval --from` names, and their checkpoints."""

from collections import Counter
from collections.abc import Sequence

from agentctl.agents.errors import listed
from agentctl.analysis.grouping.models import trainings_among
from agentctl.analysis.grouping.slots import holds_evaluations, slots_of
from agentctl.errors import InputError
from agentctl.runs.references import Model, RunName, find_model, find_run
from agentctl.runs.specs import OF_SCRIPT, group_spec, is_resume
from agentctl.store.db.connection import Store
from agentctl.store.read.lineage import runs_inside
from agentctl.store.read.queries import get_run, get_runs
from agentctl.store.types import Run


def find_source(store: Store, name: RunName) -> Run:
    """Returns the run or group that is named. `last` is the newest model, with its experiment."""
    if name != "last":
        return find_run(store, name)
    newest = find_model(store, name).run
    whole = newest.provenance.get("experiment") or newest.provenance.get(OF_SCRIPT, "")
    return get_runs(store, [whole]).get(whole, newest)


def trainings_in(store: Store, group: Run) -> tuple[list[Run], list[str]]:
    """Returns a group's trainings that can be scored, and a remark on any others.

    A group of evaluations stands for the models that it scored.
    """
    if holds_evaluations(group):
        ids = dict.fromkeys(slot.training or "" for slot in slots_of(group))
        known = get_runs(store, ids)
        trainings = [known[run_id] for run_id in ids if run_id in known]
    else:
        trainings = trainings_among(store, runs_inside(store, group.id))
    reasons = {run.id: reason for run in trainings if (reason := _why_left_out(run))}
    left_out = listed([f"{count:,} {why}" for why, count in Counter(reasons.values()).items()])
    remarks = [f"Left out: {left_out}."] if reasons else []
    if usable := [run for run in trainings if run.id not in reasons]:
        return usable, remarks
    what = "no winner yet" if group_spec(group).experiment == "tune" else "no model to score"
    raise InputError(" ".join([f"Group {group.short_id} has {what}.", *remarks]))


def all_checkpoints(store: Store, training: Run) -> dict[str, Model]:
    """Returns a training's checkpoints by their step, also from before a resume, and then `best`.

    That has a step of its own in each seed, and was picked for its score, so it is on no curve.
    """
    parts: Sequence[Run] = [training]
    while is_resume(parts[0]) and parts[0].model_input_run:
        parts = [get_run(store, parts[0].model_input_run), *parts]
    by_step = {
        saved.step: Model(part, saved, "")
        for part in parts
        for saved in part.checkpoints
        if saved.name.startswith("step-")
    }
    # A training that is running replaces these two as it goes.
    has_ended = training.status != "running"
    if has_ended and (last := training.checkpoint("final") or training.checkpoint("latest")):
        by_step[last.step] = Model(training, last, "")
    found = {str(step): by_step[step] for step in sorted(by_step)}
    if has_ended and (best := training.checkpoint("best")):
        found["best"] = Model(training, best, "")
    if not found:
        raise InputError(f"Run {training.short_id} is running, and has kept no checkpoint yet.")
    return found


def _why_left_out(training: Run) -> str:
    if training.status != "finished":
        return training.status
    return "" if training.checkpoints else "without weights"
