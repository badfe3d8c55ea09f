"""Describes a planned run in the store's terms."""

from dataclasses import asdict
from typing import Any

from agentctl.agents.specs.training import EvalSpec, Placement, TrainSpec, identifier
from agentctl.runs.labels import Labels
from agentctl.runs.references import Model
from agentctl.store.types import RunFacts
from agentctl.system.provenance import gather_provenance


def group_facts(labels: Labels) -> RunFacts:
    return RunFacts(type="group", provenance=gather_provenance(), **asdict(labels))


def training_facts(
    spec: TrainSpec, model: Model | None, placement: Placement, labels: Labels
) -> RunFacts:
    return RunFacts(
        type="learn",
        algo=spec.agent.algo,
        seed=spec.seed,
        setting_id=setting_identifier(spec, model),
        **_shared_facts(spec, placement, labels),
    )


def evaluation_facts(
    spec: EvalSpec, model: Model | None, placement: Placement, labels: Labels
) -> RunFacts:
    return RunFacts(
        type="evaluate",
        algo=spec.agent.algo if spec.agent else spec.baseline,
        seed=spec.protocol.seed,
        setting_id=identifier(_setting_of(model) or spec.baseline),
        protocol_id=spec.protocol_id,
        **_shared_facts(spec, placement, labels),
    )


def setting_identifier(spec: TrainSpec, model: Model | None) -> str | None:
    """A resumed run completes its parent's plan, so it is that same setting and seed."""
    if model and spec.resume:
        return model.run.setting_id
    recipes = spec.agent.identifier, spec.environment.identifier
    return identifier([*recipes, spec.steps, _setting_of(model)])


def _setting_of(model: Model | None) -> list[Any] | None:
    """`final` and `best` mean the same for every seed. Any other checkpoint is its step."""
    if model is None:
        return None
    saved = model.checkpoint
    return [model.run.setting_id, saved.name if saved.name in ("final", "best") else saved.step]


def _shared_facts(
    spec: TrainSpec | EvalSpec, placement: Placement, labels: Labels
) -> dict[str, Any]:
    source = spec.model_input
    return {
        **asdict(labels),
        "env": spec.environment.id,
        "engine": placement.engine,
        "model_input_run": source and source.run,
        "input_checkpoint": source and source.checkpoint,
        "input_sha256": source and source.sha256,
        "agent_id": spec.agent and spec.agent.identifier,
        "environment_id": spec.environment.identifier,
        "spec": spec.to_json(),
        "provenance": gather_provenance() | placement.as_dict(),
    }
