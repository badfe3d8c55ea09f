"""The options of env runners, which trainings and evaluations share."""

from contextlib import suppress
from typing import Annotated, Any

from agentctl.agents.specs import parsers
from agentctl.agents.specs.durations import duration
from agentctl.agents.specs.options import RUNNERS, Option

DEFAULT_MAX_RESTARTS = 10
# When `normalize` updates its statistics. `auto` is at every step, unless there are runners.
AUTO, EACH_STEP, EACH_ROLLOUT = "auto", "step", "rollout"
KEYS = ("env_runners", "env_timeout", "max_restarts", "restart_on_error")


def timeout_seconds(value: Any) -> float:
    """The option's parser. A bare number is in seconds, and 0 is no limit."""
    with suppress(TypeError, ValueError):
        value = value if isinstance(value, bool) else float(value)
    return 0.0 if str(value).strip().lower() in ("0.0", "none") else duration(value)


def _option(parse: parsers.Parser, metavar: str, help: str) -> Option:
    return Option(parse, metavar, help, RUNNERS, is_setting=False)


RunnerCount = Annotated[
    int,
    _option(parsers.count(0, parsers.MAX_ENVS), "N", "Share the envs among this many processes."),
]
EnvTimeout = Annotated[
    float, _option(timeout_seconds, "TIME", "An env counts as hung if a step takes longer, as 30s.")
]
MaxRestarts = Annotated[
    int, _option(parsers.count(0), "N", "How often a lost runner is replaced. Default: 10.")
]
RestartOnError = Annotated[
    bool, _option(parsers.switch, "", "Also replace a runner whose env raises.")
]


def validate_runners(count: int, envs: int, timeout: float) -> None:
    if not (0 <= count <= envs and timeout >= 0):
        raise ValueError("its env runners are out of range")
