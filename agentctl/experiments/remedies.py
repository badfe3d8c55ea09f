"""`check --try`: trains what the findings suggest against the original, as a sweep."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from time import monotonic
from typing import Any

import numpy as np

from agentctl.agents.checks.findings import applied, as_flags
from agentctl.agents.jobs.kinds import TRAINING_KINDS, parse_training
from agentctl.agents.sb3.machine.devices import usable_cores
from agentctl.agents.specs.evaluation import DEFAULT_EPISODES
from agentctl.agents.specs.inheritance import kept_from
from agentctl.agents.specs.objectives import BY_REWARD
from agentctl.agents.specs.offline import NO_ENV
from agentctl.agents.specs.options import settings_of
from agentctl.agents.specs.recipes import ModelInput
from agentctl.agents.specs.training import TrainSpec
from agentctl.analysis.checks.diagnosis import Diagnosis
from agentctl.analysis.results.pairs import Paired, paired
from agentctl.config import settings
from agentctl.errors import InputError
from agentctl.experiments import grids
from agentctl.experiments.command_text import training_command
from agentctl.experiments.designs import Design, FirstTimeOnly, Setting, check, naming
from agentctl.experiments.executors.messages import Pool
from agentctl.experiments.groups import design_facts
from agentctl.experiments.launcher import ExperimentPlan
from agentctl.experiments.members import find_slots
from agentctl.runs.labels import Labels
from agentctl.runs.plans.plan import Plan
from agentctl.runs.plans.starts import with_inputs
from agentctl.runs.recorder import Observer
from agentctl.runs.references import model_input_of
from agentctl.runs.specs import is_resume
from agentctl.runs.workspace import Workspace
from agentctl.store.db.connection import Store
from agentctl.store.read.lineage import model_chain
from agentctl.store.read.series import read_episodes
from agentctl.store.types import Run

DEFAULT_SEEDS = (0, 1, 2)
DEFAULT_SECONDS = 300.0
# Of the time limit. The rest is for starting the workers, and for runs that prove slower.
PLANNED_SHARE = 0.6


@dataclass(frozen=True)
class Remedy:
    """The changes that some findings suggest. The original has none."""

    codes: Sequence[str]
    flags: Sequence[str]
    # As the user would train it, which may be for longer than it is tried.
    spec: TrainSpec


@dataclass(frozen=True)
class Trial:
    """The remedies, the original first, and the sweep that has a setting for each."""

    remedies: Sequence[Remedy]
    plan: ExperimentPlan


@dataclass(frozen=True)
class Tried:
    """How a remedy has scored, over the seeds that have finished, and what it gained."""

    remedy: Remedy
    reward: float | None
    seeds: int
    gain: Paired | None


@dataclass(frozen=True)
class Verdict:
    """What a trial has come to. `command` trains the best remedy, if that has gained anything."""

    group: Run
    rows: Sequence[Tried]
    best: Tried | None
    command: str | None


def plan_trial(
    workspace: Workspace,
    diagnosis: Diagnosis,
    flags: Mapping[str, Any],
    labels: Labels,
    observer: Observer,
    ray: str | None = None,
) -> Trial | None:
    """Plans the sweep. None if no finding has flags. `flags` has `seeds`, `jobs` and `max_time`."""
    if not (findings := [finding for finding in diagnosis.findings if finding.changes]):
        return None
    if diagnosis.env == NO_ENV:
        raise InputError("--try needs the run's env. Name it, as in: agentctl check ENV --from RUN")
    given = settings.flag_layer(
        {key: flags.get(key) for key in settings.POOL}, settings.POOL
    ).values
    seeds, now = given.get("seeds", DEFAULT_SEEDS), monotonic()
    deadline = workspace.config.deadline(flags.get("max_time"), now)
    pool = Pool(given.get("jobs"), ray, now + DEFAULT_SECONDS if math.isinf(deadline) else deadline)
    # All of them together come early, so that a time limit cuts off the lesser questions.
    choices = [[], findings, *([finding] for finding in findings if len(findings) > 1)]
    changes = [applied((own.changes for own in chosen), diagnosis.settings) for chosen in choices]
    resolver, remarks = _Resolver(workspace, diagnosis, seeds[0]), FirstTimeOnly(observer)

    def build(own: Mapping[str, Any]) -> None:
        plan = Plan(spec := resolver.spec(own), model_input_of(workspace.store, spec))
        with naming({key: _text(value) for key, value in own.items()}):
            check(workspace.store, plan, remarks, is_remote=ray is not None)

    if resolver.model_input:
        try:
            build(changes[1])
        except InputError:
            observer.remark(
                "The flags do not fit the weights that it began with, so all begin anew."
            )
            resolver.model_input = None
    for own in changes:
        build(own)
    remedies = [
        Remedy([finding.code for finding in chosen], as_flags(own), resolver.spec(own))
        for chosen, own in zip(choices, changes, strict=True)
    ]
    share = _affordable_share(diagnosis.run, remedies, len(seeds), pool)
    if share < 1:
        observer.remark(f"To fit the time limit, each training gets {share:.0%} of its steps.")
    tried = []
    for remedy, own in zip(remedies, changes, strict=True):
        # Choosing a remedy is tuning, which must not see the test env.
        spec = resolver.spec(own | {"steps": math.ceil(remedy.spec.steps * share)}).without_test()
        tried.append(Setting({key: _text(_setting(spec, key)) for key in changes[1]}, spec))
    facts = design_facts(Design("sweep", tried, seeds), labels)
    origin = {"check_of": diagnosis.run.id} if diagnosis.run else {}
    facts = replace(facts, provenance={**facts.provenance, **origin})
    return Trial(remedies, ExperimentPlan(facts, pool))


class _Resolver:
    """Makes the spec of the checked training, with some changes."""

    def __init__(self, workspace: Workspace, diagnosis: Diagnosis, seed: int) -> None:
        self._env, self._kind = diagnosis.env, TRAINING_KINDS[TrainSpec.KIND]
        self.model_input: ModelInput | None = None
        self._kept: dict[str, Any] = {}
        if run := diagnosis.run:
            spec = parse_training(run.spec)
            self._kind, self._kept = TRAINING_KINDS[spec.KIND], kept_from(spec)
            self.model_input = _start_of(workspace.store, run)
            values = {**diagnosis.settings, "pinned": spec.pinned}
        else:
            values = with_inputs(workspace, diagnosis.settings, None)[0]
        episodes = values.get("eval_episodes") or DEFAULT_EPISODES
        self._values = values | {"seed": seed, "eval_episodes": episodes}

    def spec(self, changes: Mapping[str, Any]) -> TrainSpec:
        schema = settings.training_schema(self._kind.spec)
        flags = grids.as_flags({key: _text(value) for key, value in changes.items()}, schema)
        layers = [settings.Layer("", self._values), settings.flag_layer(flags, schema)]
        values = {**settings.merge(layers).values, **(self._kept if self.model_input else {})}
        return self._kind.resolve(self._env, values, self.model_input)


def _start_of(store: Store, run: Run) -> ModelInput | None:
    """Returns the model that a training began with, before any of its resumes."""
    first = next((part for part in model_chain(store, run.id)[::-1] if not is_resume(part)), None)
    return parse_training(first.spec).model_input if first else None


def _setting(spec: TrainSpec, key: str) -> Any:
    values = settings_of(spec)
    if key in values:
        return values[key]
    value = values["set"]
    for name in key.split("."):
        value = (value or {}).get(name)
    return value


def _text(value: Any) -> str:
    """Returns a value as `--grid` takes it."""
    return f"[{','.join(value) or 'none'}]" if isinstance(value, list) else str(value)


def _affordable_share(run: Run | None, remedies: Sequence[Remedy], seeds: int, pool: Pool) -> float:
    """Returns the share of their steps that all trainings can take, at the run's own speed."""
    if not (run and run.ended_at and (steps := run.metrics.get("step_count"))):
        return 1.0
    work = seeds * sum(remedy.spec.steps for remedy in remedies) / (pool.jobs or usable_cores())
    seconds = work * (run.ended_at - run.created_at) / steps
    return min(1.0, max(PLANNED_SHARE * (pool.deadline - monotonic()) / seconds, 0.01))


