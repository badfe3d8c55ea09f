"""The settings that flags, variables and agentctl.toml share: their types, and how layers merge."""

import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from agentctl.agents.errors import SpecError, did_you_mean
from agentctl.agents.specs.algorithms import algorithm_name
from agentctl.agents.specs.literals import parse_count, parse_value, to_json_value
from agentctl.agents.specs.training import ENGINES
from agentctl.errors import InputError

Parser = Callable[[Any], Any]
Schema = Mapping[str, Parser]

MAX_ENVS = 4096
MAX_EPISODES = 1_000_000
MAX_THREADS = 1024
MAX_RUNS = 100_000
MAX_SEED = 2**32 - 1
# A flag is repeated, so its name is singular. Its key holds a list or a table.
_PLURALS = {"wrapper": "wrappers", "connector": "connectors", "env_arg": "env_args"}


def _count(low: int, high: int | None = None) -> Parser:
    def parse(value: Any) -> int:
        count = parse_count(value)
        if count < low or (high is not None and count > high):
            bounds = f"{low} or more" if high is None else f"{low} to {high:,}"
            raise ValueError(f"expected {bounds}, not {count:,}")
        return count

    return parse


def _text(value: Any) -> str:
    if not isinstance(value, str) or not value.strip():
        raise ValueError(f"expected text, not {value!r}")
    return value.strip()


def _choice(*choices: str) -> Parser:
    def parse(value: Any) -> str:
        if _text(value).lower() not in choices:
            raise ValueError(f"expected one of {', '.join(choices)}, not {value!r}")
        return _text(value).lower()

    return parse


def _switch(value: Any) -> bool:
    meaning = {"true": True, "1": True, "false": False, "0": False}.get(str(value).lower())
    if meaning is None:
        raise ValueError(f"expected true or false, not {value!r}")
    return meaning


def _threads(value: Any) -> int | str:
    return "auto" if value == "auto" else int(_count(1, MAX_THREADS)(value))


def _texts(value: Any) -> list[str]:
    """`none` empties the list that a preset or a parent run would bring."""
    items = value if isinstance(value, list | tuple) else [value]
    return [_text(item) for item in items if _text(item).lower() != "none"]


class _Whole(dict[str, Any]):
    """A table that replaces those of the layers below, as `--env-arg none` does."""


def _pairs(value: Any) -> dict[str, Any]:
    """A table, or the KEY=VALUE texts of a repeated flag."""
    if isinstance(value, Mapping):
        pairs = dict(value)
    elif isinstance(value, str | list | tuple):
        pairs = {key: parse_value(text) for key, text in map(split_pair, _texts(value))}
        if len(_texts(value)) < (1 if isinstance(value, str) else len(value)):
            pairs = _Whole(pairs)
    else:
        raise ValueError(f"expected a table of KEY = VALUE, not {value!r}")
    to_json_value(pairs)
    return pairs


def _hyperparameters(value: Any) -> dict[str, Any]:
    """Flat, with dotted keys inside policy_kwargs, so that layers merge key by key."""
    pairs = _pairs(value)
    flat = type(pairs)()
    for key, item in pairs.items():
        item = parse_value(item) if isinstance(item, str) else item
        if key != "policy_kwargs":
            flat[key] = item
        elif item is None or item == {}:
            flat[key] = {}
        elif isinstance(item, Mapping):
            flat |= {f"{key}.{inner}": each for inner, each in item.items()}
        else:
            raise ValueError(f"policy_kwargs is a dict such as dict(net_arch=[64]), not {item!r}")
    return flat


def _seeds(value: Any) -> list[int]:
    """A count from seed 0, or a list of seeds and of ranges with both ends."""
    text = ",".join(map(str, [*value, ""])) if isinstance(value, list) else str(value).strip()
    if not re.search(r"[,\[]|\d *(-|\.\.)", text):
        return list(range(_count(1, MAX_RUNS)(text)))
    seeds: list[int] = []
    for part in text.removeprefix("[").removesuffix("]").removesuffix(",").split(","):
        ends = [
            _count(0, MAX_SEED)(end) for end in re.split(r"(?<=\d) *(?:-|\.\.)", part, maxsplit=1)
        ]
        if ends[0] > ends[-1]:
            raise ValueError(f"the range {part.strip()} runs backwards")
        if len(seeds) + ends[-1] - ends[0] >= MAX_RUNS:
            raise ValueError(f"expected at most {MAX_RUNS:,} seeds")
        seeds += range(ends[0], ends[-1] + 1)
    if len(set(seeds)) < len(seeds):
        raise ValueError("a seed is listed twice")
    return seeds


def _varied(value: Any) -> list[tuple[str, Any]]:
    """Pairs with dotted keys, however the table nests them. The values are read later."""
    if not isinstance(value, Mapping):
        raise ValueError(f"expected a table of KEY = VALUES, not {value!r}")
    pairs = []
    for key, item in value.items():
        inner = _varied(item) if isinstance(item, Mapping) else [("", item)]
        pairs += [(f"{key}.{rest}".removesuffix("."), each) for rest, each in inner]
    return pairs


