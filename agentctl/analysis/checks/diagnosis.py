"""Checks an env, or a run with its env and its policy. Nothing is recorded."""

import os
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

from agentctl.agents.checks import env as env_checks
from agentctl.agents.checks import policy as policy_checks
from agentctl.agents.checks import training as record_checks
from agentctl.agents.checks.exploration import Exploration, explore
from agentctl.agents.checks.findings import Fault, Finding, Settings, ranked
from agentctl.agents.checks.records import Records
from agentctl.agents.envs.state.random_state import separate_randomness
from agentctl.agents.errors import SpecError
from agentctl.agents.jobs.kinds import TRAINING_KINDS, parse_training
from agentctl.agents.jobs.policy import Policy
from agentctl.agents.jobs.resolution import base_algorithm
from agentctl.agents.jobs.survey import survey_environment
from agentctl.agents.sb3.trained import TrainedAgent
from agentctl.agents.specs.evaluation import PERIODIC_EVALUATION_SEED
from agentctl.agents.specs.inheritance import inherited_by_training
from agentctl.agents.specs.offline import NO_ENV
from agentctl.agents.specs.other_envs import for_training, for_validation
from agentctl.agents.specs.training import TrainSpec
from agentctl.analysis.checks.recorded import read_records, typical_training
from agentctl.analysis.grouping.resumes import latest_part
from agentctl.config import settings
from agentctl.errors import InputError
from agentctl.runs.code import CURRENT, STORED, checked_choice, using_code
from agentctl.runs.layers import from_scratch
from agentctl.runs.plans.starts import checked_env_id, env_of, with_inputs
from agentctl.runs.references import Model, RunName, find_model, find_run
from agentctl.runs.specs import training_spec
from agentctl.runs.trust import require_trust
from agentctl.runs.workspace import Workspace
from agentctl.secrets.withholding import Withholder
from agentctl.store.db.connection import Store
from agentctl.store.read.queries import get_run
from agentctl.store.types import Run

# What a solved task's training is not blamed for.
_OF_THE_ENV = {"not_finite", "never_ends", "time_limit_as_terminal"}
_OF_THE_AGENT = ("algo", "preset", "connectors", "set")


@dataclass(frozen=True)
class Diagnosis:
    """What a check has found, of a training with these settings or of the `run`."""

    env: str
    run: Run | None
    settings: Settings
    findings: Sequence[Finding]
    # How many steps were played blindly.
    step_count: int
    notes: Sequence[str]


def diagnose(
    workspace: Workspace,
    env: str | None,
    from_run: RunName | None,
    flags: Mapping[str, Any],
    code: str | None = None,
) -> Diagnosis:
    given = settings.flag_layer(flags, settings.CHECK)
    with separate_randomness(0), warnings.catch_warnings():
        # The finding outside_space says this, with the numbers.
        warnings.filterwarnings("ignore", ".*The obs returned by|.*The reward is an? (NaN|inf)")
        warnings.filterwarnings("ignore", ".*Casting input x to numpy array")
        if from_run is not None:
            return _of_run(workspace, env, from_run, given, checked_choice(code, CURRENT))
        assert env
        if code:
            raise InputError("--code chooses among the versions of a run's code. Add --from RUN.")
        env_id = checked_env_id(workspace, env)
        values = settings.merge(from_scratch(workspace, TrainSpec, env_id, given)).values
        algo = base_algorithm(values.get("algo", TrainSpec.default_algo(env_id)))
        with _withholding_secrets(values):
            seen = _explored(env_id, {**values, "algo": algo})
            faults = env_checks.CHECKS.run(seen)
        if not any(fault.is_fatal for fault in faults.values()):
            faults |= _refusal(workspace, env_id, values)
        return _diagnosis(env_id, None, values, faults, seen, [])


@contextmanager
def _withholding_secrets(values: Settings) -> Iterator[None]:
    """A block whose errors do not show the secrets that an env was given."""
    try:
        yield
    except SpecError as error:
        withholder = Withholder(os.environ)
        withholder.document({key: values[key] for key in settings.CHECK if key in values})
        raise SpecError(withholder.message(str(error))) from None


def _refusal(workspace: Workspace, env_id: str, values: Settings) -> dict[str, Fault]:
    """Returns a fault if `train` would not even start with these settings."""
    try:
        with _withholding_secrets(values):
            values = with_inputs(workspace, values, None)[0]
            TRAINING_KINDS[TrainSpec.KIND].resolve(env_id, values, None)
    except SpecError as error:
        fault = Fault("`agentctl train` refuses these settings.", str(error), is_fatal=True)
        return {"cannot_train": fault}
    return {}


