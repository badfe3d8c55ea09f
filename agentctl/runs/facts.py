"""Describes a planned run in the store's terms."""

from dataclasses import asdict, replace
from typing import Any

from agentctl.agents.specs.evaluation import EvalSpec
from agentctl.agents.specs.recipes import Placement
from agentctl.agents.specs.stored import identifier
from agentctl.agents.specs.training import Spec, TrainSpec
from agentctl.agents.user_code.identity import package_versions
from agentctl.agents.user_code.scope import current_scope
from agentctl.runs.inputs import inputs_of
from agentctl.runs.labels import Labels
from agentctl.runs.references import Model
from agentctl.secrets.withholding import withheld
from agentctl.store.types import RunFacts
from agentctl.system.provenance import gather_provenance


def group_facts(labels: Labels) -> RunFacts:
    return RunFacts(type="group", provenance=gather_provenance() | _code_roots(), **asdict(labels))


def run_facts(spec: Spec, model: Model | None, placement: Placement, labels: Labels) -> RunFacts:
    source = spec.model_input
    facts = RunFacts(
        **asdict(labels),
        type=spec.RUN_TYPE,
        env=spec.environment.id,
        engine=placement.engine,
        model_input_run=source.run if source else None,
        input_checkpoint=source.checkpoint if source else None,
        input_sha256=source.sha256 if source else None,
        inputs=inputs_of(spec),
        agent_id=spec.agent.identifier if spec.agent else None,
        environment_id=spec.environment.identifier,
        spec=withheld(spec.to_json()),
        provenance=gather_provenance(package_versions(spec))
        | placement.as_dict()
        | _code_provenance(),
    )
    if isinstance(spec, TrainSpec):
        setting_id = setting_identifier(spec, model)
        return replace(facts, algo=spec.algo_name, seed=spec.seed, setting_id=setting_id)
    return replace(
        facts,
        algo=model.spec.algo_name if model else spec.without_secrets().baseline,
        seed=spec.protocol.seed,
        setting_id=evaluation_setting(spec, model),
        protocol_id=spec.protocol_id,
    )


def lost_speed(facts: RunFacts) -> str | None:
    """A warning for a run that is off the fast engine for a reason that a pip command removes.

    None for a training's own evaluation, which would say it again.
    """
    if facts.type == "evaluate" and facts.outer_run and facts.outer_run == facts.model_input_run:
        return None
    reason = facts.provenance.get("engine_reason") or ""
    return f"Running on the slower stock engine: {reason}." if "pip install" in reason else None


def setting_identifier(spec: TrainSpec, model: Model | None) -> str | None:
    """What the seeds of one setting share. A resumed run has that of the plan that it completes."""
    if model and spec.resume:
        is_same_code = spec.code_hashes == model.spec.code_hashes
        parent = model.run.setting_id
        return parent if is_same_code else identifier([parent, spec.code_hashes])
    recipes = spec.agent.identifier, spec.environment.identifier
    later = [spec.later_setting] if spec.later_setting else []
    return identifier([*recipes, spec.steps, _setting_of(model), *later])


def evaluation_setting(spec: EvalSpec, model: Model | None) -> str:
    """Returns what the evaluations of one setting's seeds share."""
    return identifier(_scored_setting(spec, model))


def _scored_setting(spec: EvalSpec, model: Model | None) -> Any:
    """What an evaluation scores. With other connector or policy code, that is another setting."""
    if not (model and spec.agent):
        return [spec.baseline, spec.baseline_code] if spec.own_baseline else spec.baseline
    is_same_code = spec.agent.code == model.spec.agent.code
    return _setting_of(model) if is_same_code else [_setting_of(model), spec.agent.code]


def _code_provenance() -> dict[str, Any]:
    """Marks a run on stored code that is not today's, so that it does not count as the newest."""
    scope = current_scope()
    return _code_roots() | ({"code": "stored"} if scope and scope.folder else {})


def _code_roots() -> dict[str, Any]:
    scope = current_scope()
    return {"code_roots": roots} if scope and (roots := scope.roots()) else {}


def _setting_of(model: Model | None) -> list[Any] | None:
    """What identifies a model across seeds: its setting, and `final`, `best` or else a step."""
    if model is None:
        return None
    saved = model.checkpoint
    return [model.run.setting_id, saved.name if saved.name in ("final", "best") else saved.step]
