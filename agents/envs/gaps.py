"""What a spec can hold of a script's Python values, and the gaps that are left."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from agentctl.agents.errors import SpecError
from agentctl.agents.specs.literals import to_json_value


@dataclass
class SpecGaps:
    """What a script's spec lacks: parts of its `env`, and the rest as `notices` for the user."""

    env: list[str] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)


def class_path(kind: type) -> str:
    return f"{kind.__module__}.{kind.__qualname__}"


def plain(value: Any) -> Any:
    """Python values as a spec holds them: classes by name, and NumPy's numbers as Python's."""
    if isinstance(value, type):
        return class_path(value)
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    return type(value)(map(plain, value)) if type(value) in (list, tuple) else value


def is_storable(value: Any) -> bool:
    try:
        to_json_value(value)
    except SpecError:
        return False
    return True
