"""Turns flags, environment variables, config, presets and a parent run into a spec."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Generic, TypeVar

from agentctl.agents.envs.registry import canonical_env_id, successor
from agentctl.agents.errors import unknown_choice
from agentctl.agents.jobs.key_order import check_same_order
from agentctl.agents.jobs.kinds import TRAINING_KINDS, parse_spec, parse_training
from agentctl.agents.jobs.resolution import resolve_evaluation
from agentctl.agents.jobs.survey import survey
from agentctl.agents.metrics.keys import RESTARTS
from agentctl.agents.specs.evaluation import BASELINES, EvalSpec
from agentctl.agents.specs.inheritance import (
    check_overrides,
    inherited_by_evaluation,
    kept_from,
)
from agentctl.agents.specs.offline import NO_ENV, OfflineSpec
from agentctl.agents.specs.stored import DEFAULT_KIND
from agentctl.agents.specs.training import TrainSpec
from agentctl.agents.user_code.identity import Sealed, count_late_changes, seal, seal_again
from agentctl.agents.user_code.inputs import IN_MEMORY
from agentctl.config import settings
from agentctl.config.settings import Layer, Merged, environment_layers, flag_layer, merge
from agentctl.errors import InputError
from agentctl.runs.code import (
    CURRENT,
    STORED,
    checked_choice,
    default_for_resume,
    files_changed_since,
    refuse_changed_inputs,
    unknown_code_remarks,
    using_code,
)
from agentctl.runs.datasets import env_of_datasets, pin_datasets
from agentctl.runs.inputs import pin_opponents
from agentctl.runs.layers import (
    for_baseline,
    from_datasets,
    from_scratch,
    near_misses,
    on_parent,
    on_parent_from_datasets,
)
from agentctl.runs.references import (
    Model,
    RunName,
    find_model,
    model_input_of,
    resumed_remarks,
)
from agentctl.runs.specs import is_resume
from agentctl.runs.trust import require_trust, require_trust_to_resume
from agentctl.runs.workspace import Workspace
from agentctl.store.db.connection import Store
from agentctl.store.types import Run, short_id

Spec = TypeVar("Spec", TrainSpec, EvalSpec)


@dataclass(frozen=True)
class Plan(Generic[Spec]):
    """A spec, where its values came from, and what to tell the user before it runs."""

    spec: Spec
    model: Model | None = None
    sources: Mapping[str, str] = field(default_factory=dict)
    remarks: tuple[str, ...] = ()
    # The run that this one repeats.
    original: Run | None = None
    # A finished run of this plan, so that at most its evaluation is left.
    trained: Run | None = None
    # Added to that of the run.
    provenance: Mapping[str, object] = field(default_factory=dict)


@dataclass(frozen=True)
class Request:
    """A training as the command line gives it."""

    env: str | None
    flags: Mapping[str, Any]
    from_run: RunName | None = None
    checkpoint: str | int | None = None
    zoo_file: Path | None = None
    kind: str = DEFAULT_KIND
    code: str | None = None

    @property
    def spec_class(self) -> type[TrainSpec]:
        return TRAINING_KINDS[self.kind].spec

    def plan(self, workspace: Workspace) -> Plan[TrainSpec]:
        if issubclass(self.spec_class, OfflineSpec):
            return _plan_on_datasets(workspace, self, self.spec_class)
        return _plan_on_env(workspace, self)

    def given(self) -> Layer:
        return flag_layer(self.flags, settings.training_schema(self.spec_class))

    def for_first_start(self) -> "Request":
        """Drops `--code stored` if only a later start of this command will have such code."""
        return replace(self, code=None) if self.code == STORED and not self.from_run else self


def _plan_on_env(workspace: Workspace, request: Request) -> Plan[TrainSpec]:
    given, model = request.given(), _model(workspace, request.from_run, request.checkpoint)
    if model and request.zoo_file:
        raise InputError("With --from, the settings are those of that run. Drop --zoo-config.")
    env = _env_of(model, request.env) if model else request.env
    if not env:
        raise InputError("Name an environment, as in: agentctl train sb3 CartPole-v1")
    with _code_of(workspace, model, request.code) as on_code:
        env_id = _env_id(workspace, env)
        merged, on_lists = _merged_for(
            request,
            on_parent(workspace, model, env_id, given)
            if model
            else from_scratch(workspace, request.spec_class, env_id, given, request.zoo_file),
        )
        values, on_opponents = _with_inputs(workspace, merged.values, model)
        spec = TRAINING_KINDS[request.kind].resolve(env_id, values, model.pinned if model else None)
        remarks = (
            _checked_start(model, spec, on_code) if model else near_misses(workspace.config, env_id)
        )
    env_source = f"run {model.run.short_id}" if model and not request.env else "argument"
    sources = {**merged.sources, "env": env_source}
    return Plan(spec, model, sources, (*remarks, *on_opponents, *on_lists))


def _plan_on_datasets(
    workspace: Workspace, request: Request, spec_class: type[OfflineSpec]
) -> Plan[TrainSpec]:
    given, config = request.given(), workspace.config
    if request.zoo_file:
        raise InputError("Offline training takes no Zoo file.")
    model = _model(workspace, request.from_run, request.checkpoint)
    env = request.env or (model.spec.environment.id if model else None)
    if model and env != NO_ENV:
        env = _env_of(model, request.env)
    with _code_of(workspace, model, request.code) as on_code:
        general = merge([*config.training_layers(env or NO_ENV, None), given]).values
        if model and isinstance(model.spec, OfflineSpec) and not given.values.get("datasets"):
            datasets = list(model.spec.datasets)
        else:
            datasets = pin_datasets(workspace, general.get("datasets", ()))
        named = None if env else env_of_datasets(workspace, datasets)
        env_id = _env_id(workspace, named.id if named else env or NO_ENV)
        merged, remarks = _merged_for(
            request,
            on_parent_from_datasets(config, spec_class, model, env_id, given)
            if model
            else from_datasets(config, spec_class, env_id, named, given),
        )
        pinned = {str(dataset): dataset for dataset in datasets}
        values = {**merged.values, "datasets": list(pinned), "pinned": pinned}
        if model:
            values |= {**kept_from(model.spec), "facts": model.spec.environment.facts}
        spec = TRAINING_KINDS[request.kind].resolve(env_id, values, model.pinned if model else None)
        if model:
            remarks = [*_checked_start(model, spec, on_code), *remarks]
    if named and env_id == NO_ENV:
        remarks.append("The data names no env, so the model is not evaluated. --env names one.")
    default = f"run {model.run.short_id}" if model else "dataset"
    sources = {**merged.sources, "env": "flag" if request.env else default}
    return Plan(spec, model, sources, tuple(remarks))


def _checked_start(model: Model, spec: TrainSpec, on_code: Sequence[str]) -> list[str]:
    """Raises unless the spec can start from the model. Returns remarks on that start."""
    if spec.environment.id != NO_ENV:
        check_same_order(model.spec, spec.environment)
        model.spec.environment.check_same_data(spec.environment.facts)
    check_overrides(model.spec.agent, spec.agent)
    if isinstance(spec, OfflineSpec) and spec.agent.policy != model.spec.agent.policy:
        raise InputError(
            f"Run {model.run.short_id} has the policy {model.spec.agent.policy}, and offline "
            f"training has only {spec.agent.policy}."
        )
    return [model.choice, *on_code, *unknown_code_remarks(model.run, spec)]


def _merged_for(request: Request, layers: Sequence[Layer]) -> tuple[Merged, list[str]]:
    """The settings that the request's kind has, and remarks on lists that its flags replace."""
    *below, given = layers
    schema = settings.training_schema(request.spec_class)
    own = [*(settings.for_schema(layer, schema) for layer in below), given]
    return merge(own), settings.replaced_lists(own)


