"""Writes a training's settings as a table for agentctl.toml."""

import json
import math
from typing import Any

from agentctl.agents.sb3.hyperparameters import resolve_hyperparameters
from agentctl.agents.specs.options import settings_of
from agentctl.agents.specs.training import TrainSpec


def config_text(spec: TrainSpec) -> str:
    """The spec as a table that needs no preset: only SB3's defaults are left out."""
    agent, env = spec.agent, spec.environment
    plain = {
        "algo": agent.algo_class,
        "preset": "none",
        "steps": spec.steps,
        "policy": agent.policy,
        "n_envs": agent.n_envs,
        "connectors": list(agent.connectors),
        "wrappers": list(env.wrappers),
        "info": list(spec.info),
        "policy_map": list(spec.policy_map),
        "opponents": spec.opponent_texts,
        "past_opponents": spec.past_opponents,
        "env_args": [f"{key}={value!r}" for key, value in env.args.items()],
    }
    plain = {key: value for key, value in plain.items() if key not in spec.UNUSED_OPTIONS}
    defaults = resolve_hyperparameters(agent.algo_name, agent.policy, {}) if spec.steps_envs else {}
    given = settings_of(spec)["set"]
    own = {k: v for k, v in given.items() if k not in defaults or v != defaults[k]}
    # In its base's table, a subclass's own arguments would reach the base too.
    header = f"env.{_literal(env.id)}" + ("" if agent.algo_class else f".{spec.algo_name}")
    return "\n".join(
        [
            f"[{header}]",
            *(f"{key} = {_literal(value)}" for key, value in plain.items() if value),
            f"\n[{header}.set]",
            *(f"{key} = {_hyperparameter(value)}" for key, value in own.items()),
        ]
    )


def _hyperparameter(value: Any) -> str:
    """A value as TOML. None and tuples become text, which a `set` table reads as --set does."""
    is_native = isinstance(value, str | int) or (isinstance(value, float) and math.isfinite(value))
    return _literal(value if is_native else repr(value))


def _literal(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)