def judge(workspace: Workspace, trial: Trial, group: Run) -> Verdict:
    """Sets each remedy against the original, seed by seed and episode by episode."""
    store, design = workspace.store, Design.from_json(group.spec)
    scores: list[dict[int, list[float]]] = [{} for _ in design.settings]
    for slot in find_slots(store, group.id, design):
        if slot.newest and (scored := slot.newest.scored_run):
            rewards = [episode.reward for episode in read_episodes(store, scored.id)]
            scores[design.settings.index(slot.setting)][slot.seed] = rewards
    rows = []
    for remedy, own in zip(trial.remedies, scores, strict=True):
        shared = [np.subtract(own[seed], scores[0][seed]) for seed in own if seed in scores[0]]
        gain = paired(np.array(shared), BY_REWARD) if shared and remedy.codes else None
        rows.append(Tried(remedy, float(np.mean([*own.values()])) if own else None, len(own), gain))
    # By gain, since after a stop the rows have different seeds.
    gains = [row for row in rows if row.gain and row.gain.difference > 0]
    best = max(gains, key=lambda row: row.gain.difference if row.gain else 0, default=None)
    if group.status == "failed" and not rows[0].seeds:
        # Any score is better than an original that fails.
        best = max(
            (row for row in rows if row.seeds), key=lambda row: row.reward or 0, default=None
        )
    if best is None:
        return Verdict(group, rows, None, None)
    return Verdict(group, rows, best, training_command(workspace, best.remedy.spec))