def plan_resume(
    workspace: Workspace, stopped: Run, flags: Mapping[str, Any], code: str | None = None
) -> Plan[TrainSpec]:
    """Plans the rest of a stopped run. `flags` may say where it runs."""
    given = flag_layer(flags, settings.TRAIN)
    name = stopped.short_id
    if stopped.type == "group" and "experiment" in stopped.provenance:
        whole = short_id(stopped.provenance["experiment"])
        raise InputError(f"That is a part of an experiment. Use: agentctl resume {whole}")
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
        _env_id(workspace, spec.environment.id)
        # A run without inputs may be from before they were noted, and is left as it is.
        spec = _surveyed(stopped, spec, choice) if spec.environment.inputs else spec
        spec = seal_again(replace(spec, **given.values))
    remarks = start, *on_code, *resumed_remarks(workspace.store, stopped)
    return Plan(spec, model, remarks=remarks)


def plan_rerun(
    workspace: Workspace, original: Run, device: str | None, code: str | None = None
) -> Plan[Any]:
    """The stored spec, with the number of threads that `auto` came to then."""
    name = original.short_id
    if original.type == "group":
        raise InputError(f"Run {name} is a group. Rerun a run inside it: agentctl runs tree {name}")
    if original.status == "running":
        raise InputError(f"Run {name} is still running.")
    if original.source or not original.spec:
        raise InputError(f"Another tool made run {name}, so agentctl cannot repeat it.")
    require_trust(original, is_given=workspace.trust)
    spec = parse_spec(original.type, original.spec)
    remarks = [f"Repeating {name}."]
    if isinstance(spec, TrainSpec):
        if spec.env_gaps or spec.seed is None:
            gap = spec.env_gaps[0] if spec.env_gaps else "a seed"
            raise InputError(f"A script made run {name}, and its spec lacks {gap}.")
        spec = replace(spec, threads=original.provenance.get("threads", spec.threads))
        # Only a user's script runs on SB3's own code under `auto` without a reason.
        is_scripts = (spec.engine, original.engine) == ("auto", "stock")
        if is_scripts and not original.provenance.get("engine_reason"):
            spec = replace(spec, engine="stock")
            remarks += original.notes
    if original.type == "learn" and original.metrics.get(RESTARTS):
        remarks.append("Env runners were restarted in it, so it cannot come out the same.")
    choice = checked_choice(code, STORED)
    with using_code(workspace, original, choice, repeats=True) as on_code:
        _env_id(workspace, spec.environment.id)
        then, spec = spec, seal(_surveyed(original, spec, choice))
    if isinstance(then, EvalSpec) and isinstance(spec, EvalSpec) and then.protocol != spec.protocol:
        remarks.append("It gave each episode a fresh copy of the env, and one copy plays them now.")
    remarks += [*on_code, *unknown_code_remarks(original, spec)]
    model = model_input_of(workspace.store, spec)
    require_trust_to_resume(spec, model, is_given=workspace.trust)
    spec = replace(spec, device=device or spec.device, model_input=model.pinned if model else None)
    return Plan(spec, model, remarks=tuple(remarks), original=original)


