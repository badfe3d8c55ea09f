"""Completes and checks the settings of a training that depend on its env runners."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from agentctl.agents.errors import SpecError
from agentctl.agents.specs import runners
from agentctl.agents.specs.algorithms import ALGORITHMS
from agentctl.agents.specs.combinations import BY_EPISODE, check_combination
from agentctl.agents.specs.literals import parse_call
from agentctl.agents.specs.training import TrainSpec


def with_runners_checked(spec: TrainSpec, settings: Mapping[str, Any]) -> TrainSpec:
    """Returns the spec with the `overlap` and `normalize_every` that its runners bring about."""
    if spec.environment.agents:
        spec = _normalizing_each_step(spec)
    elif ALGORITHMS[spec.agent.algo].off_policy:
        # Runners overlap, unless the settings say otherwise.
        overlap = settings.get("overlap", bool(spec.env_runners and not BY_EPISODE.is_used(spec)))
        spec = replace(_normalizing_each_step(spec), overlap=overlap)
    else:
        spec = _for_rollouts(spec)
    check_combination(spec)
    count, agent = spec.env_runners, spec.agent
    if count > agent.n_envs:
        raise SpecError(f"{count} runners need an env each. Add --n-envs {count}, or more.")
    if spec.env_timeout and not (count or spec.subprocess):
        raise SpecError("--env-timeout needs --env-runners or --subprocess.")
    if spec.restart_on_error and not count:
        raise SpecError("--restart-on-error needs --env-runners.")
    return spec


def _for_rollouts(spec: TrainSpec) -> TrainSpec:
    """Keeps `normalize_every` only where it makes a difference, since it is a setting."""
    asked, is_ahead = spec.normalize_every, bool(spec.env_runners or spec.overlap)
    is_by_rollout = _has_normalize(spec) and (is_ahead or asked == runners.EACH_ROLLOUT)
    spec = replace(spec, normalize_every=runners.EACH_ROLLOUT if is_by_rollout else runners.AUTO)
    if is_by_rollout and asked == runners.EACH_STEP:
        raise SpecError(
            f"With {spec.runner_flag}, normalize learns once a rollout. Drop --normalize-every."
        )
    return spec


def _normalizing_each_step(spec: TrainSpec) -> TrainSpec:
    """Keeps `normalize_every` only where it asks for what cannot be done."""
    is_refused = _has_normalize(spec) and spec.normalize_every == runners.EACH_ROLLOUT
    return spec if is_refused else replace(spec, normalize_every=runners.AUTO)


def _has_normalize(spec: TrainSpec) -> bool:
    return any(parse_call(text).name == "normalize" for text in spec.agent.connectors)
