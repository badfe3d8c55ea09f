"""Fits an env to a model that plain SB3 saved, and makes a checkpoint's files around the model."""

import hashlib
import io
import json
from collections.abc import Mapping, Sequence
from contextlib import closing
from copy import deepcopy
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import Space
from stable_baselines3.common.preprocessing import is_image_space, is_image_space_channels_first
from stable_baselines3.common.vec_env import VecTransposeImage

from agentctl.agents.connectors.pipelines import Pipelines
from agentctl.agents.connectors.shapes import RoundActions
from agentctl.agents.envs import layouts
from agentctl.agents.envs.factory import make_env, time_limit
from agentctl.agents.envs.monitors import Env
from agentctl.agents.envs.state.random_state import separate_randomness
from agentctl.agents.errors import SpecError
from agentctl.agents.metrics.logger import MetricsLogger
from agentctl.agents.sb3 import checkpoints
from agentctl.agents.sb3.models import build_pipelines, build_policy
from agentctl.agents.sb3.plain.statistics import Statistics
from agentctl.agents.sb3.spaces import describe_both
from agentctl.agents.specs.recipes import AgentRecipe, EnvRecipe

Spaces = tuple[gym.Space[Any], gym.Space[Any]]
# A recipe holds only plain values, and so names these by their number.
_stand_ins: list[Spaces] = []


def connect(environment: EnvRecipe, connectors: Sequence[str], spaces: Spaces) -> Pipelines:
    """The connectors, if they and the env give the spaces that the model has."""
    with closing(make_env(environment)) as env:
        converts = _has_converted(env.observation_space, env.action_space, spaces[1])
        agent = AgentRecipe("", "", 1, {}, tuple(connectors), converts_dtypes=converts)
        pipelines = build_pipelines(agent, env, 1, time_limit(env), MetricsLogger(), training=True)
    here = describe_both(_channels_first(pipelines.observation_space), pipelines.action_space)
    for what, trained_on in describe_both(_channels_first(spaces[0]), spaces[1]).items():
        if trained_on != here[what]:
            raise SpecError(
                f"The model was trained on {trained_on} {what}, but {environment.id} has "
                f"{here[what]}. Name the --env, --env-arg, --wrapper and --connector that it had."
            )
    return pipelines


def _has_converted(
    observations: Space[Any], actions: Space[Any], models_actions: Space[Any]
) -> bool:
    """Whether the model must have had the env's spaces shifted or rounded, as our exports have.

    SB3 does neither itself, and refuses a discrete space that does not start at 0.
    """
    leaves = [leaf for space in (observations, actions) for _, leaf in layouts.leaves(space)]
    is_rounded = RoundActions.is_needed(actions) and not RoundActions.is_needed(models_actions)
    is_shifted = any(np.any(getattr(leaf, "start", 0)) for leaf in leaves)
    return is_rounded or (is_shifted and not np.any(getattr(models_actions, "start", 0)))


def stand_in(spaces: Spaces) -> EnvRecipe:
    """An env that has only the model's spaces, in place of one that can no longer be made."""
    _stand_ins.append(spaces)
    return EnvRecipe(f"{__name__}:blank_env", {"number": len(_stand_ins) - 1})


def blank_env(number: int) -> Env:
    env: Env = gym.Env()
    env.observation_space, env.action_space = deepcopy(_stand_ins[number])
    # The zip has an image as SB3 turned it. Gymnasium's own envs give it with channels last.
    if isinstance(image := env.observation_space, gym.spaces.Box) and is_image_space(image):
        env.observation_space = gym.spaces.Box(0, 255, (*image.shape[1:], image.shape[0]), np.uint8)
    return env


def check_statistics(pipelines: Pipelines, statistics: Statistics) -> None:
    ours, theirs = (
        {name: array.shape for name, array in state.items() if name.startswith("normalize/")}
        for state in (pipelines.state(), statistics.state)
    )
    if ours != theirs:
        raise SpecError(
            "The normalisation statistics are for observations of another shape, or for an image. "
            "Name others with --vecnormalize."
        )


def check_weights(agent: AgentRecipe, pipelines: Pipelines, file: Path) -> None:
    weights = checkpoints.read_tensors(file)[0]["policy"]
    # Building a network draws weights, and the caller may be in a seeded training of its own.
    with separate_randomness(0):
        build_policy(agent, pipelines, weights, "cpu")


def files_around(
    model_sha256: str, data: Mapping[str, Any], pipelines: Pipelines, statistics: Statistics | None
) -> dict[str, bytes]:
    """A checkpoint's files but for the zip. `data` is the JSON that SB3 put in that."""
    files = {checkpoints.METRICS: json.dumps(MetricsLogger().state()).encode()}
    if statistics:
        arrays = io.BytesIO()
        np.savez(arrays, allow_pickle=False, **statistics.state)
        files[checkpoints.CONNECTORS] = arrays.getvalue()
        files[checkpoints.VECNORMALIZE] = statistics.content
    hashes = {name: hashlib.sha256(content).hexdigest() for name, content in files.items()}
    hashes[checkpoints.MODEL] = model_sha256
    numbers = {name: value for name, value in data.items() if isinstance(value, int | float)}
    manifest = checkpoints.manifest_text(data["num_timesteps"], pipelines, numbers, hashes)
    return files | {checkpoints.MANIFEST: manifest.encode()}


def _channels_first(space: gym.Space[Any]) -> gym.Space[Any]:
    """The space as SB3 turns it for the network."""
    if isinstance(space, gym.spaces.Dict):
        return gym.spaces.Dict([(key, _channels_first(part)) for key, part in space.items()])
    if not (isinstance(space, gym.spaces.Box) and is_image_space(space)):
        return space
    return (
        space if is_image_space_channels_first(space) else VecTransposeImage.transpose_space(space)
    )
