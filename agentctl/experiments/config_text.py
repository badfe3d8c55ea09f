"""Writes a training's settings as a table for agentctl.toml."""

import math
from typing import Any

import tomli_w

from agentctl.agents.sb3.hyperparameters import resolve_hyperparameters
from agentctl.agents.specs.options import changed_settings, options_of, settings_of
from agentctl.agents.specs.training import TrainSpec
from agentctl.config.settings import ARGUMENT_TABLES


def config_text(spec: TrainSpec) -> str:
    """Returns the spec as a table that needs no preset: only SB3's defaults are left out."""
    agent, env = spec.agent, spec.environment
    options = options_of(type(spec))
    changed = {
        key: value
        for key, value in changed_settings(spec).items()
        # A search can rank by a key of `info`, which the winner then has to record too.
        if key != "set" and (options[key].is_setting or key in ("info", *ARGUMENT_TABLES))
    }
    plain: dict[str, Any] = {
        "algo": agent.algo_class,
        "preset": "none",
        "steps": spec.steps,
        **{key: getattr(agent, key) for key in ("policy", "n_envs") if key in options},
        **changed,
    }
    for name in changed.keys() & ARGUMENT_TABLES:
        plain[name] = [f"{key}={value!r}" for key, value in changed[name].items()]
    defaults = resolve_hyperparameters(agent.algo_name, agent.policy, {}) if spec.steps_envs else {}
    given = settings_of(spec)["set"]
    own = {k: v for k, v in given.items() if k not in defaults or v != defaults[k]}
    table = {key: value for key, value in plain.items() if value is not None}
    table["set"] = {key: _hyperparameter(value) for key, value in own.items()}
    # In its base's table, a subclass's own arguments would reach the base too.
    of_env = table if agent.algo_class else {spec.algo_name: table}
    return tomli_w.dumps({"env": {env.id: of_env}}).rstrip()


def _hyperparameter(value: Any) -> str | float:
    """Returns a value for TOML. None and tuples become text, which `set` reads as --set does."""
    is_native = isinstance(value, str | int) or (isinstance(value, float) and math.isfinite(value))
    return value if is_native else repr(value)
