"""Collects what is given to a model's SB3 logger, so that it can be reported as metrics."""

import numbers
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import Any

from agentctl.agents.sb3 import internals

# SB3's own, for which there are metrics of ours.
_LEFT_OUT = frozenset(
    {
        f"time/{name}"
        for name in ("fps", "iterations", "time_elapsed", "total_timesteps", "episodes")
    }
    | {f"rollout/{name}" for name in ("ep_rew_mean", "ep_len_mean", "success_rate")}
)
# The families of keys that a run's summary and its own metrics have. A callback's would mix in.
_TAKEN_PREFIXES = ("env_runners/", "evaluation/", "learners/", "replay_buffer/", "timers/", "info/")
_TAKEN_KEYS = frozenset(
    {f"{name}_reward" for name in ("mean", "std", "median", "min", "max")}
    | {f"{whose}{name}_count" for whose in ("", "training_") for name in ("step", "episode")}
    | {"success_rate"}
)
CLASH_PREFIX = "callback/"
MAX_KEY_LENGTH = 200


class LoggedValues:
    """Listens to a logger until `close`, and changes nothing that the logger itself does.

    `on_dump` is called when a callback dumps the logger with new values, as EvalCallback does.
    """

    def __init__(self, logger: Any, on_dump: Callable[[], None]) -> None:
        self._on_dump = on_dump
        self._new: dict[Any, Any] = {}
        self._counts: dict[Any, int] = {}
        # The keys that held something other than a number.
        self.skipped: dict[str, None] = {}
        self._record, self._record_mean, self._dump = logger.record, logger.record_mean, logger.dump
        methods = {name: getattr(self, name) for name in _METHODS}
        self._listening = ExitStack()
        self._listening.enter_context(internals.replacing_attributes(logger, methods))

    def close(self) -> None:
        self._listening.close()

    def record(self, key: str, value: Any, exclude: Any = None) -> None:
        self._record(key, value, exclude)
        if key not in _LEFT_OUT:
            self._new[key] = value

    def record_mean(self, key: str, value: Any, exclude: Any = None) -> None:
        self._record_mean(key, value, exclude)
        if value is not None and key not in _LEFT_OUT:
            count = self._counts[key] = self._counts.get(key, 0) + 1
            mean = self._new.get(key, 0.0)
            self._new[key] = mean + (value - mean) / count

    def dump(self, step: int = 0) -> None:
        self._dump(step)
        if not all(map(_is_of_updates, self._new)):
            self._on_dump()

    def take(self, *, with_updates: bool = True) -> dict[str, float]:
        """Returns each key's last value, or its mean, since it was last taken.

        The values of the last update stay, and so are in every report until the next.
        """
        values = {}
        for key in [key for key in self._new if with_updates or not _is_of_updates(key)]:
            value, name = self._new[key], str(key)[:MAX_KEY_LENGTH]
            if not _is_of_updates(key):
                del self._new[key]
            self._counts.pop(key, None)
            with suppress(RuntimeError, TypeError, ValueError):
                value = value.item() if hasattr(value, "item") else value
            if isinstance(value, numbers.Real) and name.isprintable():
                is_taken = name in _TAKEN_KEYS or name.startswith(_TAKEN_PREFIXES)
                values[CLASH_PREFIX + name if is_taken else name] = float(value)
            elif value is not None:
                self.skipped[name] = None
        return values


_METHODS = ("record", "record_mean", "dump")


def _is_of_updates(key: Any) -> bool:
    """Whether SB3 itself logs it about training. Those wait for the next regular report."""
    return str(key).startswith("train/") or key == "rollout/exploration_rate"