def plan_final_evaluation(store: Store, run_id: str, seed: int) -> Plan[EvalSpec]:
    """Plans it from the saved files, so that its reward is that of what later commands load."""
    model = find_model(store, run_id, "final")
    spec = model.spec.evaluation(seed, model.pinned)
    if not (spec.environment.is_well_known or spec.env_runners or model.spec.subprocess):
        from agentctl.agents.envs.probes.shared_simulators import needs_own_process

        # In the training's process, the env would find what the training has left behind.
        spec = replace(spec, env_runners=int(needs_own_process(spec)))
    return Plan(spec, model)


def plan_evaluation(
    workspace: Workspace,
    flags: Mapping[str, Any],
    from_run: RunName | None = None,
    checkpoint: str | int | None = None,
    baseline: str | None = None,
    env: str | None = None,
    code: str | None = None,
) -> Plan[EvalSpec]:
    given = flag_layer(flags, settings.EVAL)
    if (from_run is None) == (baseline is None):
        raise InputError("Say what to evaluate: either --from RUN, or --baseline random --env ENV.")
    model = _model(workspace, from_run, checkpoint)
    layers = [workspace.config.evaluation, *environment_layers(settings.EVAL), given]
    choosing_code = _code_of(workspace, model, code)
    if model:
        layers.insert(0, Layer(f"run {model.run.short_id}", inherited_by_evaluation(model.spec)))
        with choosing_code as on_code:
            env_id = _env_id(workspace, _env_of(model, env))
            values, on_opponents = _with_inputs(workspace, merge(layers).values, model)
            agent, pinned = model.spec.agent, model.pinned
            spec = seal(resolve_evaluation(env_id, values, agent=agent, model_input=pinned))
            spec = count_late_changes(spec, model.spec, files_changed_since(workspace, model.run))
            check_same_order(model.spec, spec.environment)
        model.spec.environment.check_same_data(spec.environment.facts)
        on_code += unknown_code_remarks(model.run, spec)
        remarks = model.choice, *on_code, *on_opponents, *settings.replaced_lists(layers)
        return Plan(spec, model, remarks=remarks)

    if baseline not in BASELINES:
        raise unknown_choice("baseline", baseline or "", BASELINES)
    if not env:
        raise InputError("A baseline needs an environment. Add --env, such as --env CartPole-v1.")
    env_id = _env_id(workspace, env)
    # The env as training would make it, so that baseline and models play the same game.
    training = merge(for_baseline(workspace, env_id)).values
    names = ("env_args", "wrappers", "vectorized", "info", "eval_max_steps")
    recipe = {name.removeprefix("eval_"): training[name] for name in names if name in training}
    merged = merge([Layer("training settings", recipe), *layers])
    values, on_opponents = _with_inputs(workspace, merged.values, None)
    spec = seal(resolve_evaluation(env_id, values, baseline=baseline))
    return Plan(spec, remarks=tuple(on_opponents))


