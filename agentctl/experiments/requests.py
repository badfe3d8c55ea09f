"""Turns what a user asks of `--seeds`, `sweep`, `tune` or `resume` into an experiment to run."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from agentctl.agents.user_code.identity import seal_again
from agentctl.analysis.grouping.slots import holds_evaluations
from agentctl.analysis.grouping.trials import is_trial, was_pruned
from agentctl.config import settings
from agentctl.errors import InputError
from agentctl.experiments import grids
from agentctl.experiments.designs import design_sweep
from agentctl.experiments.evaluations.repeats import plan_rest
from agentctl.experiments.executors.messages import Pool
from agentctl.experiments.groups import design_facts, experiment_facts
from agentctl.experiments.launcher import ExperimentPlan, names_needing_trust, planned_specs
from agentctl.runs.code import checked_choice, default_for_resume, using_code
from agentctl.runs.labels import Labels
from agentctl.runs.plans.trainings import Request
from agentctl.runs.recorder import Observer
from agentctl.runs.specs import EXTENSION_NOTE, group_spec
from agentctl.runs.trust import require_trust
from agentctl.runs.workspace import Workspace
from agentctl.store.read.lineage import runs_inside
from agentctl.store.types import Run

WINNER_SEEDS = (0, 1, 2)


@dataclass(frozen=True)
class ExperimentRequest:
    """`kind` is `seeds`, `sweep` or `tune`."""

    kind: str
    training: Request
    # The experiment's own flags as they were given: seeds, jobs, grid, space, trials and metric.
    flags: Mapping[str, Any]
    # The name of its table in agentctl.toml.
    table: str | None = None
    ray: str | None = None
    deadline: float = math.inf
    # The position of the one run to make.
    only: int | None = None


def plan_experiment(
    workspace: Workspace,
    request: ExperimentRequest,
    labels: Labels,
    observer: Observer,
    earlier: Run | None = None,
) -> ExperimentPlan:
    """Resolves and checks every setting. Nothing is recorded.

    `earlier` is the group of an earlier start of the same command, whose seeds are the default.
    """
    seed = settings.flag_layer({"seed": request.training.flags.get("seed")}, settings.TRAIN).values
    if request.kind != "tune" and seed and request.flags.get("seeds") is not None:
        raise InputError("Choose one of --seed and --seeds.")
    workspace, training, values = _with_table(workspace, request)
    default_seeds = WINNER_SEEDS if request.kind == "tune" else [0]
    if earlier:
        default_seeds = earlier.spec["seeds"]
        first_seed = planned_specs(earlier.spec)[0].seed
        workspace = workspace.with_defaults(f"run {earlier.short_id}", seed=first_seed)
    pool = Pool(values.get("jobs"), request.ray, request.deadline)
    is_remote = pool.ray is not None
    if request.kind == "tune":
        if "trials" not in values and math.isinf(request.deadline):
            raise InputError("Say how long to search, as in --trials 30 or --max-time 10m.")
        from agentctl.experiments.search import plan_search

        space, seeds = grids.keyed(values.get("space", ())), values.get("seeds", default_seeds)
        search = plan_search(
            workspace,
            training,
            space,
            values.get("trials"),
            seeds,
            observer,
            is_remote=is_remote,
            metric=values.get("metric"),
        )
        return ExperimentPlan(experiment_facts(labels, [search.base], search.to_json()), pool)

    grid = grids.read_grid(values.get("grid", ()))
    if request.kind == "sweep" and not grid:
        raise InputError("Say what to vary, as in --grid learning_rate=3e-4,1e-3.")
    default_seeds = [values["seed"]] if "seed" in values else default_seeds
    seeds = [*seed.values()] or values.get("seeds") or default_seeds
    design = design_sweep(
        workspace, training, grid, seeds, observer, is_remote=is_remote, is_checked=bool(earlier)
    )
    return ExperimentPlan(design_facts(design, labels), pool)


def plan_resumed_experiment(
    workspace: Workspace,
    group: Run,
    changes: Mapping[str, Any],
    pool: Pool,
    code: str | None,
    observer: Observer,
    trials: object = None,
) -> ExperimentPlan:
    """`changes` are the flags, by name, that only the resume of a single run takes.

    `trials` extends a search to so many in all.
    """
    extension = _extension(workspace, group, trials)
    if flag := next((name for name, value in changes.items() if value), None):
        raise InputError(f"An experiment goes on as it was planned. Drop --{flag}.")
    if group.status == "running" or (group.status == "finished" and not extension):
        can_grow = group.status == "finished" and group_spec(group).experiment == "tune"
        hint = " --trials N extends it." if can_grow else ""
        raise InputError(
            f"Run {group.short_id} is {group.status}, so there is nothing to resume.{hint}"
        )
    if holds_evaluations(group):
        return plan_rest(workspace, group, pool, code, observer)
    require_trust(group, is_given=workspace.trust, names=names_needing_trust(group.spec))
    with using_code(workspace, group, checked_choice(code, default_for_resume(group))) as remarks:
        # Read now, so that the group keeps the code that it goes on with.
        for spec in planned_specs(group.spec):
            seal_again(spec)
    for text in remarks:
        observer.remark(text)
    return ExperimentPlan(group, pool, note=extension)


def _extension(workspace: Workspace, group: Run, trials: object) -> str | None:
    """Returns the note that extends a search, if `trials` asks for that."""
    if trials is None:
        return None
    refuse_trials(trials if group_spec(group).experiment != "tune" else None)
    count = settings.flag_layer({"trials": trials}, settings.TUNE).values["trials"]
    inside = runs_inside(workspace.store, group.id)
    ended = (run for run in inside if run.scored_run or run.status == "failed" or was_pruned(run))
    had = sum(is_trial(run) and run.type == "learn" for run in ended)
    if count <= had:
        raise InputError(
            f"--trials counts all of a search's trials, and it has {had}. "
            f"For {count} more, use --trials {had + count}."
        )
    return EXTENSION_NOTE.format(count)


def refuse_trials(trials: object) -> None:
    """Raises if a resume of something other than a search was given `--trials`."""
    if trials is not None:
        raise InputError("--trials extends a search, and this run is none.")


def _with_table(
    workspace: Workspace, request: ExperimentRequest
) -> tuple[Workspace, Request, dict[str, Any]]:
    """Puts the table's training settings above the rest of the file, and the flags above all."""
    layer = settings.Layer("", {})
    if request.kind != "seeds":
        layer = workspace.config.experiment(request.kind, request.table)
    counts = {key: request.flags.get(key) for key in ("trials", "metric", "seeds", "jobs")}
    varied = {
        key: grids.given_pairs(key, given)
        for key in ("grid", "space")
        if (given := request.flags.get(key))
    }
    values = {**layer.values, **settings.flag_layer(counts, settings.TUNE).values, **varied}
    training = {key: value for key, value in layer.values.items() if key in settings.TRAIN}
    config = replace(workspace.config, topmost=(replace(layer, values=training),))
    env = request.training.env or values.get("env")
    return replace(workspace, config=config), replace(request.training, env=env), values
