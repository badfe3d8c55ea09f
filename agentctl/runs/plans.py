"""Turns flags, environment variables, config, presets and a parent run into a spec."""

from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Generic, TypeVar

from agentctl.agents.envs.factory import (
    canonical_env_id,
    is_atari,
    is_registered,
    successor,
    well_known_id,
)
from agentctl.agents.errors import did_you_mean, unknown_choice
from agentctl.agents.jobs.key_order import check_same_order
from agentctl.agents.jobs.kinds import TRAINING_KINDS, parse_spec, parse_training
from agentctl.agents.jobs.resolution import base_algorithm, resolve_evaluation
from agentctl.agents.specs.evaluation import BASELINES, EvalSpec
from agentctl.agents.specs.inheritance import (
    check_overrides,
    inherited_by_evaluation,
    inherited_by_training,
)
from agentctl.agents.specs.presets import find_preset
from agentctl.agents.specs.stored import DEFAULT_KIND
from agentctl.agents.specs.training import TrainSpec
from agentctl.agents.user_code.identity import count_late_changes, seal, seal_again
from agentctl.config import settings
from agentctl.config.file import FILE_NAME, Config
from agentctl.config.settings import Layer, environment_layers, flag_layer, merge, read_layer
from agentctl.config.zoo import zoo_layer
from agentctl.errors import InputError
from agentctl.runs.code import (
    CURRENT,
    STORED,
    checked_choice,
    default_for_resume,
    files_changed_since,
    unknown_code_remarks,
    using_code,
)
from agentctl.runs.labels import MOVING_NAME, Labels, name_provenance
from agentctl.runs.opponents import pin_opponents
from agentctl.runs.references import Model, RunName, find_model, pinned_model, resumed_remarks
from agentctl.runs.specs import is_resume
from agentctl.runs.trust import require_trust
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

    def plan(self, workspace: Workspace) -> Plan[TrainSpec]:
        return plan_training(workspace, **vars(self))

    def for_first_start(self) -> "Request":
        """Drops `--code stored` if only a later start of this command will have such code."""
        return replace(self, code=None) if self.code == STORED and not self.from_run else self


def plan_training(
    workspace: Workspace,
    env: str | None,
    flags: Mapping[str, Any],
    from_run: RunName | None = None,
    checkpoint: str | int | None = None,
    zoo_file: Path | None = None,
    kind: str = DEFAULT_KIND,
    code: str | None = None,
) -> Plan[TrainSpec]:
    spec_class = TRAINING_KINDS[kind].spec
    schema = settings.training_schema(spec_class)
    given = flag_layer(flags, schema)
    model = _model(workspace, from_run, checkpoint)
    if model and zoo_file:
        raise InputError("With --from, the settings are those of that run. Drop --zoo-config.")
    is_inherited = not env
    env = _env_of(model, env) if model else env
    if not env:
        raise InputError("Name an environment, as in: agentctl train sb3 CartPole-v1")
    with _code_of(workspace, model, code) as on_code:
        env_id = _env_id(workspace, env)
        *below, _ = (
            _on_parent(model, given, workspace.config)
            if model
            else _from_scratch(workspace, spec_class, env_id, given, zoo_file)
        )
        layers = [*(settings.for_schema(layer, schema) for layer in below), given]
        merged = merge(layers)
        values, on_opponents = _with_inputs(workspace, merged.values, model)
        spec = TRAINING_KINDS[kind].resolve(env_id, values, model.pinned if model else None)
        if model:
            check_same_order(model.spec, spec.environment)
    if model:
        model.spec.environment.check_same_data(spec.environment.facts)
        check_overrides(model.spec.agent, spec.agent)
        on_code += unknown_code_remarks(model.run, spec)
    remarks = [model.choice, *on_code] if model else _near_misses(workspace.config, env_id)
    sources = {**merged.sources, "env": layers[0].source if is_inherited else "argument"}
    return Plan(spec, model, sources, (*remarks, *on_opponents, *settings.replaced_lists(layers)))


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
        model = pinned_model(workspace.store, spec.model_input) if spec.model_input else None
        spec = replace(spec, model_input=model.pinned if model else None)
        start = f"Run {name} was stopped before its first step, so its plan starts anew."
    else:
        fix = (
            f"Resume {(stopped.model_input_run or '')[:8]}."
            if is_resume(stopped)
            else "Train it anew."
        )
        raise InputError(f"Run {name} has no checkpoint to resume from. {fix}")
    require_trust(stopped, is_given=workspace.trust)
    with using_code(
        workspace, stopped, checked_choice(code, default_for_resume(stopped))
    ) as on_code:
        _env_id(workspace, spec.environment.id)
        spec = seal_again(replace(spec, **given.values))
    remarks = start, *on_code, *resumed_remarks(workspace.store, stopped)
    return Plan(spec, model, remarks=remarks)