def _surveyed(run: Run, spec: Sealed, choice: str) -> Sealed:
    """A stored spec with the inputs that its env has today. Stored code needs the same values."""
    env = spec.environment
    if env.id == NO_ENV or env.facts or (env.is_well_known and not env.args):
        return spec
    today = survey(env).recipe
    inputs = today.inputs
    if choice == STORED:
        in_memory = {k: v for k, v in env.inputs.items() if k.startswith(IN_MEMORY)}
        refuse_changed_inputs(run, [k for k, v in in_memory.items() if inputs.get(k) != v])
        # The same code has the same inputs, though a script's run or a probe may have seen others.
        inputs = env.inputs or inputs
    return replace(spec, environment=replace(env, inputs=inputs, forgets=today.forgets))


def _with_inputs(
    workspace: Workspace, values: Mapping[str, Any], model: Model | None
) -> tuple[dict[str, Any], list[str]]:
    """The settings with what resolving them needs from the store, and remarks on that."""
    pinned, remarks = pin_opponents(workspace, values, model.spec.opponents if model else ())
    facts = model.spec.environment.facts if model else {}
    of_model = kept_from(model.spec) if model else {}
    return {**values, **of_model, "facts": facts, "pinned": pinned}, remarks


def _model(
    workspace: Workspace, from_run: RunName | None, checkpoint: str | int | None
) -> Model | None:
    if from_run is not None:
        model = find_model(workspace.store, from_run, checkpoint)
        require_trust(model.run, is_given=workspace.trust)
        return model
    if checkpoint is not None:
        raise InputError("--checkpoint picks among the checkpoints of a run. Add --from RUN.")
    return None


def _code_of(
    workspace: Workspace, model: Model | None, code: str | None
) -> AbstractContextManager[list[str]]:
    """Chooses the code for a run that starts from a model. The default is today's."""
    choice = checked_choice(code, CURRENT)
    if model:
        return using_code(workspace, model.run, choice)
    if choice == STORED:
        raise InputError("--code stored uses the code of a run. Add --from RUN.")
    return nullcontext([])


def _env_of(model: Model, named: str | None) -> str:
    if model.spec.env_gaps and not named:
        raise InputError(
            f"A script made run {model.run.short_id}, and its spec lacks {model.spec.env_gaps[0]}. "
            "Name the env, with any --env-arg and --wrapper that it needs."
        )
    own = model.spec.environment.id
    if (named or own) == NO_ENV:
        raise InputError(f"That needs an env, and run {model.run.short_id} names none. Name one.")
    if not named and (newest := successor(own)):
        raise InputError(
            f"Run {model.run.short_id} was trained on {own}, which Gymnasium has retired. "
            f"Name its successor: --env {newest} in eval or export, or train sb3 {newest}."
        )
    return named or own


def _env_id(workspace: Workspace, env: str) -> str:
    workspace.use_code()
    return env if env == NO_ENV else canonical_env_id(env)
