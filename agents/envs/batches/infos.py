"""The `info` of a batch's step, read by key for all copies or whole for one."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol

import numpy as np

from agentctl.agents.envs.info_tally import as_number, look_up
from agentctl.agents.envs.values import copied

FINAL_OBSERVATIONS, FINAL_INFO = "final_obs", "final_info"
LAST_OBSERVATION, IS_TIMEOUT = "terminal_observation", "TimeLimit.truncated"
# A number for each copy, and flags for the copies that have one.
Column = tuple[np.ndarray, np.ndarray]


class Infos(Protocol):
    def column(self, key: str) -> Column | None:
        """Returns the numbers under a dotted key, or None if there are none."""

    def has(self, key: str, copies: np.ndarray) -> bool:
        """Whether any of these copies may have the key."""

    def row(self, index: int) -> dict[str, Any]:
        """Returns a new dict with what one copy would have given."""


class ListInfos:
    """SB3's form: a dict for each copy."""

    def __init__(self, infos: Sequence[Mapping[str, Any]]) -> None:
        self._infos = infos

    def column(self, key: str) -> Column | None:
        return _numbers([look_up(info, key) for info in self._infos])

    def has(self, key: str, copies: np.ndarray) -> bool:
        return any(key in self._infos[index] for index in copies.tolist())

    def row(self, index: int) -> dict[str, Any]:
        items = self._infos[index].items()
        return {k: copied(value) for k, value in items if k not in (LAST_OBSERVATION, IS_TIMEOUT)}


class ArrayInfos:
    """Gymnasium's form: a dict of arrays, each with an optional mask under `_key`.

    The copies in `ended` have been reset since, and their step's own info is under `final_info`.
    """

    def __init__(
        self, info: Mapping[str, Any], n_envs: int, ended: np.ndarray | None = None
    ) -> None:
        self._info, self._n_envs = info, n_envs
        self._ended = ended if FINAL_INFO in info else None

    def column(self, key: str) -> Column | None:
        found = self._column(self._info, key) if self._info else None
        if self._ended is None:
            return found
        final = self._column(self._info[FINAL_INFO], key)
        nothing = np.zeros(self._n_envs), np.zeros(self._n_envs, bool)
        pairs = zip(final or nothing, found or nothing, strict=True)
        values, is_present = (np.where(self._ended, last, other) for last, other in pairs)
        return values, is_present

    def has(self, key: str, copies: np.ndarray) -> bool:
        info = self._info if self._ended is None else self._info[FINAL_INFO]
        return not isinstance(info, Mapping) or key in info

    def row(self, index: int) -> dict[str, Any]:
        if not self._info:
            return {}
        is_final = self._ended is not None and self._ended[index]
        return self._row(self._info[FINAL_INFO] if is_final else self._info, index)

    def _column(self, info: Any, key: str) -> Column | None:
        if not isinstance(info, Mapping):
            return _numbers([look_up(each or {}, key) for each in info])
        if key not in info:
            heads = (name for name, part in info.items() if isinstance(part, Mapping))
            head = next((name for name in heads if key.startswith(f"{name}.")), None)
            return None if head is None else self._column(info[head], key[len(head) + 1 :])
        values = info[key]
        array = np.asarray(values.tolist() if hasattr(values, "detach") else values)
        if array.size != self._n_envs and array.ndim:
            return None
        array = np.broadcast_to(array.reshape(-1), self._n_envs)
        mask = np.broadcast_to(np.asarray(info.get(f"_{key}", True), bool), self._n_envs)
        if array.dtype.kind in "biuf":
            return array.astype(np.float64), mask
        found = _numbers(array.tolist())
        return found and (found[0], found[1] & mask)

    def _row(self, info: Any, index: int) -> dict[str, Any]:
        if not isinstance(info, Mapping):
            return dict(copied(info[index] or {}))
        row = {}
        for key, values in info.items():
            is_mask = str(key).startswith("_") and key[1:] in info
            if is_mask or key in (FINAL_OBSERVATIONS, FINAL_INFO):
                continue
            if (mask := info.get(f"_{key}")) is not None and not mask[index]:
                continue
            if isinstance(values, Mapping):
                row[key] = self._row(values, index)
            else:
                size = (len(values),) if isinstance(values, list) else getattr(values, "shape", ())
                row[key] = copied(values[index] if size[:1] == (self._n_envs,) else values)
        return row


def _numbers(values: Sequence[Any]) -> Column | None:
    numbers = [as_number(value) for value in values]
    is_present = np.array([number is not None for number in numbers])
    return (np.array([n or 0.0 for n in numbers]), is_present) if is_present.any() else None
