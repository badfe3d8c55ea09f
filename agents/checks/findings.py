"""What a check finds, how findings rank, and the flags that would mend each."""

import shlex
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from agentctl.agents.specs.options import options_of
from agentctl.agents.specs.training import TrainSpec

Evidence = TypeVar("Evidence")
# A training's settings, by their keys in agentctl.toml.
Settings = Mapping[str, Any]
# The most harmful first, and a cause before its symptoms. A code that is not here comes last.
RANKING = (
    *("not_finite", "actions_ignored", "observation_frozen", "reward_constant"),
    *("ending_early_pays", "reward_scale", "action_scale", "observation_scale", "never_ends"),
    *("horizon_too_short", "updates_unstable", "updates_too_small", "policy_collapsed", "overfits"),
    *("value_not_learning", "no_better_than_random", "no_better_than_constant"),
    *("time_limit_as_terminal", "seed_ignored", "outside_space", "still_improving"),
)
# These say that something is wrong, and not what.
_OUTCOMES = ("no_better_than_random", "no_better_than_constant")


@dataclass(frozen=True)
class Fault:
    """What a check returns. `changes` has settings or hyperparameters; a list adds to its own."""

    evidence: str
    advice: str
    changes: Mapping[str, Any] = field(default_factory=dict)
    # Whether a training would fail on it, which puts it first whatever its code.
    is_fatal: bool = False


@dataclass(frozen=True)
class Finding:
    """A reason why a training may not learn, with its evidence and what to do about it."""

    code: str
    evidence: str
    advice: str
    # The words to add to `agentctl train`. Empty if the env has to change.
    flags: list[str]
    changes: Mapping[str, Any] = field(repr=False)

    @property
    def command_line(self) -> str:
        """The flags, quoted for a shell."""
        return shlex.join(self.flags)

    def as_dict(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("code", "evidence", "advice", "flags")}


class Checks(Generic[Evidence]):
    """The functions that look at one kind of evidence. As a decorator, it adds one."""

    def __init__(self) -> None:
        self._functions: list[Callable[[Evidence], Fault | None]] = []

    def __call__(
        self, function: Callable[[Evidence], Fault | None]
    ) -> Callable[[Evidence], Fault | None]:
        self._functions.append(function)
        return function

    def run(self, evidence: Evidence) -> dict[str, Fault]:
        """Returns what the checks find, by code."""
        found = {check.__name__: check(evidence) for check in self._functions}
        return {code: fault for code, fault in found.items() if fault}


def ranked(faults: Mapping[str, Fault], settings: Settings) -> list[Finding]:
    """Returns the faults of a training with these settings as findings, the worst first."""
    findings, suggested = list[Finding](), list[Mapping[str, Any]]()
    places = {code: (not faults[code].is_fatal, (*RANKING, code).index(code)) for code in faults}
    for code in sorted(faults, key=places.__getitem__):
        fault = faults[code]
        # Two symptoms can have one remedy, which the first of them names.
        is_repeated = fault.changes and fault.changes in suggested
        advice = fault.advice
        if is_repeated:
            advice = f"The flags for {findings[suggested.index(fault.changes)].code} mend this too."
        elif code in _OUTCOMES and findings and findings[0].code not in _OUTCOMES:
            advice = "Mend the findings above first."
        changes = {} if is_repeated else fault.changes
        flags = as_flags(applied([changes], settings))
        findings.append(Finding(code, fault.evidence, advice, flags, changes))
        suggested.append(changes)
    return findings


def applied(changes: Iterable[Mapping[str, Any]], settings: Settings) -> dict[str, Any]:
    """Returns the new value of each key that is changed. The first change of a number wins."""
    values: dict[str, Any] = {}
    for key, value in (pair for change in changes for pair in change.items()):
        if isinstance(value, list):
            # A flag replaces the whole list, so it has to repeat what is there.
            before = values.get(key) or settings.get(key, ())
            values[key] = list(dict.fromkeys([*before, *value]))
        else:
            values.setdefault(key, value)
    return values


def as_flags(values: Mapping[str, Any]) -> list[str]:
    """Returns settings and hyperparameters as the words of a command line."""
    options, words = options_of(TrainSpec), []
    for key, value in values.items():
        if key not in options:
            words += ["--set", f"{key}={value}"]
        else:
            items = value if isinstance(value, list) else [value]
            words += [word for item in items for word in (options[key].flag, str(item))]
    return words


def has_connector(settings: Settings, name: str) -> bool:
    connectors: Sequence[str] = settings.get("connectors", ())
    return any(text.partition("(")[0] == name for text in connectors)


def figure(value: float) -> str:
    """Returns a number with about three digits, for a sentence."""
    return f"{value:,.0f}" if 100 <= abs(value) < 1e7 else f"{value:.3g}"
