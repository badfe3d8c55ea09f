"""Writes a training's spec as the command that makes it in this project."""

import shlex
from collections.abc import Iterator, Mapping
from typing import Any

from agentctl.agents.sb3.hyperparameters import resolve_hyperparameters
from agentctl.agents.specs.inheritance import inherited_by_training
from agentctl.agents.specs.literals import parse_value
from agentctl.agents.specs.offline import OfflineSpec
from agentctl.agents.specs.options import options_of
from agentctl.agents.specs.training import TrainSpec
from agentctl.config import settings
from agentctl.runs.layers import from_scratch
from agentctl.runs.references import model_input_of
from agentctl.runs.workspace import Workspace


def training_command(workspace: Workspace, spec: TrainSpec) -> str:
    """Returns the command, with a flag for each setting that would otherwise be another.

    It has no seed, and says nothing of the machine or of how the training is evaluated.
    """
    own = inherited_by_training(spec.without_secrets()) | {"algo": spec.algo_name}
    env, words = spec.environment.id, ["agentctl", "train", spec.KIND]
    words += [*own.pop("datasets"), "--env", env] if isinstance(spec, OfflineSpec) else [env]
    if parent := model_input_of(workspace.store, spec):
        words += ["--from", parent.run.short_id, "--checkpoint", parent.checkpoint.name]
        choices = [_flags(spec, own, inherited_by_training(parent.spec))]
    elif not spec.steps_envs:
        choices = [_flags(spec, own, {})]
    else:
        choices = [
            [*flags, *_flags(spec, own, _from_scratch(workspace, spec, preset))]
            for preset, flags in (({}, []), ({"preset": "none"}, ["--preset", "none"]))
        ]
    return shlex.join([*words, *min(choices, key=len)])


def _flags(spec: TrainSpec, own: Mapping[str, Any], usual: Mapping[str, Any]) -> list[str]:
    """Returns the words that turn the usual settings into the spec's own."""
    options, words = options_of(type(spec)), list[str]()
    for key, value in own.items():
        option = options[key]
        before = usual.get(key, option.default)
        if value == before or not (option.is_setting or key in settings.ARGUMENT_TABLES):
            continue
        if option.metavar:
            words += [word for text in _texts(value, before) for word in (option.flag, text)]
        else:
            on, _, off = option.flag.partition("/")
            words += filter(None, [on if value else off])
    return words


def _from_scratch(
    workspace: Workspace, spec: TrainSpec, flags: Mapping[str, str]
) -> dict[str, Any]:
    """Returns the settings that the command would have with no more than these flags."""
    agent, env = spec.agent, spec.environment
    given = settings.Layer("", {"algo": agent.algo_name, "env_args": env.args, **flags})
    *layers, _ = from_scratch(workspace, type(spec), env.id, given)
    values = settings.merge(layers).values
    hyperparameters = resolve_hyperparameters(agent.algo_name, agent.policy, values.get("set", {}))
    usual = {"algo": spec.default_algo(env.id), "n_envs": 1, "policy": "MlpPolicy", **values}
    return {**usual, "set": hyperparameters}


def _texts(value: Any, usual: Any) -> Iterator[str]:
    """Yields the values of a flag that is to turn the usual setting into this one."""
    if isinstance(value, Mapping):
        before = usual if isinstance(usual, Mapping) else {}
        for key, item in value.items():
            if key not in before or item != before[key]:
                is_plain = isinstance(item, str) and item and parse_value(item) == item
                yield f"{key}={item if is_plain else repr(item)}"
    elif isinstance(value, list):
        yield from value or ["none"]
    else:
        yield str(value)
