"""Copies a recurrent policy's memory between the kernels' rows and sb3-contrib's arrays.

Those are four: the hidden units and the cells of the actor's LSTM, and then of the critic's. Each
is by layer, env and unit. They are kept as an episode left them, and cleared when the next begins.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from agentctl.agents.sb3 import internals

# The names of the four in a rollout buffer, which has each for every step.
IN_BUFFER = ("hidden_states_pi", "cell_states_pi", "hidden_states_vf", "cell_states_vf")


def read_last(model: Any, memory: np.ndarray) -> None:
    """Fills the envs' memory from the model."""
    states = [tensor.numpy() for pair in internals.last_lstm_states(model) for tensor in pair]
    to_rows(memory, states, internals.last_episode_starts(model))


def write_last(model: Any, memory: np.ndarray) -> None:
    internals.set_last_lstm_states(model, as_lstm_states(model, memory))


def as_lstm_states(model: Any, memory: np.ndarray) -> Any:
    """Returns the envs' memory in the form that the model holds."""
    hidden, cell, *critic = (torch.from_numpy(state.copy()) for state in from_rows(model, memory))
    return type(internals.last_lstm_states(model))((hidden, cell), tuple(critic))


def to_rows(memory: np.ndarray, states: Sequence[np.ndarray], starts: np.ndarray) -> None:
    """Fills a memory whose axes before the last are those of `starts`, with the envs last."""
    rows = [np.moveaxis(state, -3, -2).reshape(*starts.shape, -1) for state in states]
    memory[...] = np.concatenate(rows, axis=-1)[..., : memory.shape[-1]]
    memory[starts.astype(bool)] = 0


def from_rows(model: Any, memory: np.ndarray) -> list[np.ndarray]:
    """Returns views of the four. A critic without an LSTM has the actor's states."""
    layers, _, size = model.policy.lstm_hidden_state_shape
    parts = memory.reshape(*memory.shape[:-1], -1, layers, size)
    return [np.moveaxis(parts[..., n % parts.shape[-3], :, :], -2, -3) for n in range(4)]
