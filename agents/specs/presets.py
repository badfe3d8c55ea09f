"""Looks up the tuned settings in presets.toml."""

import tomllib
from collections.abc import Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cache
from importlib import resources
from typing import Any

from agentctl.agents.specs.env_names import usual_spelling


@dataclass(frozen=True)
class Preset:
    algo: str
    envs: tuple[str, ...]
    # Tuned for agentctl, and not taken from RL Zoo.
    is_own: bool
    settings: Mapping[str, Any]

    def matches(self, env_id: str) -> bool:
        # `module:Id` is the user's own env, even if its id looks like a well-known one.
        return any(
            pattern == "*" or (":" not in env_id and fnmatchcase(env_id, pattern))
            for pattern in self.envs
        )


@cache
def all_presets() -> tuple[Preset, ...]:
    text = resources.files(__package__).joinpath("presets.toml").read_text("utf-8")
    return tuple(
        Preset(algo, tuple(entry.pop("envs")), entry.pop("own", False), entry)
        for algo, entries in tomllib.loads(text).items()
        for entry in entries
    )


def find_preset(env_id: str, algo: str) -> Preset | None:
    name = usual_spelling(env_id)
    return next(
        (preset for preset in all_presets() if preset.algo == algo and preset.matches(name)), None
    )
