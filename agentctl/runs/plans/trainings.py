"""Plans a new training, on an env or on datasets."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from agentctl.agents.jobs.key_order import check_same_order
from agentctl.agents.jobs.kinds import TRAINING_KINDS
from agentctl.agents.specs.inheritance import (
    check_overrides,
    kept_from,
)
from agentctl.agents.specs.offline import NO_ENV, OfflineSpec
from agentctl.agents.specs.stored import DEFAULT_KIND
from agentctl.agents.specs.training import TrainSpec
from agentctl.config import settings
from agentctl.config.settings import Layer, Merged, flag_layer, merge
from agentctl.errors import InputError
from agentctl.runs.code import (
    STORED,
    unknown_code_remarks,
)
from agentctl.runs.datasets import env_of_datasets, pin_datasets
from agentctl.runs.layers import (
    from_datasets,
    from_scratch,
    near_misses,
    on_parent,
    on_parent_from_datasets,
)
from agentctl.runs.plans.plan import Plan
from agentctl.runs.plans.starts import (
    checked_env_id,
    env_of,
    trusted_model,
    using_code_of,
    with_inputs,
)
from agentctl.runs.references import (
    Model,
    RunName,
)
from agentctl.runs.workspace import Workspace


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
    given, model = request.given(), trusted_model(workspace, request.from_run, request.checkpoint)
    if model and request.zoo_file:
        raise InputError("With --from, the settings are those of that run. Drop --zoo-config.")
    env = env_of(model.run, request.env) if model else request.env
    if not env:
        raise InputError("Name an environment, as in: agentctl train sb3 CartPole-v1")
    with using_code_of(workspace, model, request.code) as on_code:
        env_id = checked_env_id(workspace, env)
        merged, on_lists = _merged_for(
            request,
            on_parent(workspace, model, env_id, given)
            if model
            else from_scratch(workspace, request.spec_class, env_id, given, request.zoo_file),
        )
        values, on_opponents = with_inputs(workspace, merged.values, model)
        spec = TRAINING_KINDS[request.kind].resolve(env_id, values, model.pinned if model else None)
        _check_given_arguments(spec, given)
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
    model = trusted_model(workspace, request.from_run, request.checkpoint)
    env = request.env or (model.spec.environment.id if model else None)
    if model and env != NO_ENV:
        env = env_of(model.run, request.env)
    with using_code_of(workspace, model, request.code) as on_code:
        general = merge([*config.training_layers(env or NO_ENV, None), given]).values
        if model and isinstance(model.spec, OfflineSpec) and not given.values.get("datasets"):
            datasets = list(model.spec.datasets)
        else:
            datasets = pin_datasets(workspace, general.get("datasets", ()))
        named = None if env else env_of_datasets(workspace, datasets)
        env_id = checked_env_id(workspace, named.id if named else env or NO_ENV)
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
        _check_given_arguments(spec, given)
        if model:
            remarks = [*_checked_start(model, spec, on_code), *remarks]
    if named and env_id == NO_ENV:
        remarks.append("The data names no env, so the model is not evaluated. --env names one.")
    default = f"run {model.run.short_id}" if model else "dataset"
    sources = {**merged.sources, "env": "flag" if request.env else default}
    return Plan(spec, model, sources, tuple(remarks))


def _check_given_arguments(spec: TrainSpec, given: Layer) -> None:
    """Raises if the env of a score is named by an argument that a wrapper overwrites there."""
    # It loads torch, which a mistake in the request should not wait for.
    from agentctl.agents.jobs.judging.overwriting import check_arguments

    others, fix = spec.other_envs, "If it is meant for training only, make it a --train-wrapper."
    shared = [key for key in given.values.get("env_args", ()) if key not in others.eval_env_args]
    check_arguments(spec.validation_env, shared, "--env-arg", fix)
    before = spec.environment.args
    check_arguments(spec.validation_env, others.eval_env_args, "--eval-env-arg", fix, before)
    before = spec.validation_env.args
    check_arguments(spec.final_env, others.test_env_args, "--test-env-arg", fix, before)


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
    """Returns the settings of the request's kind, and remarks on lists that its flags replace."""
    *below, given = layers
    schema = settings.training_schema(request.spec_class)
    own = [*(settings.for_schema(layer, schema) for layer in below), given]
    return merge(own), settings.replaced_lists(own)
