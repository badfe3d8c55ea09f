"""Resolves and checks every evaluation of a request, and finds those that are scored already."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from agentctl.agents.jobs.survey import side_by_side
from agentctl.agents.specs.evaluation import EvalSpec
from agentctl.analysis.grouping.slots import CHECKPOINT, Slot, what_it_scores
from agentctl.config import settings
from agentctl.errors import InputError
from agentctl.experiments import grids
from agentctl.experiments.designs import FirstTimeOnly, check, naming, without_secrets
from agentctl.experiments.evaluations.design import EvaluationDesign
from agentctl.experiments.evaluations.models import all_checkpoints, find_source, trainings_in
from agentctl.experiments.evaluations.requests import ALL, EvaluationRequest
from agentctl.experiments.executors.messages import Pool
from agentctl.experiments.launcher import ExperimentPlan
from agentctl.runs.code import CURRENT, STORED, checked_choice, using_code
from agentctl.runs.facts import evaluation_setting
from agentctl.runs.labels import Labels
from agentctl.runs.plans.evaluations import plan_evaluation
from agentctl.runs.plans.plan import Plan
from agentctl.runs.recorder import Observer
from agentctl.runs.references import Model, find_model
from agentctl.runs.specs import evaluation_spec
from agentctl.runs.workspace import Workspace
from agentctl.store.db.connection import Store
from agentctl.store.read.evaluations import finished_evaluations
from agentctl.store.types import Run

_NOTHING_KEPT = "Only a training with --keep-checkpoints has more than its last one and best."
_TOO_SHORT = (
    "--keep-checkpoints found no checkpoint before the last step. "
    "A smaller --checkpoint-every or --eval-every keeps more."
)


@dataclass(frozen=True)
class _Subject:
    """What is scored at each point of the grid: one checkpoint, or else a baseline."""

    training: Run | None = None
    model: Model | None = None
    # Its value of the key `checkpoint`, if that is varied.
    variation: grids.Variation = field(default_factory=dict)


def plan_evaluations(
    workspace: Workspace,
    request: EvaluationRequest,
    labels: Labels,
    pool: Pool,
    observer: Observer,
) -> ExperimentPlan:
    """Plans the group of a request's evaluations. Nothing is recorded."""
    store, grid, told = workspace.store, dict(request.read_grid()), FirstTimeOnly(observer)
    checkpoints = grid.pop(CHECKPOINT, [])
    for text in request.remarks:
        told.remark(text)
    source, subjects = None, [_Subject()]
    if request.from_run is not None:
        source = find_source(store, request.from_run)
        subjects = _subjects(store, source, request, checkpoints, told)
        _choose_code(workspace, source, subjects, request.code)
    elif checkpoints:
        raise InputError("Only a run has checkpoints to vary. Add --from RUN.")
    variations = list(grids.variations(grid, len(subjects)))

    # The seeds of a setting, and their checkpoints, differ only in the weights to load.
    shared: dict[object, list[Plan[EvalSpec]]] = {}
    slots, plans = [], []
    for subject in subjects:
        model = subject.model
        if (likeness := _likeness(model)) not in shared:
            shared[likeness] = _plan_grid(workspace, request, model, variations, told)
        setting_id = evaluation_setting(shared[likeness][0].spec, model)
        for variation, plan in zip(variations, shared[likeness], strict=True):
            spec = replace(plan.spec, model_input=model.pinned if model else None)
            plans.append(Plan(spec, model))
            slots.append(
                Slot(
                    variation={**without_secrets(variation, spec), **subject.variation},
                    training=subject.training.id if subject.training else None,
                    setting_id=setting_id,
                    input_sha256=model.checkpoint.sha256 if model else None,
                    protocol_id=spec.protocol_id,
                )
            )

    specs = [plan.spec for plan in plans]
    earlier = _scored_already(store, slots, specs) if request.makes_many(store) else {}
    unchecked = {
        (slot.protocol_id, plan.model and plan.model.run.setting_id): (slot, plan)
        for index, (slot, plan) in enumerate(zip(slots, plans, strict=True))
        if index not in earlier
    }
    for slot, plan in unchecked.values():
        with naming(slot.variation):
            check(store, plan, told, is_remote=pool.ray is not None)
    for index, run in earlier.items():
        slots[index] = replace(slots[index], scored_by=run.id)
    if earlier:
        told.remark(f"Skipping {len(earlier):,} of {len(slots):,}, which are scored already.")
    design = EvaluationDesign(slots, specs, source.id if source else None)
    reused = {run.id: run for run in earlier.values()}
    return ExperimentPlan(design.facts(labels, list(reused.values())), pool)


