"""What a training's budget of steps means for its replay buffer and its warm-up."""

import math
from typing import Any

import numpy as np
from gymnasium import Space

from agentctl.agents.envs import layouts
from agentctl.agents.errors import SpecError
from agentctl.agents.sb3.machine import sizes
from agentctl.agents.specs.allowlist import CLASSES
from agentctl.agents.specs.recipes import AgentRecipe

# A transition's action, reward and two flags, at the least.
_OTHER_BYTES = 16


def check_replay(agent: AgentRecipe, observations: Space[Any], transitions: int) -> None:
    """Raises if the replay buffer cannot be made, or cannot take as many as the run will store."""
    settings = agent.hyperparameters
    kind = settings.get("replay_buffer_class")
    # A class of the user's own may compress what it stores.
    is_own = agent.algo_class or (kind and kind not in CLASSES["replay_buffer_class"])
    if is_own or not (size := settings.get("buffer_size")):
        return
    observed = [
        math.prod(leaf.shape or ()) * np.dtype(leaf.dtype).itemsize
        for _, leaf in layouts.leaves(observations)
    ]
    row = sum(observed) * (1 if settings.get("optimize_memory_usage") else 2) + _OTHER_BYTES
    memory = sizes.memory_bytes()
    # Its rows take memory only as they are filled, but the system has to promise them all.
    if min(size, transitions) * row > memory or not _can_reserve(size * max(observed)):
        fitting = min(transitions, memory // 2 // row)
        raise SpecError(
            f"A replay buffer of {size:,} transitions takes {sizes.gigabytes(size * row)}, and "
            f"there are {sizes.gigabytes(memory)} of memory. Use --set buffer_size={fitting}."
        )


def warm_up_notices(model: Any, steps: int, n_envs: int) -> list[str]:
    """Says so if a training of so many steps ends before its first update."""
    frequency = getattr(model, "train_freq", None)
    if frequency is None or frequency.unit.value != "step":
        return []
    rollout = frequency.frequency * n_envs
    if math.ceil(steps / rollout) * rollout > model.learning_starts:
        return []
    return [
        f"No update will be made: learning_starts is {model.learning_starts:,}, and the run has "
        f"{steps:,} steps. Raise --steps, or lower that with --set."
    ]


def _can_reserve(size: int) -> bool:
    try:
        np.empty(size, np.uint8)
    except (MemoryError, ValueError):
        return False
    return True
