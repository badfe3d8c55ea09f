"""The wrappers that stand in for built-in connectors in a script for plain SB3, as source text.

Each function returns None for a connector that has no stand-in of that kind. `name` takes the full
path of a class, has the script import it, and returns what the script calls it.
"""

from collections.abc import Callable

from gymnasium import spaces

from agentctl.agents.connectors.actions import ClipActions, RescaleActions
from agentctl.agents.connectors.base import Connector
from agentctl.agents.connectors.observations import Flatten, FrameStack, TimeFeature
from agentctl.agents.connectors.scaling import Normalize
from agentctl.agents.connectors.shapes import RavelObservations, RoundActions, UnravelActions
from agentctl.agents.envs.monitors import Env

Naming = Callable[[str], str]


def is_vecnormalize(connector: Connector) -> bool:
    """Whether SB3's VecNormalize does the same to observations, given its statistics."""
    return type(connector) is Normalize


def vector_wrapper(connector: Connector, name: Naming) -> str | None:
    """Returns SB3's wrapper around `envs` for an observation connector."""
    if type(connector) is FrameStack:
        return f"{name('stable_baselines3.common.vec_env.VecFrameStack')}(envs, {connector.n:d})"
    return None


def observation_wrapper(connector: Connector, env: Env, name: Naming) -> str | None:
    """Returns a Gymnasium wrapper around `env` for an observation connector."""
    is_box = isinstance(connector.context.observation_space, spaces.Box)
    if type(connector) is Flatten or (type(connector) is RavelObservations and is_box):
        return "gym.wrappers.FlattenObservation(env)"
    # sb3-contrib's wrapper always counts down to the env's own limit.
    limit = env.spec and env.spec.max_episode_steps
    if type(connector) is TimeFeature and connector.horizon == limit:
        return f"{name('sb3_contrib.common.wrappers.TimeFeatureWrapper')}(env)"
    return None


def action_wrappers(connector: Connector, env: Env) -> list[str] | None:
    """Returns the Gymnasium wrappers around `env` for an action connector."""
    if type(connector) is ClipActions:
        # `predict` clips actions itself.
        return []
    if type(connector) is RescaleActions:
        return ["gym.wrappers.RescaleAction(env, -1, 1)"]
    if type(connector) is RoundActions:
        rounding = f"lambda action: action.round().astype({str(env.action_space.dtype)!r})"
        space = "gym.spaces.Box(env.action_space.low, env.action_space.high)"
        return [f"gym.wrappers.TransformAction(env, {rounding}, {space})"]
    if type(connector) is UnravelActions:
        reshaping = f"lambda action: action.reshape({env.action_space.shape})"
        return [f"gym.wrappers.TransformAction(env, {reshaping}, None)"]
    return None
