"""Reads what a sweep, a search or `eval` varies, and puts one combination of it into the flags."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import product
from typing import Any

from agentctl.agents.specs import parsers
from agentctl.agents.specs.literals import split_values
from agentctl.agents.specs.parsers import split_pair
from agentctl.config import settings
from agentctl.errors import InputError

Grid = Mapping[str, list[str]]
# Each key with one of its values, as they would be typed.
Variation = Mapping[str, str]


def canonical_key(text: str) -> str:
    """`env`, a setting of `train`, `env_args.NAME`, or else a hyperparameter."""
    head, dot, rest = text.strip().partition(".")
    head = settings.setting_name(head)
    if head in ("seed", "seeds"):
        raise InputError("The seed is not a setting to vary. Use --seeds.")
    if head in settings.TABLES and not rest:
        raise InputError(f"Name one entry of {head} to vary, as in {head}.NAME=A,B.")
    return rest if head == "set" else head + dot + rest


def keyed(
    pairs: Iterable[tuple[str, Any]], read_key: Callable[[str], str] = canonical_key
) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for text, value in pairs:
        if (key := read_key(text)) in found:
            raise InputError(f"{key} is varied twice. Put all its values in one list.")
        found[key] = value
    return found


def given_pairs(key: str, given: Any) -> list[tuple[str, Any]]:
    """Returns the pairs of `grid` or `space`, from a repeated flag or from a table of the API."""
    if not isinstance(given, list):
        schema = settings.SWEEP if key == "grid" else settings.TUNE
        return list(settings.flag_layer({key: given}, schema).values[key])
    try:
        return [split_pair(text) for text in given]
    except ValueError as error:
        raise InputError(f"--{key}: {error}.") from None


def read_grid(
    pairs: Iterable[tuple[str, Any]], read_key: Callable[[str], str] = canonical_key
) -> Grid:
    return {key: read_values(key, values) for key, values in keyed(pairs, read_key).items()}


def read_values(key: str, given: Any) -> list[str]:
    """A key's values, from text with commas or from a list in agentctl.toml."""
    if isinstance(given, str):
        values = split_values(given)
    else:
        listed = given if isinstance(given, list) else [given]
        values = [item if isinstance(item, str) else repr(item) for item in listed]
    if not values or not all(values):
        problem = "an empty value" if any(values) else "no values"
        raise InputError(f"{key} has {problem}. Write them as in {key}=A,B.")
    return values


def variations(grid: Grid, seed_count: int) -> Iterator[Variation]:
    runs = math.prod(map(len, grid.values())) * seed_count
    if runs > settings.MAX_RUNS:
        raise InputError(f"That is {runs:,} runs. One command makes at most {settings.MAX_RUNS:,}.")
    return (dict(zip(grid, values, strict=True)) for values in product(*grid.values()))


def describe(variation: Variation) -> str:
    return " ".join(f"{key}={value}" for key, value in variation.items())


def describe_run(variation: Variation, seed: int) -> str:
    return f"{describe(variation)} seed {seed}".strip()


def as_flags(variation: Variation, schema: settings.Schema = settings.TRAIN) -> dict[str, Any]:
    """A variation, but for its `env`, in the form in which the command line gives it."""
    flags: dict[str, Any] = {}
    for key, value in variation.items():
        if key in schema and schema[key].is_repeatable:
            is_list = value.startswith("[") and value.endswith("]")
            names = split_values(value[1:-1]) if is_list else [value]
            flags[key] = [name[1:-1] if name[:1] in "'\"" else name for name in names if name]
        elif key in schema:
            flags[key] = value
        elif (table := key.partition(".")[0]) in settings.ARGUMENT_TABLES:
            flags.setdefault(table, []).append(f"{key.partition('.')[2]}={value}")
        elif key != "env":
            flags.setdefault("set", []).append(f"{key}={value}")
    return flags


def varied_flags(
    flags: Mapping[str, Any], variation: Variation, schema: settings.Schema = settings.TRAIN
) -> dict[str, Any]:
    varied = as_flags(variation, schema)
    tables = {key: _joined(flags.get(key), varied[key]) for key in settings.TABLES if key in varied}
    return {**flags, **varied, **tables}


def _joined(fixed: Any, pairs: list[str]) -> Any:
    """The API gives a table where the command line gives a list."""
    return (
        {**fixed, **parsers.pairs(pairs)}
        if isinstance(fixed, Mapping)
        else [*(fixed or ()), *pairs]
    )


def same_setting(first: Variation, second: Variation, typed: Variation) -> InputError:
    """Returns the refusal of two combinations that come to one. Only `typed` has secrets."""
    if first == second != typed:
        return InputError(
            f"{describe(first)}: a secret is no setting, so it cannot be varied. "
            "If it is none, give the argument another name."
        )
    return InputError(f"{describe(first)} and {describe(second)} are the same setting. Drop one.")


def refuse_overlap(given: Mapping[str, Any], keys: Iterable[str]) -> None:
    """Raises if the values that flags have `given` fix a key that is also varied."""
    fixed = {*given, *given.get("set", ())}
    fixed |= {f"{table}.{k}" for table in settings.ARGUMENT_TABLES for k in given.get(table, ())}
    if both := [key for key in keys if key in fixed]:
        raise InputError(f"{both[0]} is both fixed by a flag and varied. Drop one of the two.")
