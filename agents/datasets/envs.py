"""The env that a dataset names, as a recipe. Working it out imports nothing that it names."""

import json
from collections.abc import Mapping
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec

from agentctl.agents.datasets.reader import OWN_ENTRY, DatasetReader
from agentctl.agents.envs.introspection import PLAIN_WRAPPERS, changed_arguments
from agentctl.agents.envs.registry import canonical_env_id
from agentctl.agents.errors import SpecError, describe
from agentctl.agents.specs import parsers
from agentctl.agents.specs.env_calls import env_call_texts
from agentctl.agents.specs.literals import Call, from_json_value
from agentctl.agents.specs.recipes import EnvRecipe


def named_env(dataset: DatasetReader) -> EnvRecipe | None:
    """Returns the env that the dataset names, or None. The caller decides whether to trust it."""
    metadata = dataset.metadata
    try:
        if OWN_ENTRY in metadata:
            own = from_json_value(metadata[OWN_ENTRY]["env"])
            wrappers = tuple(parsers.texts(own["wrappers"]))
            calls = tuple(env_call_texts(own.get("calls", ())))
            return EnvRecipe(parsers.text(own["id"]), dict(own["args"]), wrappers, calls)
        text = metadata.get("eval_env_spec") or metadata.get("env_spec")
        return _recipe(json.loads(text)) if text else None
    except (KeyError, TypeError, ValueError, AttributeError, SpecError) as error:
        raise dataset.error(
            f"names its env in a way that cannot be repeated ({describe(error)}). "
            "Name it with --env, or use --env none"
        ) from error


def _registered(env_id: str, entry_point: str) -> EnvSpec | None:
    """The env of that id, also where its package registers it only once it is asked for."""
    if env_id not in gym.registry and ":" not in env_id:
        try:
            canonical_env_id(env_id)
        except SpecError:
            # It says what to install.
            if entry_point.startswith("ale_py."):
                raise
    return gym.registry.get(env_id)


def _recipe(spec: Mapping[str, Any]) -> EnvRecipe:
    """Returns the recipe for a Gymnasium EnvSpec that was read from JSON."""
    registered = _registered(parsers.text(spec["id"]), str(spec["entry_point"]))
    if registered and registered.entry_point != spec["entry_point"]:
        registered = None
    env_id = registered.id if registered else parsers.text(spec["entry_point"])
    args = changed_arguments(spec["kwargs"], spec["max_episode_steps"], registered)
    wrappers = []
    for wrapper in spec.get("additional_wrappers", ()):
        if wrapper["name"] not in PLAIN_WRAPPERS:
            if wrapper["kwargs"] is None:
                raise ValueError(f"the wrapper {wrapper['name']} has not kept its arguments")
            path = wrapper["entry_point"].replace(":", ".")
            wrappers.append(str(Call(path, (), wrapper["kwargs"])))
    return EnvRecipe(env_id, args, tuple(wrappers))
