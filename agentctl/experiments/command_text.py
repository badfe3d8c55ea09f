"""Writes a training's spec as the command that makes it in this project."""

import shlex
from collections.abc import Iterator, Mapping
from typing import Any

from agentctl.agents.sb3.hyperparameters import resolve_hyperparameters
from agentctl.agents.specs.inheritance import inherited_by_training
from agentctl.agents.specs.offline import OfflineSpec
from agentctl.agents.specs.options import options_of
from agentctl.agents.specs.stored import plain_value
from agentctl.agents.specs.training import TrainSpec
from agentctl.config import settings
from agentctl.runs.layers import from_scratch
from agentctl.runs.references import model_input_of
from agentctl.runs.workspace import Workspace


def training_command(workspace: Workspace, spec: TrainSpec) -> str:
    """Returns the command, with a flag for each setting that would otherwise be another.

    It has no seed, and says nothing of the machine or of how the training is evaluated.
    """
    options, own = options_of(type(spec)), inherited_by_training(spec.without_secrets())
    own["algo"], env = spec.algo_name, spec.environment.id
    words = ["agentctl", "train", spec.KIND]
    words += [*own.pop("datasets"), "--env", env] if isinstance(spec, OfflineSpec) else [env]
    usual = {key: option.default for key, option in options.items()} | _usual(workspace, spec)
    if model := spec.model_input:
        words += ["--from", model.run[:8], "--checkpoint", model.checkpoint]
    for key, value in own.items():
        option = options[key]
        if value == usual[key] or not (option.is_setting or key in settings.ARGUMENT_TABLES):
            continue
        if not option.metavar:
            words += [option.flag] * bool(value)
        else:
            words += [word for text in _texts(value, usual[key]) for word in (option.flag, text)]
    return shlex.join(words)


def _usual(workspace: Workspace, spec: TrainSpec) -> dict[str, Any]:
    """Returns the settings that the command would have without flags."""
    if parent := model_input_of(workspace.store, spec):
        return inherited_by_training(parent.spec)
    if not spec.steps_envs:
        return {}
    agent, env = spec.agent, spec.environment
    given = settings.Layer("", {"algo": agent.algo_name, "env_args": env.args})
    *layers, _ = from_scratch(workspace, type(spec), env.id, given)
    values = settings.merge(layers).values
    hyperparameters = resolve_hyperparameters(agent.algo_name, agent.policy, values.get("set", {}))
    usual = {"algo": spec.default_algo(env.id), "n_envs": 1, "policy": "MlpPolicy", **values}
    return dict(plain_value({**usual, "set": hyperparameters}))


def _texts(value: Any, usual: Any) -> Iterator[str]:
    """Yields the values of a flag that is to turn the usual setting into this one."""
    if isinstance(value, Mapping):
        before = usual if isinstance(usual, Mapping) else {}
        for key, item in value.items():
            if key not in before or item != before[key]:
                yield f"{key}={item!r}"
    elif isinstance(value, list):
        yield from value or ["none"]
    else:
        yield str(value)
