"""Completes and checks the settings of a training that depend on its env runners."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from agentctl.agents.errors import SpecError
from agentctl.agents.specs import runners
from agentctl.agents.specs.literals import parse_call
from agentctl.agents.specs.training import TrainSpec


def with_runners_checked(spec: TrainSpec, settings: Mapping[str, Any]) -> TrainSpec:
    """`normalize_every` stays only where it makes a difference, since it is a setting."""
    count, agent, asked = spec.env_runners, spec.agent, spec.normalize_every
    has_normalize = any(parse_call(text).name == "normalize" for text in agent.connectors)
    is_ahead = bool(count or spec.overlap)
    is_by_rollout = has_normalize and (is_ahead or asked == runners.EACH_ROLLOUT)
    spec = replace(spec, normalize_every=runners.EACH_ROLLOUT if is_by_rollout else runners.AUTO)
    flag = spec.runner_flag
    if is_by_rollout and asked == runners.EACH_STEP:
        raise SpecError(f"With {flag}, normalize learns once a rollout. Drop --normalize-every.")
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
