"""Plans the evaluation of a model or of a baseline."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from agentctl.agents.envs.probes.baseline_search import with_baseline_inputs
from agentctl.agents.errors import listed
from agentctl.agents.jobs.key_order import check_same_order
from agentctl.agents.jobs.resolution import mask_remarks, resolve_evaluation
from agentctl.agents.specs.evaluation import EVALUATION_SEED, EvalSpec
from agentctl.agents.specs.inheritance import (
    inherited_by_evaluation,
)
from agentctl.agents.specs.options import options_of
from agentctl.agents.specs.other_envs import for_test
from agentctl.agents.specs.recipes import EnvRecipe
from agentctl.agents.user_code.identity import count_late_changes, seal
from agentctl.config import settings
from agentctl.config.settings import Layer, environment_layers, flag_layer, merge
from agentctl.errors import InputError
from agentctl.runs.code import (
    files_changed_since,
    unknown_code_remarks,
)
from agentctl.runs.layers import (
    for_baseline,
)
from agentctl.runs.plans.baselines import baseline_text, on_known_env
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

_WITHOUT_WRAPPER = "Leave it out with --wrapper none, and name any others again."


def plan_final_evaluation(model: Model, seed: int, curriculum: Sequence[str]) -> Plan[EvalSpec]:
    """Plans a training's final evaluation.

    It plays the saved files, so that its reward is that of what later commands load.
    """
    spec = model.spec.evaluation(seed, model.pinned).after_curriculum(curriculum)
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
    baseline: str | Callable[..., Any] | None = None,
    env: str | None = None,
    code: str | None = None,
) -> Plan[EvalSpec]:
    """Plans the evaluation of a run's model, or of a baseline on an env."""
    given = flag_layer(flags, settings.EVAL)
    if (from_run is None) == (baseline is None):
        raise InputError("Say what to evaluate: either --from RUN, or --baseline random --env ENV.")
    model = trusted_model(workspace, from_run, checkpoint)
    layers = [workspace.config.evaluation, *environment_layers(settings.EVAL), given]
    choosing_code = using_code_of(workspace, model, code)
    if model:
        calls, on_calls = _curriculum_for(model, env, given)
        inherited = inherited_by_evaluation(model.spec, calls)
        layers.insert(0, Layer(f"run {model.run.short_id}", inherited))
        with choosing_code as on_code:
            env_id = checked_env_id(workspace, env_of(model.run, env))
            values, on_opponents = with_inputs(workspace, merge(layers).values, model)
            agent, pinned = model.spec.agent, model.pinned
            spec = seal(resolve_evaluation(env_id, values, agent=agent, model_input=pinned))
            spec = count_late_changes(spec, model.spec, files_changed_since(workspace, model.run))
            check_same_order(model.spec, spec.environment)
            _check_given_arguments(spec, layers)
            on_masks = mask_remarks(env_id, values, agent)
        model.spec.environment.check_same_data(spec.environment.facts)
        final = model.spec.evaluation(EVALUATION_SEED).after_curriculum(calls)
        if spec.environment.as_named == final.environment.as_named:
            spec = replace(spec, env_role=final.env_role)
        on_code += unknown_code_remarks(model.run, spec)
        remarks = model.choice, *on_calls, *on_code, *on_opponents, *settings.replaced_lists(layers)
        return Plan(spec, model, remarks=(*remarks, *on_masks))

    workspace.use_code()
    baseline = baseline_text(baseline or "")
    if not env:
        raise InputError("A baseline needs an environment. Add --env, such as --env CartPole-v1.")
    env_id = checked_env_id(workspace, env)
    # The env of a training's final evaluation, so that baseline and models play the same game.
    training = for_test(merge(for_baseline(workspace, env_id)).values)
    names = (*options_of(EnvRecipe), "info", "eval_max_steps")
    recipe = {name.removeprefix("eval_"): training[name] for name in names if name in training}
    layers.insert(0, Layer("training settings", recipe))
    values, on_opponents = with_inputs(workspace, merge(layers).values, None)
    spec = seal(with_baseline_inputs(resolve_evaluation(env_id, values, baseline=baseline)))
    _check_given_arguments(spec, layers)
    spec, on_env = on_known_env(workspace.store, spec)
    return Plan(spec, remarks=(*on_opponents, *on_env))


def _curriculum_for(model: Model, env: str | None, given: Layer) -> tuple[Sequence[str], list[str]]:
    """Returns the calls of the model's curriculum unless the user names an env, and any remark."""
    calls = model.curriculum()
    is_named = env or any(key in given.values for key in options_of(EnvRecipe))
    if not (calls and is_named):
        return calls, []
    remark = f"The env is the one named, without its curriculum's {listed(dict.fromkeys(calls))}."
    return (), [] if "env_calls" in given.values else [f"{remark} --env-call adds such."]


def _check_given_arguments(spec: EvalSpec, layers: Sequence[Layer]) -> None:
    """Raises if a wrapper overwrites an argument of the last layer, which has the flags."""
    # It loads torch, which a mistake in the request should not wait for.
    from agentctl.agents.jobs.judging.overwriting import check_arguments

    before = merge(layers[:-1]).values.get("env_args", {})
    given = layers[-1].values.get("env_args", {})
    check_arguments(spec.environment, given, "--env-arg", _WITHOUT_WRAPPER, before)