_SHARED: Schema = {
    "env_args": _pairs,
    "wrappers": _texts,
    "engine": _choice(*ENGINES),
    "device": _text,
    "n_envs": _count(1, MAX_ENVS),
    "seed": _count(0, MAX_SEED),
}
TRAIN: Schema = {
    **_SHARED,
    "algo": lambda value: algorithm_name(_text(value)),
    "steps": _count(1),
    "policy": _text,
    "preset": _choice("auto", "none"),
    "set": _hyperparameters,
    "connectors": _texts,
    "subprocess": _switch,
    "threads": _threads,
    "eval_every": _count(0),
    "eval_episodes": _count(0, MAX_EPISODES),
    "eval_max_steps": _count(1),
    "eval_n_envs": _count(1, MAX_ENVS),
    "checkpoint_every": _count(0),
}
EVAL: Schema = {
    **_SHARED,
    "episodes": _count(1, MAX_EPISODES),
    "stochastic": _switch,
    "max_steps": _count(1),
}
POOL: Schema = {"seeds": _seeds, "jobs": _count(1, MAX_THREADS)}
SWEEP: Schema = {**TRAIN, **POOL, "env": _text, "grid": _varied}
TUNE: Schema = {**TRAIN, **POOL, "env": _text, "space": _varied, "trials": _count(1, MAX_RUNS)}
# Settings of `eval` that are also the defaults of the evaluations inside `train`.
EVAL_IN_TRAIN = {name: f"eval_{name}" for name in ("episodes", "max_steps", "n_envs")}


@dataclass(frozen=True)
class Layer:
    source: str
    values: Mapping[str, Any]


@dataclass(frozen=True)
class Merged:
    """`sources` has a key per setting, and `set.KEY` or `env_args.KEY` for those of a table."""

    values: Mapping[str, Any]
    sources: Mapping[str, str]


def setting_name(spelling: str) -> str:
    key = spelling.replace("-", "_")
    return _PLURALS.get(key, key)


def split_pair(text: str) -> tuple[str, str]:
    key, separator, value = text.partition("=")
    if not separator or not key.strip():
        raise ValueError(f"expected KEY=VALUE, not {text!r}")
    return key.strip(), value


def read_layer(
    source: str, raw: Mapping[str, Any], schema: Schema, label: Callable[[str], str] | None = None
) -> Layer:
    """Checks and types the values that were given. `label` says how errors name a key."""
    values: dict[str, Any] = {}
    for spelling, value in raw.items():
        key = setting_name(spelling)
        where = label(spelling) if label else f"{source}: {spelling}"
        if key not in schema:
            under_set = "Hyperparameters go in its `set` table." if "set" in schema else ""
            hint = did_you_mean(key, schema, under_set or f"It takes {', '.join(schema)}.")
            raise InputError(f"{where} is not a setting.{hint}")
        if key in values:
            raise InputError(f"{where} is given twice, in two spellings. Keep one.")
        if value is not None:
            try:
                values[key] = schema[key](value)
            except (ValueError, SpecError) as error:
                message = str(error)
                raise InputError(
                    f"{where}: {message}{'' if message[-1] in '.?' else '.'}"
                ) from None
    return Layer(source, values)


def flag_layer(raw: Mapping[str, Any], schema: Schema) -> Layer:
    singulars = {plural: singular for singular, plural in _PLURALS.items()}
    return read_layer(
        "flag", raw, schema, lambda key: "--" + singulars.get(key, key).replace("_", "-")
    )


def variable_layers(schema: Schema) -> list[Layer]:
    """AGENTCTL_STEPS and the like. `eval` reads only those that mean the same to it."""
    if schema is TRAIN:
        tables = (_texts, _pairs, _hyperparameters)
        names = {key: key for key, parser in TRAIN.items() if parser not in tables}
    else:
        names = {"engine": "engine", "device": "device", **EVAL_IN_TRAIN}
    layers = []
    for key, name in names.items():
        variable = f"AGENTCTL_{name.upper()}"
        if value := os.environ.get(variable):
            layers.append(read_layer(variable, {key: value}, schema))
    return layers


def merge(layers: Iterable[Layer]) -> Merged:
    """Later layers win. Tables merge key by key, and lists are replaced whole."""
    values: dict[str, Any] = {}
    sources: dict[str, str] = {}
    for layer in layers:
        for key, value in layer.values.items():
            if isinstance(value, dict):
                below = {} if isinstance(value, _Whole) else values.get(key, {})
                parents = tuple(f"{inner}." for inner in value)
                values[key] = {k: v for k, v in below.items() if not k.startswith(parents)} | value
                sources |= {f"{key}.{inner}": layer.source for inner in value}
            else:
                values[key], sources[key] = value, layer.source
    tables = [key for key, value in values.items() if isinstance(value, dict)]
    kept = {*values, *(f"{key}.{inner}" for key in tables for inner in values[key])}
    sources = {key: source for key, source in sources.items() if key in kept}
    if "set" in values:
        values["set"] = _nested(values["set"])
    return Merged(values, sources)


def replaced_lists(layers: Sequence[Layer]) -> list[str]:
    """Notices for flags that drop what a lower layer had listed, which is easy to overlook."""
    below, flags = merge(layers[:-1]), layers[-1].values
    return [
        f"--{singular} replaces the list ({below.sources[key]}), and drops {', '.join(gone)}."
        for singular, key in _PLURALS.items()
        if key != "env_args" and key in flags
        if (gone := [each for each in below.values.get(key, []) if each not in flags[key]])
    ]


def _nested(flat: Mapping[str, Any]) -> dict[str, Any]:
    nested: dict[str, Any] = {}
    for key, value in flat.items():
        *path, last = key.split(".")
        table = nested
        for name in path:
            inner = table.get(name)
            table[name] = dict(inner) if isinstance(inner, dict) else {}
            table = table[name]
        table[last] = value
    return nested
