"""Picks, of all that callbacks have done to an env, what it takes to make the same task again."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import NamedTuple

from agentctl.agents.jobs.judging.samples import Sample, sample_of
from agentctl.agents.specs.recipes import EnvRecipe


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
