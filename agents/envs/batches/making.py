"""Makes a batch of envs from an entry point, and refuses one that could give no true score."""

import inspect
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from copy import deepcopy
from typing import Any

from gymnasium.envs.registration import EnvSpec, load_env_creator

from agentctl.agents.envs import layouts
from agentctl.agents.envs.batches.base import Batch
from agentctl.agents.envs.batches.sources import EnvPoolBatch, adapter_for
from agentctl.agents.errors import SpecError
from agentctl.agents.specs.recipes import EnvRecipe

WIDTH_ARGUMENT = "num_envs"
# The wrappers that learn as they go, and the connectors that do their work.
_SCALING_WRAPPERS = {
    "NormalizeObservation": "normalize",
    "NormalizeReward": "scale_reward",
    "VecNormalize": "normalize --connector scale_reward",
}


def is_likely_batch(spec: EnvSpec) -> bool:
    """Whether the entry point is a class of batches, or a function that takes a width."""
    creator = _entry_point(spec)
    if isinstance(creator, type):
        return bool(adapter_for(creator))
    return spec.entry_point == spec.vector_entry_point or _takes_width(creator)


def call_for_batch(
    recipe: EnvRecipe, n_envs: int, spec: EnvSpec, arguments: Mapping[str, Any]
) -> Batch | None:
    """Calls the entry point as `gymnasium.make_vec` does. None if it gives a single env."""
    made = _entry_point(spec)(**arguments_of(spec, arguments, n_envs))
    if not (adapter := adapter_for(type(made))):
        made.close()
        return None
    with ExitStack() as on_failure:
        on_failure.callback(made.close)
        if WIDTH_ARGUMENT in recipe.args:
            raise SpecError(f"A batch gets {WIDTH_ARGUMENT} from --n-envs. Drop that --env-arg.")
        _check(batch := adapter(made), recipe.id)
        on_failure.pop_all()
    return batch


def arguments_of(spec: EnvSpec, given: Mapping[str, Any], n_envs: int) -> dict[str, Any]:
    """Returns all that the entry point is called with."""
    limit = {"max_episode_steps": spec.max_episode_steps} if spec.max_episode_steps else {}
    is_sized = spec.entry_point == spec.vector_entry_point or _takes_width(_entry_point(spec))
    width = {WIDTH_ARGUMENT: n_envs} if is_sized else {}
    return {**limit, **deepcopy(spec.kwargs), **given, **width}


def _entry_point(spec: EnvSpec) -> Any:
    creator = spec.entry_point
    return load_env_creator(creator) if isinstance(creator, str) else creator


def _takes_width(creator: Any) -> bool:
    with suppress(TypeError, ValueError):
        return WIDTH_ARGUMENT in inspect.signature(creator).parameters
    return False


def _check(batch: Batch, env_id: str) -> None:
    """Raises if no true score could come of the batch."""
    for name in (type(layer).__name__ for layer in batch.layers):
        if connector := _SCALING_WRAPPERS.get(name):
            raise SpecError(
                f"No checkpoint can hold the statistics of {name}. Take it out of {env_id}, "
                f"and add --connector {connector}."
            )
    if not all(map(layouts.holds_only_arrays, (batch.observation_space, batch.action_space))):
        raise SpecError(f"The spaces of a batch hold only arrays, unlike those of {env_id}.")
    if isinstance(batch, EnvPoolBatch):
        pool = batch.layers[0]
        if pool.is_async or pool.config["max_num_players"] > 1:
            raise SpecError(f"{env_id} has to step all of its copies at once, each for one agent.")
