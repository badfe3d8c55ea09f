"""Plans the resume or the rerun of a group of evaluations."""

from dataclasses import replace

from agentctl.agents.errors import describe, listed
from agentctl.agents.specs.allowlist import unlisted_names
from agentctl.agents.specs.training import all_inputs
from agentctl.agents.user_code.inputs import changed_inputs
from agentctl.analysis.grouping.slots import evaluations_in
from agentctl.errors import InputError
from agentctl.experiments.evaluations.design import EvaluationDesign
from agentctl.experiments.executors.messages import Pool
from agentctl.experiments.launcher import ExperimentPlan
from agentctl.runs.code import (
    STORED,
    checked_choice,
    default_for_resume,
    files_changed_since,
    using_code,
)
from agentctl.runs.facts import evaluation_setting
from agentctl.runs.labels import Labels
from agentctl.runs.plans.repeats import plan_rerun
from agentctl.runs.recorder import Observer
from agentctl.runs.trust import require_trust
from agentctl.runs.workspace import Workspace
from agentctl.store.types import Run


def plan_rest(
    workspace: Workspace, group: Run, pool: Pool, code: str | None, observer: Observer
) -> ExperimentPlan:
    """Plans what a stopped group lacks. Its scores have to be of one version of code and data."""
    design = _trusted_design(workspace, group)
    choice = checked_choice(code, default_for_resume(group))
    with using_code(workspace, group, choice) as remarks:
        inputs = {
            name: digest for spec in design.specs for name, digest in all_inputs(spec).items()
        }
        changed = changed_inputs(inputs)
        changed += [] if choice == STORED else files_changed_since(workspace, group)
    if changed:
        raise InputError(
            f"Changed since run {group.short_id}: {listed(changed)}. Its scores would not compare "
            "with new ones, so give the eval command again."
        )
    for text in remarks:
        observer.remark(text)
    return ExperimentPlan(group, pool)


def plan_again(
    workspace: Workspace,
    group: Run,
    labels: Labels,
    device: str | None,
    code: str | None,
    observer: Observer,
) -> ExperimentPlan:
    """Plans a group that plays each of this one's evaluations again, those that it skipped too."""
    if group.status == "running":
        raise InputError(f"Run {group.short_id} is still running.")
    design = _trusted_design(workspace, group)
    originals = evaluations_in(workspace.store, group.id, design.slots)
    slots, specs = [], []
    with using_code(workspace, group, checked_choice(code, STORED)) as remarks:
        for slot, original in zip(design.slots, originals, strict=True):
            if original:
                plan = plan_rerun(workspace, original, device, code)
                setting_id = evaluation_setting(plan.spec, plan.model)
                scored = replace(slot, setting_id=setting_id, protocol_id=plan.spec.protocol_id)
                slots.append(replace(scored, scored_by=None))
                specs.append(plan.spec)
    if not slots:
        raise InputError(f"Group {group.short_id} has no evaluation to repeat.")
    for text in (f"Repeating {group.short_id}.", *remarks):
        observer.remark(text)
    facts = EvaluationDesign(slots, specs, design.source).facts(labels)
    provenance = {**facts.provenance, "rerun_of": group.id}
    return ExperimentPlan(replace(facts, provenance=provenance), Pool())


def _trusted_design(workspace: Workspace, group: Run) -> EvaluationDesign:
    try:
        design = EvaluationDesign.from_json(group.spec)
        for spec in design.specs:
            spec.validate()
        names = unlisted_names(*design.specs)
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise InputError(f"The group's spec cannot be read: {describe(error)}") from None
    require_trust(group, is_given=workspace.trust, names=names)
    return design
