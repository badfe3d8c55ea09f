"""What steps the envs of a training: their own Python, or machine code that was traced from it."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Annotated, Any, NamedTuple

from agentctl.agents.errors import SpecError
from agentctl.agents.specs import parsers
from agentctl.agents.specs.options import MACHINE, Option

AUTO, COMPILED, PYTHON = ENV_ENGINES = "auto", "compiled", "python"
SHARE = "compiled_step_share"
HELP = "What steps the env: compiled, python or auto."
TOO_SHORT = "the run is too short to gain"
# Below this share of compiled steps, trying each one costs more than it saves.
MIN_SHARE = 0.2
# Above this one, what is left to Python is not worth a word.
HIGH_SHARE = 0.9
# By then, `compiled` has to have compiled a step.
STEPS_TO_COMPILE = 2000

EnvEngineName = Annotated[
    str, Option(parsers.choice(*ENV_ENGINES), "NAME", HELP, MACHINE, is_setting=False)
]


class Obstacle(NamedTuple):
    """What keeps steps in Python. `construct` ends a sentence that begins with "the step"."""

    construct: str
    file: str | None = None
    line: int | None = None

    def __str__(self) -> str:
        place = f", at {self.file}, line {self.line}" if self.file else ""
        return f"the step {self.construct}{place}"


@dataclass(frozen=True)
class EnvEngineReport:
    """How the envs of one process were stepped."""

    # Tells processes apart.
    source: str = ""
    compiled_steps: int = 0
    # The time of one step in Python, if that was taken.
    python_seconds: float = 0.0
    paths: int = 0
    compile_seconds: float = 0.0
    # Why nothing was traced.
    reason: str | None = None
    obstacle: Obstacle | None = None
    # What a compiled step has done otherwise than Python.
    difference: str | None = None
    # How many compiled steps before that one were not checked.
    doubtful_steps: int = 0


def facts_of(reports: Collection[EnvEngineReport], steps: int) -> dict[str, Any]:
    """Returns what a run records of its env engine, after so many steps."""
    share = min(sum(report.compiled_steps for report in reports) / max(steps, 1), 1.0)
    obstacle = next((r.obstacle for r in reports if r.obstacle and share < HIGH_SHARE), None)
    reasons = [r.difference and f"a check found a difference in {r.difference}" for r in reports]
    reasons += [report.reason for report in reports]
    step_seconds = max((report.python_seconds for report in reports), default=0.0)
    return {
        "env_engine": COMPILED if share else PYTHON,
        SHARE: share,
        "env_engine_reason": next(filter(None, reasons), obstacle and str(obstacle)),
        "env_obstacle": obstacle and obstacle._asdict(),
        "python_step_seconds": step_seconds or None,
    }


def require_compiled(reports: Collection[EnvEngineReport]) -> None:
    """Raises if something has kept all steps so far in Python."""
    facts = facts_of(reports, 1)
    if not facts[SHARE] and facts["env_engine_reason"] not in (None, TOO_SHORT):
        raise SpecError(f"The env cannot be compiled: {facts['env_engine_reason']}.")


def described(facts: Mapping[str, Any], steps: int) -> str:
    """Returns those facts in a sentence or two, with what compiling more would gain a run."""
    share, reason = facts[SHARE], facts.get("env_engine_reason")
    text = f"compiled, for {share:.1%} of the steps" if share else facts["env_engine"] or "unknown"
    if reason:
        text += f"{'. The others stay in Python' if share else ''}, since {reason}"
    if facts.get("env_obstacle") and (seconds := facts.get("python_step_seconds")):
        text += (
            f". A step in Python takes {1e6 * seconds:,.0f} µs, so compiling would save up to "
            f"{seconds * steps * (1 - share):,.1f} s in {steps:,} steps"
        )
    return text
