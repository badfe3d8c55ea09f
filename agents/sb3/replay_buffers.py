"""Saves and restores a replay buffer as plain arrays."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from agentctl.agents.envs.state.plain_state import NotPlain, capture, from_json, put_back, to_json

# The `infos` that HER keeps with `copy_info_dict`, as the bytes of JSON.
INFOS = "infos.json"


def buffer_state(buffer: Any) -> dict[str, np.ndarray]:
    """The buffer's position and filled rows, and one more, which may hold the next observation."""
    rows = buffer.size() + 1
    arrays = {
        name: array[:rows] if len(array) == buffer.buffer_size else array
        for name, array in _arrays(buffer)
    }
    if getattr(buffer, "copy_info_dict", False):
        with suppress(NotPlain):
            text = to_json(capture(buffer.infos[:rows].tolist()))
            arrays[INFOS] = np.frombuffer(text.encode(), np.uint8)
    return arrays | {"pos": np.array(buffer.pos), "full": np.array(buffer.full)}


def load_buffer_state(buffer: Any, state: Mapping[str, np.ndarray]) -> None:
    for name, array in _arrays(buffer):
        saved = state[name]
        array[: len(saved)] = saved
    buffer.pos, buffer.full = int(state["pos"]), bool(state["full"])
    if not buffer.full:
        # An abandoned rollout may have written here, and would count as a stored episode.
        buffer.dones[buffer.pos] = buffer.timeouts[buffer.pos] = 0
    if INFOS in state:
        for row, infos in enumerate(put_back(from_json(state[INFOS].tobytes()))):
            buffer.infos[row] = infos


def clear_rows(buffer: Any) -> None:
    """Zeroes the filled rows. The others take no memory until they are written."""
    for _, array in _arrays(buffer):
        array[: buffer.size() + 1] = 0


def end_open_episodes(buffer: Any) -> None:
    """Marks the last transitions as truncated, since the envs start over."""
    if not buffer.size():
        return
    if hasattr(buffer, "truncate_last_trajectory"):
        buffer.truncate_last_trajectory()
    elif buffer.handle_timeout_termination or buffer.optimize_memory_usage:
        last = buffer.pos - 1
        is_open = buffer.dones[last] == 0
        buffer.dones[last, is_open] = 1
        buffer.timeouts[last, is_open] = buffer.handle_timeout_termination


def _arrays(buffer: Any) -> Iterator[tuple[str, np.ndarray]]:
    for name, value in vars(buffer).items():
        parts = value if isinstance(value, dict) else {"": value}
        for key, part in parts.items():
            if isinstance(part, np.ndarray) and part.ndim and not part.dtype.hasobject:
                yield f"{name}/{key}".rstrip("/"), part
