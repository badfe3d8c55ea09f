"""Plays the start of an episode at random, to see how an env behaves before a run uses it."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from copy import deepcopy
from typing import Any

import numpy as np
from gymnasium import spaces

from agentctl.agents.envs.monitors import Env
from agentctl.agents.specs.algorithms import MASKS
from agentctl.agents.user_code.audit import WRITE, Prevented, preventing_effects
from agentctl.agents.user_code.reach import Reach


def has_masks(env: Env) -> bool:
    """Whether an env says which of its actions are legal, and random play has to ask it."""
    return env.has_wrapper_attr(MASKS) and not isinstance(env.action_space, spaces.Box)


def random_steps(env: Env, most: int, step: Callable[[Any], Any] | None = None) -> Iterator[Any]:
    """Yields the result of each step of an env that has been reset, to its episode's end."""
    actions = deepcopy(env.action_space)
    actions.seed(0)
    is_masked = has_masks(env)
    for _ in range(most):
        mask = np.array(env.get_wrapper_attr(MASKS)()) if is_masked else None
        action = actions.sample() if mask is None else sample_legal(actions, mask)
        yield (result := (step or env.step)(action))
        if any(result[2:4]):
            return


def close_unheard(close: Callable[[], None], code: Reach) -> None:
    """Closes an env that has played for a trial, and keeps it from writing its results."""
    with suppress(Prevented), preventing_effects(code.is_own_module, (WRITE,)):
        close()


def sample_legal(space: Any, mask: np.ndarray) -> Any:
    """A random legal action. As in sb3-contrib, `mask` has each part's choices, end to end.

    That has no form for a Box, a Dict or a Tuple, whose actions all count as legal.
    """
    if not isinstance(space, spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary):
        return space.sample()
    legal = mask.astype(np.int8).ravel()
    if isinstance(space, spaces.Discrete):
        return space.sample(legal)
    sizes = space.nvec if isinstance(space, spaces.MultiDiscrete) else np.full(space.n, 2)
    parts = np.split(legal, np.cumsum(sizes)[:-1])
    choices = [space.np_random.choice(part.nonzero()[0]) for part in parts]
    return np.array(choices, space.dtype).reshape(space.shape) + getattr(space, "start", 0)
