"""A stored run's spec as an object. Nothing else reads `Run.spec` key by key."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, fields

from agentctl.agents.jobs.kinds import parse_spec
from agentctl.agents.specs.evaluation import EvalSpec
from agentctl.agents.specs.offline import OfflineSpec
from agentctl.agents.specs.training import Spec, TrainSpec
from agentctl.store.types import OFFLINE_UPDATES, Run, RunFacts

_PARSED = "_parsed_spec"
# In the provenance of each run that a script has made: the id of its outer run, or "" without one.
OF_SCRIPT = "script"
# In that of a run which several calls of one model's `learn` share: the number of the first.
FROM_CALL = "from_call"
# A stored value, since a group's spec is part of its record and cannot change. Never reword it.
EXTENSION_NOTE = "Extended to {} trials."
# The kind of experiment that `eval` makes.
EVALUATIONS = "eval"


@dataclass(frozen=True)
class GroupSpec:
    """The part that a group plays in an experiment. Any other run has None throughout."""

    # `seeds`, `sweep`, `tune` or `eval`.
    experiment: str | None = None
    # For the group of one of a sweep's settings: what sets that apart.
    variation: Mapping[str, str] | None = None
    # For a search's winner: its settings as a table for agentctl.toml, and the trial that won.
    config: str | None = None
    trial_run: str | None = None
    # For a search: what it ranks by, if that is not the reward.
    metric: str | None = None


@dataclass(frozen=True)
class ScriptSpec:
    """What `agentctl run` was asked for. It is the spec of the script's outer run, a group."""

    # A file as it was typed, or a module.
    script: str
    is_module: bool
    script_arguments: list[str]
    engine: str
    env_engine: str
    # The working folder, as seen from the project's.
    folder: str

    @property
    def words(self) -> list[str]:
        """What would follow `python` on the command line."""
        return [*["-m"] * self.is_module, self.script, *self.script_arguments]


def script_spec(run: RunFacts) -> ScriptSpec | None:
    """The spec of a script's outer run. None for any other run."""
    names = [field.name for field in fields(ScriptSpec)]
    is_script = run.type == "group" and all(name in run.spec for name in names)
    return ScriptSpec(**{name: run.spec[name] for name in names}) if is_script else None


def script_inputs(run: RunFacts) -> dict[str, str]:
    """The hash of what a script has read, by its name. Its outer run lists that as its inputs."""
    return {used.role: used.sha256 for used in run.inputs} if script_spec(run) else {}


def is_scripts_evaluation(run: RunFacts) -> bool:
    """Whether it is a script's own call of `evaluate_policy`, which follows no protocol."""
    return run.type == "evaluate" and OF_SCRIPT in run.provenance


def spec_of(run: RunFacts) -> Spec | None:
    """The spec to show or to rank a run by. A group has none, nor have most other tools' runs.

    It leaves out what a newer agentctl has added, so a job is built from `parse_spec` instead.
    """
    # Kept on the frozen snapshot, as a cached property would be: a tree asks many times.
    cache = vars(run)
    if _PARSED not in cache:
        cache[_PARSED] = None
        if run.spec and run.type != "group":
            # A damaged spec must not keep its run out of a listing. `doctor` reports it.
            with suppress(KeyError, TypeError):
                cache[_PARSED] = parse_spec(run.type, run.spec, strict=False)
    spec: Spec | None = cache[_PARSED]
    return spec


def training_spec(run: RunFacts) -> TrainSpec | None:
    spec = spec_of(run)
    return spec if isinstance(spec, TrainSpec) else None


def offline_spec(run: RunFacts) -> OfflineSpec | None:
    spec = spec_of(run)
    return spec if isinstance(spec, OfflineSpec) else None


def own_updates(run: Run) -> int | None:
    """The updates that an offline run has made itself. None for any other run."""
    if (spec := offline_spec(run)) is None:
        return None
    return int(run.metrics.get(OFFLINE_UPDATES, spec.first_step)) - spec.first_step


def evaluation_spec(run: RunFacts) -> EvalSpec | None:
    spec = spec_of(run)
    return spec if isinstance(spec, EvalSpec) else None


def group_spec(run: RunFacts) -> GroupSpec:
    stored = run.spec if run.type == "group" else {}
    return GroupSpec(*map(stored.get, ("experiment", "variation", "config", "trial_run", "metric")))


def planned_trials(search: Run) -> int | None:
    """How many trials a search is to have in all, or None if it goes on while it has time."""
    before, _, after = EXTENSION_NOTE.partition("{}")
    counts = (note.removeprefix(before).removesuffix(after) for note in reversed(search.notes))
    return next(map(int, filter(str.isdecimal, counts)), search.spec["trials"])


def planned_work(group: Run) -> tuple[int, int] | None:
    """How many trainings an experiment makes, and their steps in all. None if that is unknown."""
    if group_spec(group).experiment in (None, "", EVALUATIONS):
        return None
    steps, seeds = group.spec["base"]["steps"], len(group.spec["seeds"])
    if "trials" in group.spec:
        trials = planned_trials(group)
        return None if trials is None else (trials + seeds, (trials + seeds) * steps)
    total = 0
    for setting in group.spec["settings"]:
        # An empty path stands for the whole spec.
        changes = {tuple(path): value for path, value in setting["changes"]}
        total += changes.get((), {}).get("steps") or changes.get(("steps",), steps)
    return len(group.spec["settings"]) * seeds, total * seeds


def is_resume(run: RunFacts) -> bool:
    """Whether it went on with the plan of its model input."""
    spec = training_spec(run)
    return bool(spec and spec.resume)


def plans_evaluation(run: RunFacts) -> bool:
    """Whether it is a training that ends with an evaluation."""
    spec = training_spec(run)
    return bool(spec and spec.eval_episodes)


def is_complete(run: Run) -> bool:
    """Whether a run is trained, and scored if that was asked for."""
    return run.status == "finished" and bool(run.scored_run or not plans_evaluation(run))


def has_failed(run: Run) -> bool:
    """Whether a run, or its final evaluation, has raised."""
    return (run.evaluation or run).status == "failed"