def _of_run(
    workspace: Workspace, env: str | None, name: RunName, given: settings.Layer, code: str
) -> Diagnosis:
    if keys := [key for key in _OF_THE_AGENT if key in given.values]:
        flag = settings.CHECK[keys[0]].flag
        raise InputError(f"With --from, the agent is that of the run. Drop {flag}.")
    store = workspace.store
    run, notes = _training_named(store, name)
    spec, records = parse_training(run.spec), read_records(store, run)
    assert records
    schema = settings.training_schema(type(spec))
    own = settings.read_layer(f"run {run.short_id}", inherited_by_training(spec), schema)
    values = {**settings.merge([own, given]).values, "facts": spec.environment.facts}
    faults = record_checks.CHECKS.run(records)
    if not env and (spec.environment.id == NO_ENV or spec.env_gaps):
        notes.append("Its env is not known, so only its records were checked. Name it to play it.")
        return _diagnosis(NO_ENV, run, values, faults, None, notes)
    require_trust(run, is_given=workspace.trust)
    with using_code(workspace, run, code) as remarks:
        env_id = checked_env_id(workspace, env_of(run, env))
        seen, of_env = None, {}
        try:
            with _withholding_secrets(values):
                seen = _explored(env_id, {**values, "algo": spec.agent.algo})
                of_env = env_checks.CHECKS.run(seen)
                if seen.recipe.agents:
                    notes.append("With several agents, the policies are judged by the records.")
                elif not run.checkpoints:
                    notes.append("It has no checkpoint, so its policy was not played.")
                elif not ("not_finite" in of_env or seen.malformation):
                    faults = _with_policy(find_model(store, run), seen, records, faults, notes)
        except SpecError as error:
            if not (faults or of_env):
                raise
            # Blind play can reach a state that the training never did.
            notes.append(f"Not all could be checked. {error}")
    if code == STORED:
        notes.append("This is of the run's stored code. A new training would use today's.")
    return _diagnosis(env_id, run, values, faults | of_env, seen, [*notes, *remarks])


def _training_named(store: Store, name: RunName) -> tuple[Run, list[str]]:
    """Returns the training that a name stands for, and a note if that is not the named run."""
    named = find_run(store, name, last_of_type="learn")
    run: Run | None = named
    if named.type == "group":
        run = typical_training(store, named)
    elif named.type == "evaluate":
        run = get_run(store, named.model_input_run) if named.model_input_run else None
    if run is None or training_spec(run) is None:
        raise InputError(f"Run {named.short_id} has no training of its own to check.")
    run = get_run(store, latest_part(store, run).id)
    is_named = run.id == named.id
    return run, [] if is_named else [f"Run {run.short_id} stands for {named.short_id}."]


def _explored(env_id: str, values: Settings) -> Exploration:
    return explore(survey_environment(env_id, for_training(values)).recipe, values)


def _with_policy(
    model: Model, seen: Exploration, records: Records, faults: dict[str, Fault], notes: list[str]
) -> dict[str, Fault]:
    """Returns the faults of a run's records, with what playing its policy adds and refutes."""
    # The test env is for the final score, and must not steer any choice.
    scored = survey_environment(seen.recipe.id, for_validation(seen.settings), is_beside=True)
    spec = replace(model.spec.evaluation(PERIODIC_EVALUATION_SEED), environment=scored.recipe)
    spec = spec.after_curriculum(model.curriculum())
    policy = Policy(spec, TrainedAgent.load(model.checkpoint.path, model.checkpoint.sha256))
    own, validation = policy_checks.play_match(spec.environment, spec, policy), None
    if model.spec.other_envs.names_validation:
        own, validation = policy_checks.play_match(seen.recipe, spec, policy), own
    if not own.is_complete:
        notes.append("Too few episodes of the policy ended in time to judge it by.")
        return faults
    # Blind play may never have lasted until the time limit.
    late = env_checks.time_limit_as_terminal(replace(seen, episodes=[*seen.episodes, *own.policy]))
    faults = faults | ({"time_limit_as_terminal": late} if late else {})
    if (judged := validation or own).is_complete and judged.is_solved:
        return {code: fault for code, fault in faults.items() if code in _OF_THE_ENV}
    matches = policy_checks.Matches(seen, own, validation, records.is_exploring)
    # The records only estimate these two.
    estimated = ("no_better_than_random", "overfits" if validation else "")
    kept = {code: fault for code, fault in faults.items() if code not in estimated}
    return policy_checks.CHECKS.run(matches) | kept


def _diagnosis(
    env_id: str,
    run: Run | None,
    values: Settings,
    faults: Mapping[str, Fault],
    seen: Exploration | None,
    notes: list[str],
) -> Diagnosis:
    steps = seen.step_count if seen else 0
    if seen and seen.was_cut_short and steps < env_checks.MIN_STEPS_WITHOUT_REWARD:
        notes = [*notes, "The env is slow, so faults that show only late may have been missed."]
    if seen and not seen.repeats:
        notes = [*notes, "Its reset is slow, so the effects of seeds and actions were not checked."]
    return Diagnosis(env_id, run, values, ranked(faults, values), steps, notes)
