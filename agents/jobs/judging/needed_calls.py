"""Picks, of all that callbacks have done to an env, what it takes to make the same task again."""

from collections.abc import Hashable, Sequence
from contextlib import suppress
from dataclasses import replace
from enum import Enum
from typing import Any, NamedTuple

import numpy as np

from agentctl.agents.envs.probes.independence import as_bytes
from agentctl.agents.envs.probes.random_play import random_steps
from agentctl.agents.envs.state.random_state import no_entropy
from agentctl.agents.jobs.judging.samples import SHORT_PLAY, Sample, sample_of, trial_env
from agentctl.agents.specs.env_calls import (
    RESET,
    SET_ATTRIBUTE,
    env_call_text,
    name_of,
    parse_env_call,
)
from agentctl.agents.specs.literals import MAX_LENGTH, Call, Function
from agentctl.agents.specs.recipes import EnvRecipe
from agentctl.agents.user_code.audit import Prevented
from agentctl.agents.user_code.imports import with_functions
from agentctl.secrets.withholding import withheld

MAX_ITEMS = 1000


class NotedCall(NamedTuple):
    """A call of a method, or an assignment, under that one's name."""

    name: str
    # What it is about, as the `g` of `set_param('g', 10)`. A later call on it may replace this one.
    # An assignment has None.
    subject: Hashable
    text: str


def needed_calls(env: EnvRecipe, calls: Sequence[NotedCall]) -> tuple[list[NotedCall], set[str]]:
    """Returns the fewest calls that do to a new env what all do, and the names of any that fail.

    So a query, a call that only logs, and a curriculum that ends where the env begins leave none.
    """
    trials, names = _Trials(env), dict.fromkeys(call.name for call in calls)
    failing = set()
    if not (whole := trials.after(calls)):
        failing = {name for name in names if not trials.after(_named(calls, name))}
        calls = [call for call in calls if call.name not in failing]
        whole = trials.after(calls)
    if not whole:
        return [], set(names)
    if trials.are_alike(whole, trials.plain):
        return [], failing
    kept = list(calls)
    for name in names:
        own = _named(kept, name)
        for fewer in {len(each): each for each in ([], own[-1:], last_of_each(own))}.values():
            chosen = set(map(id, fewer))
            rest = [call for call in kept if call.name != name or id(call) in chosen]
            if len(rest) < len(kept) and trials.are_alike(whole, trials.after(rest)):
                kept = rest
                break
    return kept, failing


def is_for_one_episode(env: EnvRecipe, kept: Sequence[NotedCall], reset: NotedCall) -> bool:
    """Whether a reset's options change its episode, and an env with the `kept` calls lacks that."""
    recipe = replace(env, calls=(*env.calls, *(call.text for call in kept)))

    def start(**options: Any) -> list[bytes | None]:
        with trial_env(recipe) as (new, _), no_entropy(), suppress(Prevented):
            first = as_bytes(new.reset(seed=0, **options)[0])
            return [first, *(as_bytes(step[:4]) for step in random_steps(new, SHORT_PLAY))]
        return []

    return start() == start() != start(**with_functions(parse_env_call(reset.text).kwargs))


def last_of_each(calls: Sequence[NotedCall]) -> list[NotedCall]:
    """Returns the last call on each subject, in their order."""
    last = {(call.name, call.subject): place for place, call in enumerate(calls)}
    return [calls[place] for place in sorted(last.values())]


def _named(calls: Sequence[NotedCall], name: str) -> list[NotedCall]:
    return [call for call in calls if call.name == name]


class _Trials:
    """Samples of an env after some calls. What differs between two plain envs is left out."""

    def __init__(self, env: EnvRecipe) -> None:
        self._env, self.plain, again = env, sample_of(env), sample_of(env)
        self._unsteady = {key for key, v in self.plain.state.items() if again.state.get(key) != v}
        self._plays_alike = self.plain.play == again.play

    def after(self, calls: Sequence[NotedCall]) -> Sample | None:
        texts = (*self._env.calls, *(call.text for call in calls))
        try:
            return sample_of(replace(self._env, calls=texts))
        except Exception:
            return None

    def are_alike(self, first: Sample, second: Sample | None) -> bool:
        if second is None or (self._plays_alike and first.play != second.play):
            return False
        keys = {*first.state, *second.state} - self._unsteady
        return all(first.state.get(key) == second.state.get(key) for key in keys)


def noted(call: Call) -> NotedCall:
    """Returns a call of literals as it is stored, or else raises TypeError."""
    texts = [value for value in (*call.args, *call.kwargs.values()) if isinstance(value, str)]
    texts += map(str, call.kwargs.get("options", ())) if call.name == RESET else ()
    subject = None if call.name == SET_ATTRIBUTE else (*texts, *sorted(call.kwargs))
    if len(text := env_call_text(call)) > MAX_LENGTH:
        raise TypeError("it is too long to be stored")
    # Checkpoints travel, and have no placeholders.
    if ("'" in text or '"' in text) and withheld(text) != text:
        raise TypeError("it holds a secret")
    return NotedCall(name_of(call), subject, text)


def literal(value: Any) -> Any:
    """Returns an equal value whose `repr` can be read back, or else raises TypeError."""
    if isinstance(value, np.generic):
        value = value.item()
    if type(value) in (bool, int, float, str, type(None)) and value == value:
        return value
    if isinstance(value, np.ndarray) and value.size <= MAX_ITEMS and value.dtype.kind in "biuf":
        call = Call("numpy.array", (literal(value.tolist()),), {"dtype": value.dtype.name})
        return Function(call, is_factory=True)
    if isinstance(value, Enum):
        path = f"{type(value).__module__}.{type(value).__qualname__}"
        return Function(Call(path, (literal(value.value),)), is_factory=True)
    if type(value) in (list, tuple) and len(value) <= MAX_ITEMS:
        return type(value)(map(literal, value))
    if type(value) is dict and len(value) <= MAX_ITEMS:
        return {literal(key): literal(item) for key, item in value.items()}
    raise TypeError(f"{type(value).__name__} cannot be stored")
