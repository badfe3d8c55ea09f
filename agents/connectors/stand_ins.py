"""The wrappers that stand in for built-in connectors in a script for plain SB3, as source text.

Each function returns None for a connector that has no stand-in of that kind. `name` takes the full
path of a class, has the script import it, and returns what the script calls it.
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from gymnasium import spaces

from agentctl.agents.connectors.actions import ClipActions, RescaleActions
from agentctl.agents.connectors.base import Connector
from agentctl.agents.connectors.mixed import Part, UnpackActions
from agentctl.agents.connectors.observations import Flatten, FrameStack, TimeFeature
from agentctl.agents.connectors.offsets import ShiftActions, ShiftObservations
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
    if type(connector) is ShiftObservations:
        return _shifting(connector, name)
    # sb3-contrib's wrapper always counts down to the env's own limit.
    limit = env.spec and env.spec.max_episode_steps
    if type(connector) is TimeFeature and connector.horizon == limit:
        return f"{name('sb3_contrib.common.wrappers.TimeFeatureWrapper')}(env)"
    return None


def action_wrappers(connector: Connector, env: Env, name: Naming) -> list[str] | None:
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
    if type(connector) is ShiftActions:
        shifting = f"lambda action: action + {_array(connector.start, name)}"
        space = _discrete(connector.action_space)
        return [f"gym.wrappers.TransformAction(env, {shifting}, {space})"]
    if type(connector) is UnpackActions:
        parts = (_unpacking(part, name) for part in connector.parts)
        unpacking = f"lambda row: {_nested(connector.context.action_space, parts)}"
        flat: Any = connector.action_space
        space = f"gym.spaces.Box({_array(flat.low, name)}, {_array(flat.high, name)})"
        return [f"gym.wrappers.TransformAction(env, {unpacking}, {space})"]
    return None


def _shifting(connector: ShiftObservations, name: Naming) -> str:
    starts = connector.starts
    seen: Any = connector.observation_space
    if isinstance(starts, dict):
        shifted = (f"{key!r}: seen[{key!r}] - {_array(s, name)}" for key, s in starts.items())
        parts = ", ".join(f"{key!r}: {_discrete(seen[key])}" for key in starts)
        value = f"{{**seen, {', '.join(shifted)}}}"
        space = f"gym.spaces.Dict([*{{**env.observation_space, {parts}}}.items()])"
    else:
        value, space = f"seen - {_array(starts, name)}", _discrete(seen)
    return f"gym.wrappers.TransformObservation(env, lambda seen: {value}, {space})"


def _unpacking(part: Part, name: Naming) -> str:
    """Returns the expression that takes a part of the env's action from the model's `row`."""
    space, columns = part.space, part.columns
    text = f"row[{columns.start}:{columns.stop}]" if space.shape else f"row[{columns.start}]"
    text += f".reshape{space.shape}" if len(space.shape) > 1 else ""
    if part.is_rescaled:
        width = _array(space.high.astype(float) - space.low, name)
        text = f"({_array(space.low, name)} + ({text} + 1) / 2 * {width})"
    text += ".round()" if part.is_rounded else ""
    if part.is_clipped:
        text += f".clip({_array(space.low, name)}, {_array(space.high, name)})"
    text += f".astype({str(space.dtype)!r})"
    return text if part.start is None else f"{text} + {_array(part.start, name)}"


def _nested(space: spaces.Space[Any], leaves: Iterator[str]) -> str:
    if isinstance(space, spaces.Dict):
        return "{" + ", ".join(f"{k!r}: {_nested(v, leaves)}" for k, v in space.items()) + "}"
    if isinstance(space, spaces.Tuple):
        return "(" + " ".join(f"{_nested(part, leaves)}," for part in space) + ")"
    return next(leaves)


def _discrete(space: Any) -> str:
    if isinstance(space, spaces.Discrete):
        return f"gym.spaces.Discrete({space.n})"
    return f"gym.spaces.MultiDiscrete({space.nvec.tolist()}, {str(space.dtype)!r})"


def _array(values: np.ndarray, name: Naming) -> str:
    return f"{name('numpy.array')}({values.tolist()}, {str(values.dtype)!r})"
