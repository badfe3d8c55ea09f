"""Which spaces an algorithm can take, which policy suits them, and whether two of them match."""

from typing import Any

import numpy as np
from gymnasium import Space, spaces
from stable_baselines3.common.preprocessing import is_image_space

from agentctl.agents.errors import SpecError
from agentctl.agents.specs.algorithms import ALGORITHMS

# The three convolutions of SB3's CNN leave nothing of a smaller image.
MIN_CNN_IMAGE_SIZE = 36
_PLAIN_SPACES = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)


def check_not_nested(env_id: str, space: Space[Any]) -> None:
    is_container = isinstance(space, spaces.Dict | spaces.Tuple)
    if not all(isinstance(part, _PLAIN_SPACES) for part in _parts(space)):
        fix = " Add --wrapper FlattenObservation." if is_container else ""
        raise SpecError(f"SB3 cannot take the observations of {env_id}: {describe(space)}.{fix}")


def check_spaces(algo: str, env_id: str, observations: Space[Any], actions: Space[Any]) -> None:
    if isinstance(observations, spaces.Tuple):
        raise SpecError(f"SB3 cannot take {env_id}'s Tuple observations. Add --connector flatten.")
    if not _fits(algo, actions):
        fitting = [
            name
            for name, algorithm in ALGORITHMS.items()
            if _fits(name, actions) and not algorithm.extra
        ]
        fix = f"Try --algo {', '.join(fitting)}." if fitting else "No SB3 algorithm takes them."
        needed = " or ".join(ALGORITHMS[algo].action_spaces)
        raise SpecError(
            f"{algo} needs {needed} actions, but {env_id} has {describe(actions)}. {fix}"
        )
    if isinstance(actions, spaces.Box) and not actions.is_bounded():
        raise SpecError(f"SB3 needs finite action bounds, and {env_id} has none. Give it some.")
    for space in (actions, *_parts(observations)):
        if np.any(getattr(space, "start", 0)):
            raise SpecError(f"SB3 needs discrete spaces to start at 0, but {env_id} has {space}.")


def choose_policy(algo: str, observations: Space[Any]) -> str:
    if isinstance(observations, spaces.Dict):
        kind = "MultiInput"
    elif is_image_space(observations) and sorted(observations.shape or ())[1] >= MIN_CNN_IMAGE_SIZE:
        kind = "Cnn"
    else:
        kind = "Mlp"
    return f"{kind}{ALGORITHMS[algo].policy_infix}Policy"


def describe(space: Space[Any]) -> str:
    """A space as text, with all that shapes a network. Observation bounds do not."""
    if isinstance(space, spaces.Dict):
        return "Dict(" + ", ".join(f"{key}: {describe(part)}" for key, part in space.items()) + ")"
    if isinstance(space, spaces.Box):
        return f"{'Image' if is_image_space(space) else 'Box'}{list(space.shape)}"
    return str(space)


def describe_both(observations: Space[Any], actions: Space[Any]) -> dict[str, str]:
    bounds = ""
    if isinstance(actions, spaces.Box):
        bounds = f" from {actions.low.min():g} to {actions.high.max():g}"
    return {"observations": describe(observations), "actions": describe(actions) + bounds}


def check_same_spaces(
    trained_on: dict[str, str], env_id: str, observations: Space[Any], actions: Space[Any]
) -> None:
    for what, now in describe_both(observations, actions).items():
        if trained_on[what] != now:
            raise SpecError(
                f"The model was trained on {trained_on[what]} {what}, but here {env_id} has {now}. "
                "Keep the env, wrappers and connectors that shape them."
            )


def _parts(space: Space[Any]) -> list[Space[Any]]:
    if isinstance(space, spaces.Dict):
        return list(space.values())
    return list(space) if isinstance(space, spaces.Tuple) else [space]


def _fits(algo: str, actions: Space[Any]) -> bool:
    return isinstance(actions, tuple(getattr(spaces, n) for n in ALGORITHMS[algo].action_spaces))