def _subjects(
    store: Store,
    source: Run,
    request: EvaluationRequest,
    checkpoints: Sequence[str],
    observer: Observer,
) -> list[_Subject]:
    trainings = [source]
    if source.type == "group":
        trainings, remarks = trainings_in(store, source)
        what = "model" if len(trainings) == 1 else f"{len(trainings):,} models"
        observer.remark(" ".join([f"Using the {what} of {source.short_id}.", *remarks]))
    elif request.checkpoint != ALL and not checkpoints:
        # `best:ENV` and an evaluation stand for one checkpoint of their model.
        model = find_model(store, request.from_run or source, request.checkpoint)
        observer.remark(model.choice)
        return [_Subject(model.run, model)]
    else:
        trainings = [find_model(store, source).run]
    subjects = [
        subject
        for training in trainings
        for subject in _checkpoints_of(store, training, request.checkpoint, checkpoints)
    ]
    models = [subject.model for subject in subjects if subject.model]
    names = {model.checkpoint.name for model in models}
    if request.checkpoint == ALL and names <= {"final", "latest", "best"}:
        was_asked = all(model.spec.keep_checkpoints for model in models)
        observer.remark(_TOO_SHORT if was_asked else _NOTHING_KEPT)
    return subjects


def _checkpoints_of(
    store: Store, training: Run, fixed: str | int | None, varied: Sequence[str]
) -> Iterator[_Subject]:
    if fixed != ALL and not varied:
        yield _Subject(training, find_model(store, training.id, fixed))
        return
    found: Mapping[str, Model] = (
        all_checkpoints(store, training)
        if fixed == ALL
        else {name: find_model(store, training.id, name) for name in varied}
    )
    for name, model in found.items():
        yield _Subject(training, model, {CHECKPOINT: name})


def _choose_code(
    workspace: Workspace, source: Run, subjects: Sequence[_Subject], code: str | None
) -> None:
    """Makes the workspace use stored code that serves all models, if stored code is asked for."""
    if checked_choice(code, CURRENT) != STORED:
        return
    runs = [subject.training for subject in subjects if subject.training]
    # An experiment has the files of all its settings.
    for keeper in (source, max(runs, key=lambda run: len(run.code))):
        if all(run.code.items() <= keeper.code.items() for run in runs):
            with using_code(workspace, keeper, STORED):
                return
    raise InputError(
        f"The runs of {source.short_id} have different code, and one command runs one version. "
        "Name them apart, or drop --code stored."
    )


def _likeness(model: Model | None) -> object:
    """Returns what is equal for models whose evaluations differ only in their model input."""
    if model is None:
        return None
    run, own = model.run, ("seed", "model_input", "resume")
    spec = {key: value for key, value in model.spec.to_json().items() if key not in own}
    return json.dumps(spec), tuple(run.code.items()), run.is_trusted, model.curriculum()


def _plan_grid(
    workspace: Workspace,
    request: EvaluationRequest,
    model: Model | None,
    variations: Sequence[grids.Variation],
    observer: Observer,
) -> list[Plan[EvalSpec]]:
    """Plans one model, or the baseline, at each point of the grid."""
    firsts: dict[str, grids.Variation] = {}
    plans = []
    for variation in variations:
        with naming(variation), side_by_side():
            plan = plan_evaluation(
                workspace,
                grids.varied_flags(request.flags, variation, settings.EVAL),
                from_run=model.run.id if model else None,
                checkpoint=model.checkpoint.name if model else request.checkpoint,
                baseline=request.baseline,
                env=variation.get("env", request.env),
                code=request.code,
            )
        public = without_secrets(variation, plan.spec)
        if (first := firsts.setdefault(plan.spec.protocol_id, public)) is not public:
            raise grids.same_setting(first, public, variation)
        for text in plan.remarks:
            if not (plan.model and text == plan.model.choice):
                observer.remark(text)
        plans.append(plan)
    return plans


def _scored_already(
    store: Store, slots: Sequence[Slot], specs: Sequence[EvalSpec]
) -> dict[int, Run]:
    """Returns the newest evaluation that can stand in for a slot, by the slot's position.

    It must have recorded the same numbers of `info`. An imported score is only somebody's word.
    A baseline of the user's is always played, since it may read what no search of its code finds.
    """
    protocols, scored = {slot.protocol_id for slot in slots}, {slot.setting_id for slot in slots}
    known: dict[object, list[Run]] = {}
    for run in finished_evaluations(store, protocols, scored):
        if run.is_trusted:
            known.setdefault(what_it_scores(run), []).append(run)
    return {
        index: run
        for index, (slot, spec) in enumerate(zip(slots, specs, strict=True))
        if not spec.own_baseline
        for run in known.get(what_it_scores(slot), ())
        if not spec.info or ((own := evaluation_spec(run)) and set(spec.info) <= set(own.info))
    }
