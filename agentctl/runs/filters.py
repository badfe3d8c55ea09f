"""Reads the filters and the sort key of a listing."""

import math
import re
from collections.abc import Iterable, Mapping

from agentctl.agents.errors import SpecError, did_you_mean, unknown_choice
from agentctl.agents.metrics.keys import FROM_SB3
from agentctl.agents.specs.literals import parse_count
from agentctl.errors import InputError
from agentctl.runs.references import RunName, find_run
from agentctl.store.db.connection import Store
from agentctl.store.db.folding import folded
from agentctl.store.measures import INFO_PREFIX, IS_SUCCESS, SUCCESS_RATE
from agentctl.store.read import queries, selection
from agentctl.store.read.selection import Condition, Order, RunFilter
from agentctl.store.types import RUN_TYPES, STATUSES, SUMMARY_METRICS

_ALIASES = {
    "steps": "step_count",
    "episodes": "episode_count",
    "created_at": "created",
    "evaluation_reward": "reward",
    f"evaluation_{SUCCESS_RATE}": SUCCESS_RATE,
    INFO_PREFIX + IS_SUCCESS: SUCCESS_RATE,
}
_ALWAYS_KNOWN = (
    *(*selection.FIELD_KEYS, *selection.REWARD_KEYS, *SUMMARY_METRICS, *_ALIASES),
    *(SUCCESS_RATE, f"training_{SUCCESS_RATE}"),
)
# A key of the env's `info` may hold any character, so it reaches up to the last comparison.
_CONDITION = re.compile(
    r"\s*([^<>=!\s]+|(?:training_)?info/.*?\S)\s*(>=|<=|!=|==|=|>|<)\s*([^<>=\s]+)\s*"
)
TEXT_KEYS = ("name", "env", "algo", "status")


def make_filter(
    store: Store,
    *,
    env: str | None = None,
    algo: str | None = None,
    type: str | None = None,
    status: str | None = None,
    tags: Mapping[str, str] | None = None,
    where: Iterable[str] = (),
    outer: RunName | None = None,
) -> RunFilter:
    if type is not None and type not in RUN_TYPES:
        raise unknown_choice("type", type, RUN_TYPES)
    if status is not None and status not in STATUSES:
        raise unknown_choice("status", status, STATUSES)
    parts = [part for text in where for part in re.split(r"\s+and\s+", text, flags=re.IGNORECASE)]
    conditions = tuple(_condition(store, part) for part in parts)
    return RunFilter(
        env,
        algo if algo is None or "." in algo else algo.lower(),
        type,
        status,
        tags or {},
        conditions,
        find_run(store, outer).id if outer else None,
    )


def check_env(store: Store, env: str | None) -> None:
    """Raises if the store has runs, but none on this env."""
    if env and (envs := queries.known_values(store, "env")) and env not in envs:
        raise InputError(f"No run is on {env!r}.{did_you_mean(env, envs)}")


def make_order(store: Store, sort: str, reverse: bool) -> Order:
    """The order for a sort key: text from A to Z, and numbers from the largest down."""
    key = sort if sort == selection.SIZE else _known_key(store, sort)
    return Order(key, ascending=reverse != (key in TEXT_KEYS))


def _known_key(store: Store, text: str) -> str:
    """The key that text stands for. A misspelt one is refused, rather than match no run."""
    metric = selection.training_metric(text) or text
    if text in _ALWAYS_KNOWN or (text.isprintable() and queries.has_metric(store, metric)):
        return _ALIASES.get(text, text)
    choices = [*_ALWAYS_KNOWN, *queries.known_values(store, "metric")]
    hint = did_you_mean(text, choices, "`agentctl runs metrics RUN` lists a run's keys.")
    raise InputError(f"No run has a metric {text!r}.{hint}")


def matching_keys(
    known: Iterable[str], text: str, titles: Mapping[str, str] | None = None
) -> list[str]:
    """The key itself if it is known, or else all whose key or title holds the text, in any case.

    Failing those, SB3's name of a metric stands for ours.
    """
    keys, part = sorted(known), folded(text)
    names = {key: (key, (titles or {}).get(key, "")) for key in keys}
    holding = [key for key in keys if any(part in folded(name) for name in names[key])]
    renamed = [ours for theirs, ours in FROM_SB3.items() if part in theirs and ours in keys]
    found = [text] if text in keys else holding or renamed
    if not found:
        short_names = {key.rpartition("/")[2] for key in keys}
        hint = did_you_mean(text, [*keys, *short_names], "`agentctl runs metrics RUN` lists them.")
        raise InputError(f"No metric here matches {text!r}.{hint}")
    return found


def _condition(store: Store, text: str) -> Condition:
    match = _CONDITION.fullmatch(text)
    if match and match[1] in TEXT_KEYS:
        raise InputError(
            "--where compares numbers. For text, use --env, --algo, --status or --tag."
        )
    value = _number(match[3]) if match else math.nan
    if not match or math.isnan(value):
        raise InputError(f"Cannot read --where {text!r}. Write it like 'mean_reward>400'.")
    return Condition(_known_key(store, match[1]), match[2], value)


def _number(text: str) -> float:
    try:
        return float(parse_count(text))
    except SpecError:
        try:
            return float(text)
        except ValueError:
            return math.nan