def passing_name_on(
    stopped: Run, plan: Plan[TrainSpec], labels: Labels
) -> tuple[Plan[TrainSpec], Labels]:
    """Gives a resume the name of a run that `--resume` began. Any other name stays where it is."""
    name = stopped.name
    if name is None or labels.name or stopped.provenance.get(MOVING_NAME) != name:
        return plan, labels
    return replace(plan, provenance=name_provenance(name, [stopped])), replace(labels, name=name)


def experiment_home(stopped: Run) -> str | None:
    """The group in which one seed of an experiment stays when resumed, so that it is counted."""
    return stopped.outer_run if "experiment" in stopped.provenance else None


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
    with using_code(workspace, original, checked_choice(code, STORED)) as on_code:
        _env_id(workspace, spec.environment.id)
        spec = seal(spec)
    remarks += [*on_code, *unknown_code_remarks(original, spec)]
    model = pinned_model(workspace.store, spec.model_input) if spec.model_input else None
    spec = replace(spec, device=device or spec.device, model_input=model.pinned if model else None)
    return Plan(spec, model, remarks=tuple(remarks), original=original)


def plan_final_evaluation(store: Store, run_id: str, seed: int) -> Plan[EvalSpec]:
    """Plans it from the saved files, so that its reward is that of what later commands load."""
    model = find_model(store, run_id, "final")
    return Plan(model.spec.evaluation(seed, model.pinned), model)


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
    training = merge(_from_scratch(workspace, TrainSpec, env_id, Layer("flag", {}))).values
    names = ("env_args", "wrappers", "info", "eval_max_steps")
    recipe = {name.removeprefix("eval_"): training[name] for name in names if name in training}
    merged = merge([Layer("training settings", recipe), *layers])
    values, on_opponents = _with_inputs(workspace, merged.values, None)
    spec = seal(resolve_evaluation(env_id, values, baseline=baseline))
    return Plan(spec, remarks=tuple(on_opponents))


def _with_inputs(
    workspace: Workspace, values: Mapping[str, Any], model: Model | None
) -> tuple[dict[str, Any], list[str]]:
    """The settings with what resolving them needs from the store, and remarks on that."""
    pinned, remarks = pin_opponents(workspace, values, model.spec.opponents if model else ())
    facts = model.spec.environment.facts if model else {}
    return {**values, "facts": facts, "pinned": pinned}, remarks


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
    if not named and (newest := successor(own)):
        raise InputError(
            f"Run {model.run.short_id} was trained on {own}, which Gymnasium has retired. "
            f"Name its successor: --env {newest} in eval or export, or train sb3 {newest}."
        )
    return named or own


def _env_id(workspace: Workspace, env: str) -> str:
    workspace.use_code()
    return canonical_env_id(env)


def _near_misses(config: Config, env_id: str) -> list[str]:
    """Remarks on tables that were probably meant for this env, and do not apply to it."""
    bare_id = env_id.rpartition(":")[2]
    return [
        f'{FILE_NAME}: [env."{name}"] does not apply here. Did you mean [env."{env_id}"]?'
        for name in dict.fromkeys(name for name, _ in config.training if name and name != env_id)
        if name == bare_id or (did_you_mean(name, [env_id, bare_id]) and not is_registered(name))
        if ":" not in name or did_you_mean(name.rpartition(":")[2], [bare_id])
    ]


def _from_scratch(
    workspace: Workspace,
    spec_class: type[TrainSpec],
    env_id: str,
    given: Layer,
    zoo_file: Path | None = None,
) -> list[Layer]:
    above_config = [*environment_layers(settings.TRAIN), given]
    if zoo_file:
        algo_flag = given.values.get("algo")
        above_config.insert(
            -1, zoo_layer(zoo_file, env_id, is_atari=is_atari(env_id), algo=algo_flag)
        )
    general = merge([*workspace.config.training_layers(env_id, None), *above_config])
    algo = base_algorithm(general.values.get("algo", spec_class.default_algo(env_id)))
    layers = [*workspace.config.training_layers(env_id, algo), *above_config]
    values = merge(layers).values
    preset = find_preset(well_known_id(env_id, values.get("env_args", {})), algo)
    if preset and values.get("preset") != "none":
        layers.insert(0, read_layer("preset", preset.settings, settings.TRAIN))
    return layers


def _on_parent(model: Model, given: Layer, config: Config) -> list[Layer]:
    parent, name = model.spec, model.run.short_id
    algo = merge([*config.topmost, given]).values.get("algo", parent.agent.algo)
    if base_algorithm(algo) != parent.agent.algo:
        raise InputError(
            f"Run {name} is a {parent.agent.algo} model, and {algo} cannot load "
            "its weights. Drop --algo, or drop --from."
        )
    if given.values.get("preset") == "auto":
        raise InputError(f"With --from, the settings are those of run {name}. Drop --preset.")
    return [
        read_layer(
            f"run {name}", inherited_by_training(parent), settings.training_schema(type(parent))
        ),
        *config.lowest,
        *config.topmost,
        given,
    ]
