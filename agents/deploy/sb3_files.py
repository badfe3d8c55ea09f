"""Makes the files of a checkpoint that plain SB3 loads, without unpickling any of the old ones."""

import io
import pickle
import warnings
from contextlib import closing
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from agentctl.agents.connectors.pipelines import Pipelines
from agentctl.agents.connectors.registry import BUILT_IN
from agentctl.agents.deploy.sb3_script import agent_script, loading_script
from agentctl.agents.deploy.standalone_files import exported_path, naming_policy, source_files
from agentctl.agents.envs.factory import make_env, time_limit
from agentctl.agents.envs.state.random_state import separate_randomness
from agentctl.agents.jobs.evaluation import build_player
from agentctl.agents.metrics.logger import MetricsLogger
from agentctl.agents.sb3.checkpoints import MODEL, VECNORMALIZE, SavedCheckpoint, save_model
from agentctl.agents.sb3.machine.devices import using_threads
from agentctl.agents.sb3.model_classes import classes_for
from agentctl.agents.sb3.models import build_model, build_pipelines, stand_in_envs
from agentctl.agents.sb3.restore import load_counters, start_from
from agentctl.agents.sb3.spaces import fit_to_model
from agentctl.agents.sb3.trained import TrainedAgent
from agentctl.agents.sb3.vecnormalize import as_vecnormalize
from agentctl.agents.specs.evaluation import EvalSpec
from agentctl.agents.specs.literals import parse_call
from agentctl.agents.specs.recipes import AgentRecipe

if TYPE_CHECKING:
    from agentctl.agents.deploy.one_agent import OneAgent


@dataclass(frozen=True)
class PlainFiles:
    # By file name.
    contents: dict[str, bytes]
    script: str


def build_plain_files(
    spec: EvalSpec, checkpoint: SavedCheckpoint, agent: "OneAgent | None", *, keep_zip: bool
) -> PlainFiles:
    """Returns the files of the model, or of its one `agent`.

    Unless `keep_zip`, the model is saved anew, so that none of its pickles are passed on.
    """
    assert spec.agent
    checkpoint, recipe = (agent.checkpoint, agent.recipe) if agent else (checkpoint, spec.agent)
    trained = TrainedAgent.saved_in(checkpoint)
    # The statistics of rewards are only kept for training.
    built_in = tuple(c for c in recipe.connectors if parse_call(c).name in BUILT_IN)
    has_statistics = any(parse_call(c).name in ("normalize", "scale_reward") for c in built_in)
    recipe = replace(recipe, connectors=built_in)
    with (
        separate_randomness(spec.protocol.seed),
        using_threads(1),
        closing(agent or make_env(spec.environment)) as env,
    ):
        if agent:
            classes = classes_for(recipe, agent.pipelines.mixed)
            script = agent_script(spec, agent, classes, has_statistics=has_statistics)
        else:
            # It refuses an env or weights that do not fit.
            player, _ = build_player(spec, trained, [env], MetricsLogger())
            classes = classes_for(recipe, player.pipelines.mixed)
            script = loading_script(
                spec, env, player.pipelines, classes, has_statistics=has_statistics
            )
        limit = agent.time_limit if agent else time_limit(env)
        pipelines = build_pipelines(recipe, env, 1, limit, MetricsLogger(), training=True)
        fit_to_model(pipelines, trained.spaces, spec.environment.id)
        pipelines.load_state(trained.connector_state)
        if keep_zip:
            contents = {MODEL: (checkpoint.folder / MODEL).read_bytes()}
        else:
            contents = {MODEL: _saved_anew(recipe, pipelines, checkpoint)}
    contents |= source_files(classes.model, classes.policy)
    if policy := exported_path(classes.policy):
        contents[MODEL] = naming_policy(contents[MODEL], policy)
    if wrapper := as_vecnormalize(pipelines):
        # Loading it around the script's envs keeps this, and a model that trains on checks it.
        wrapper.action_space = pipelines.action_space
        if not wrapper.norm_obs:
            # It then goes around all other wrappers.
            wrapper.observation_space = pipelines.observation_space
        contents[VECNORMALIZE] = pickle.dumps(wrapper)
    return PlainFiles(contents, script)


def _saved_anew(agent: AgentRecipe, pipelines: Pipelines, checkpoint: SavedCheckpoint) -> bytes:
    envs = stand_in_envs(agent, pipelines)
    # A replay buffer for images may not fit here, and the zip has only its size.
    buffer_size = agent.hyperparameters.get("buffer_size")
    smaller = {"buffer_size": agent.n_envs} if buffer_size else {}
    with warnings.catch_warnings(action="ignore"):
        model = build_model(agent, envs, "cpu", **smaller)
    if buffer_size:
        model.buffer_size = buffer_size
    start_from(model, checkpoint)
    load_counters(model, checkpoint)
    stream = io.BytesIO()
    save_model(model, stream)
    return stream.getvalue()
