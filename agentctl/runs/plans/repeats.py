"""Plans the resume or the rerun of a stored run."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any, cast

from agentctl.agents.envs.probes.baseline_search import with_baseline_inputs
from agentctl.agents.jobs.kinds import parse_spec, parse_training
from agentctl.agents.jobs.survey import survey
from agentctl.agents.metrics.keys import RESTARTS
from agentctl.agents.specs.evaluation import EvalSpec
from agentctl.agents.specs.offline import NO_ENV
from agentctl.agents.specs.recipes import EnvRecipe
from agentctl.agents.specs.training import TrainSpec, inputs_of_envs
from agentctl.agents.user_code.identity import Sealed, seal, seal_again
from agentctl.agents.user_code.inputs import IN_MEMORY
from agentctl.config import settings
from agentctl.config.settings import flag_layer
from agentctl.errors import InputError
from agentctl.runs.code import (
    STORED,
    checked_choice,
    default_for_resume,
    refuse_changed_inputs,
    unknown_code_remarks,
    using_code,
)
from agentctl.runs.plans.plan import Plan
from agentctl.runs.plans.starts import checked_env_id
from agentctl.runs.references import (
    Model,
    model_input_of,
    resumed_remarks,
)
from agentctl.runs.specs import FROM_CALL, OF_SCRIPT, is_resume, script_spec
from agentctl.runs.trust import require_trust, require_trust_to_resume
from agentctl.runs.workspace import Workspace
from agentctl.store.types import Run, short_id


def plan_resume(
    workspace: Workspace, stopped: Run, flags: Mapping[str, Any], code: str | None = None
) -> Plan[TrainSpec]:
    """Plans the rest of a stopped run. `flags` may say where it runs."""
    given = flag_layer(flags, settings.TRAIN)
    name = stopped.short_id
    if stopped.type == "group" and "experiment" in stopped.provenance:
        whole = short_id(stopped.provenance["experiment"])
        raise InputError(f"That is a part of an experiment. Use: agentctl resume {whole}")
    if script_spec(stopped) or OF_SCRIPT in stopped.provenance:
        raise InputError(
            f"A script made run {name}, and only it knows how to go on. "
            f"To train on from the weights: agentctl train sb3 --from {name}"
        )
    if stopped.type != "learn":
        raise InputError(f"Only learn runs and experiments can be resumed, and {name} is neither.")
    if stopped.status == "running":
        raise InputError(f"Run {name} is still running.")
    if stopped.status == "finished":
        raise InputError(f"Run {name} is finished. To go on: agentctl train sb3 --from {name}")
    model = Model.to_resume(stopped)
    if model:
        spec = replace(model.spec, model_input=model.pinned, resume=True)
        start = model.choice
    elif stopped.was_stopped_in_setup:
        spec = parse_training(stopped.spec)
        model = model_input_of(workspace.store, spec)
        spec = replace(spec, model_input=model.pinned if model else None)
        start = f"Run {name} was stopped before its first step, so its plan starts anew."
    else:
        fix = (
            f"Resume {short_id(stopped.model_input_run or '')}."
            if is_resume(stopped)
            else "Train it anew."
        )
        raise InputError(f"Run {name} has no checkpoint to resume from. {fix}")
    require_trust(stopped, is_given=workspace.trust)
    require_trust_to_resume(spec, model, is_given=workspace.trust)
    choice = checked_choice(code, default_for_resume(stopped))
    with using_code(workspace, stopped, choice, repeats=True) as on_code:
        checked_env_id(workspace, spec.environment.id)
        # A run without inputs may be from before they were noted, and is left as it is.
        spec = _surveyed(stopped, spec, choice) if inputs_of_envs(spec) else spec
        spec = seal_again(replace(spec, **given.values))
    remarks = start, *on_code, *resumed_remarks(workspace.store, stopped)
    return Plan(spec, model, remarks=remarks)


def plan_rerun(
    workspace: Workspace, original: Run, device: str | None, code: str | None = None
) -> Plan[Any]:
    """Plans a run again from its stored spec, with the threads that `auto` came to then."""
    name = original.short_id
    if original.type == "group":
        raise InputError(f"Run {name} is a group. Rerun a run inside it: agentctl runs tree {name}")
    if original.status == "running":
        raise InputError(f"Run {name} is still running.")
    if whole := original.provenance.get(OF_SCRIPT):
        raise InputError(f"That is a part of a script. Use: agentctl rerun {short_id(whole)}")
    if FROM_CALL in original.provenance or (OF_SCRIPT in original.provenance and not original.spec):
        raise InputError(f"A script made run {name}, and agentctl has no spec to repeat it by.")
    if original.source or not original.spec:
        raise InputError(f"Another tool made run {name}, so agentctl cannot repeat it.")
    require_trust(original, is_given=workspace.trust)
    spec = parse_spec(original.type, original.spec)
    remarks = [f"Repeating {name}."]
    was_left_to_sb3 = (spec.engine, original.engine) == ("auto", "stock")
    if isinstance(spec, TrainSpec):
        if spec.env_gaps or spec.seed is None:
            gap = spec.env_gaps[0] if spec.env_gaps else "a seed"
            raise InputError(f"A script made run {name}, and its spec lacks {gap}.")
        spec = replace(spec, threads=original.provenance.get("threads", spec.threads))
        # Only a user's script runs on SB3's own code under `auto` without a reason.
        if was_left_to_sb3 and not original.provenance.get("engine_reason"):
            spec = replace(spec, engine="stock")
            remarks += original.notes
    # The fast engine may cover by now what it did not then, and would round in its own way.
    is_fast_in_part = original.evaluation and original.evaluation.engine == "fast"
    if was_left_to_sb3 and spec.agent and not is_fast_in_part:
        spec = replace(spec, engine="stock")
    if original.type == "learn" and original.metrics.get(RESTARTS):
        remarks.append("Env runners were restarted in it, so it cannot come out the same.")
    choice = checked_choice(code, STORED)
    with using_code(workspace, original, choice, repeats=True) as on_code:
        checked_env_id(workspace, spec.environment.id)
        then, spec = spec, _surveyed(original, spec, choice)
        if choice != STORED:
            # With the old hash, sealing would distrust what the survey has just found.
            spec = spec.with_envs(lambda env: replace(env, code=None))
            spec = with_baseline_inputs(spec) if isinstance(spec, EvalSpec) else spec
        spec = seal(spec)
    if isinstance(then, EvalSpec) and isinstance(spec, EvalSpec) and then.protocol != spec.protocol:
        remarks.append("It gave each episode a fresh copy of the env, and one copy plays them now.")
    remarks += [*on_code, *unknown_code_remarks(original, spec)]
    model = model_input_of(workspace.store, spec)
    require_trust_to_resume(spec, model, is_given=workspace.trust)
    spec = replace(spec, device=device or spec.device, model_input=model.pinned if model else None)
    return Plan(spec, model, remarks=tuple(remarks), original=original)


def _surveyed(run: Run, spec: Sealed, choice: str) -> Sealed:
    """Returns a stored spec with its envs' inputs of today. Stored code needs the same values."""
    return cast(Sealed, spec.with_envs(partial(_surveyed_env, run, spec, choice)))


def _surveyed_env(run: Run, spec: Sealed, choice: str, env: EnvRecipe) -> EnvRecipe:
    if env.id == NO_ENV or env.facts or (env.is_well_known and not env.args):
        return env
    today = survey(env, is_beside=env is not spec.environment).recipe
    inputs = today.inputs
    if choice == STORED:
        in_memory = {k: v for k, v in env.inputs.items() if k.startswith(IN_MEMORY)}
        refuse_changed_inputs(run, [k for k, v in in_memory.items() if inputs.get(k) != v])
        # The same code has the same inputs, though a script's run or a probe may have seen others.
        inputs = env.inputs or inputs
    return replace(env, inputs=inputs, forgets=today.forgets)
