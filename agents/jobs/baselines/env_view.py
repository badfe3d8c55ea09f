"""The env as a baseline gets it."""

from copy import deepcopy
from typing import Any

from agentctl.agents.jobs.baselines.actions import BaselineError

LOOK_AHEAD = "To look ahead, step a copy.deepcopy(env)."
_PLAYING = ("step", "reset", "close")


class EnvView:
    """Reads the attributes of an env and its wrappers. Only a deep copy of it can be played.

    Its `action_space` is its own, so that sampling from it is seeded, and leaves the env's alone.
    """

    def __init__(self, env: Any, action_space: Any, *, is_copy: bool = False) -> None:
        vars(self).update(_env=env, _is_copy=is_copy, action_space=action_space)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        if name in _PLAYING:
            self._require_copy(f"call env.{name}()")
        return getattr(self._owner_of(name), name)

    def __setattr__(self, name: str, value: Any) -> None:
        self._require_copy(f"set env.{name}")
        setattr(self._owner_of(name), name, value)

    def __deepcopy__(self, memo: dict[int, Any]) -> "EnvView":
        return EnvView(deepcopy(self._env, memo), self.action_space, is_copy=True)

    def _require_copy(self, deed: str) -> None:
        if not self._is_copy:
            raise BaselineError(f"A baseline cannot {deed} on the env that scores it. {LOOK_AHEAD}")

    def _owner_of(self, name: str) -> Any:
        """Returns the outermost layer that has the attribute itself, or else the env."""
        layer = self._env
        while layer is not layer.unwrapped and not (
            name in vars(layer) or hasattr(type(layer), name)
        ):
            layer = layer.env
        return layer
