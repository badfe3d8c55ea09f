"""What steps the envs of a training: their own Python, or machine code that was traced from it."""

from dataclasses import dataclass
from typing import Annotated, NamedTuple

from agentctl.agents.specs import parsers
from agentctl.agents.specs.options import MACHINE, Option

AUTO, COMPILED, PYTHON = "auto", "compiled", "python"
SHARE = "compiled_step_share"

EnvEngineName = Annotated[
    str,
    Option(
        parsers.choice(AUTO, COMPILED, PYTHON),
        "NAME",
        "What steps the env: compiled, python or auto.",
        MACHINE,
        is_setting=False,
    ),
]


class Obstacle(NamedTuple):
    """What keeps steps in Python, as the end of a sentence about a line of the env's source."""

    what: str
    file: str = ""
    line: int = 0
    code: str = ""


@dataclass(frozen=True)
class EnvEngineReport:
    """How the envs of one process were stepped."""

    compiled_steps: int = 0
    # The time of a step in Python, if it was taken.
    python_seconds: float = 0.0
    paths: int = 0
    compile_seconds: float = 0.0
    # Why nothing was traced.
    reason: str | None = None
    obstacle: Obstacle | None = None
    # What a compiled step has done otherwise than Python.
    difference: str | None = None
