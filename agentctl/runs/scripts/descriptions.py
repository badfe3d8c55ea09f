"""Describes a script's `learn`, as it begins, in the store's terms."""

import uuid
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any

import torch

from agentctl.agents.engines.fast.versions import kernels_version
from agentctl.agents.engines.selection import EngineChoice
from agentctl.agents.envs.factory import layers_of, reach_of
from agentctl.agents.envs.probes.given_values import given_values
from agentctl.agents.envs.probes.input_search import InputSearch
from agentctl.agents.errors import describe
from agentctl.agents.sb3 import internals
from agentctl.agents.sb3.checkpoints import weights_digest
from agentctl.agents.sb3.introspection import describe_model, env_id_of
from agentctl.agents.specs.recipes import EnvRecipe, Placement
from agentctl.agents.specs.stored import identifier
from agentctl.agents.specs.training import TrainSpec
from agentctl.agents.user_code.identity import seal
from agentctl.runs.facts import run_facts
from agentctl.runs.references import Model
from agentctl.runs.scripts.requests import Recording
from agentctl.runs.scripts.weights import FIRST_WEIGHTS, model_with_weights
from agentctl.store.db.connection import Store
from agentctl.store.types import RunFacts
from agentctl.system.provenance import gather_provenance


def describe_learn(
    store: Store,
    model: Any,
    recording: Recording,
    choice: EngineChoice,
    *,
    needs_spec: bool,
) -> tuple[RunFacts, TrainSpec | None, list[str]]:
    """Returns the run's facts, its spec if it can have one, and notices about what that lacks."""
    labels = recording.labels(store)
    placement = Placement(
        engine=choice.name,
        device=str(model.device),
        threads=torch.get_num_threads(),
        engine_reason=choice.reason,
        kernels=kernels_version(choice.name),
    )
    source = model_with_weights(store, model.policy)
    try:
        spec, notices = _spec_of(model, recording.info, source)
        facts = run_facts(spec, source, placement, labels)
    except Exception as error:
        if needs_spec:
            raise
        spec, facts = None, _bare_facts(model, placement, asdict(labels))
        notices = [f"It has no spec, and so no checkpoints. {describe(error)}"]
    if recording.from_call:
        # Nobody knows yet how long it will train, so it is no seed of another run's setting.
        facts = replace(facts, setting_id=identifier(uuid.uuid4().hex))
    own = {**recording.provenance, FIRST_WEIGHTS: weights_digest(model.policy.state_dict())}
    return replace(facts, provenance={**facts.provenance, **own}), spec, notices


def _spec_of(model: Any, info: Sequence[str], source: Model | None) -> tuple[TrainSpec, list[str]]:
    """Returns the spec of the `learn` that is beginning, and notices about what it lacks."""
    steps = internals.total_timesteps(model) - int(model.num_timesteps)
    spec, notices = describe_model(model, steps)
    if not source and internals.n_updates(model):
        notices.append("The model had been trained before, and that training is not counted here.")
    spec = replace(
        spec,
        info=tuple(info),
        environment=_with_inputs(spec.environment, model, has_gaps=bool(spec.env_gaps)),
        model_input=source.pinned if source else None,
    )
    return seal(spec), notices


def _with_inputs(recipe: EnvRecipe, model: Any, *, has_gaps: bool) -> EnvRecipe:
    """Returns the recipe with the inputs that its env names. Nobody has watched it being made."""
    search, envs = InputSearch(recipe), getattr(model.env.unwrapped, "envs", None)
    layers = layers_of(envs[0]) if envs else []
    search.look_at(layers, reach_of(layers))
    if recipe.facts:
        return recipe
    given = given_values(layers, search.reach) if has_gaps else {}
    return replace(recipe, inputs=search.found() | given)


def _bare_facts(model: Any, placement: Placement, labels: Mapping[str, Any]) -> RunFacts:
    """Returns what can be said of any model, such as one of an algorithm that agentctl lacks."""
    return RunFacts(
        **labels,
        type="learn",
        env=env_id_of(model.env),
        algo=type(model).__name__.lower(),
        seed=model.seed if type(model.seed) is int else None,
        engine=placement.engine,
        provenance=gather_provenance() | placement.as_dict(),
    )
