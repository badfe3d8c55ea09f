"""Completes and checks the settings of a training that depend on its env runners."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from agentctl.agents.errors import SpecError
from agentctl.agents.specs import runners
from agentctl.agents.specs.algorithms import ALGORITHMS
from agentctl.agents.specs.literals import parse_call
from agentctl.agents.specs.training import TrainSpec


def with_runners_checked(spec: TrainSpec, settings: Mapping[str, Any]) -> TrainSpec:
    """Returns the spec with the `overlap` and `normalize_every` that its runners bring about."""
    if spec.environment.agents:
        if spec.overlap:
            raise SpecError("--overlap is for one agent.")
        spec = _normalizing_each_step(spec, "several agents")
    elif ALGORITHMS[spec.agent.algo].off_policy:
        spec = _with_lag(_normalizing_each_step(spec, spec.algo_name), settings)
    else:
        spec = _for_rollouts(spec)
    count, agent, flag = spec.env_runners, spec.agent, spec.runner_flag
    if flag and agent.algo_name not in runners.ALGOS:
        raise SpecError(
            f"{flag} is for {', '.join(runners.ALGOS)}, and not {agent.algo_name}. "
            "--subprocess steps its envs in processes."
        )
    if flag and spec.subprocess:
        raise SpecError(f"{flag} and --subprocess do not go together. Drop --subprocess.")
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


def _normalizing_each_step(spec: TrainSpec, what: str) -> TrainSpec:
    if _has_normalize(spec) and spec.normalize_every == runners.EACH_ROLLOUT:
        raise SpecError(f"With {what}, normalize learns at every step. Drop --normalize-every.")
    return replace(spec, normalize_every=runners.AUTO)


def _with_lag(spec: TrainSpec, settings: Mapping[str, Any]) -> TrainSpec:
    """Turns `overlap` on for runners, unless the settings say otherwise."""
    frequency = spec.agent.hyperparameters.get("train_freq")
    is_by_episode = isinstance(frequency, list | tuple) and frequency[1] == "episode"
    if is_by_episode and spec.overlap:
        raise SpecError("--overlap spreads an update over a train_freq in steps, not in episodes.")
    overlap = settings.get("overlap", bool(spec.env_runners) and not is_by_episode)
    return replace(spec, overlap=overlap)


def _has_normalize(spec: TrainSpec) -> bool:
    return any(parse_call(text).name == "normalize" for text in spec.agent.connectors)
