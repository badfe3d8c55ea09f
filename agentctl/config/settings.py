"""The settings that flags, environment variables and agentctl.toml share, and how layers merge."""

import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from agentctl.agents.errors import SpecError, did_you_mean
from agentctl.agents.jobs.kinds import TRAINING_KINDS
from agentctl.agents.specs import parsers
from agentctl.agents.specs.algorithms import ALGORITHMS
from agentctl.agents.specs.durations import duration
from agentctl.agents.specs.evaluation import EvalSpec
from agentctl.agents.specs.literals import split_values
from agentctl.agents.specs.objectives import parse_objective
from agentctl.agents.specs.options import AGENT, MACHINE, OTHER_ENVS, Option, options_of
from agentctl.agents.specs.training import TrainSpec
from agentctl.errors import InputError

Schema = Mapping[str, Option]

MAX_RUNS = 100_000


def _seeds(value: Any) -> list[int]:
    """A count from seed 0, or a list of seeds and of ranges with both ends."""
    text = ",".join(map(str, [*value, ""])) if isinstance(value, list) else str(value).strip()
    if not re.search(r"[,\[]|\d *(-|\.\.)", text):
        return list(range(parsers.count(1, MAX_RUNS)(text)))
    seeds: list[int] = []
    for part in text.removeprefix("[").removesuffix("]").removesuffix(",").split(","):
        ends = [parsers.seed(end) for end in re.split(r"(?<=\d) *(?:-|\.\.)", part, maxsplit=1)]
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
        pairs += [(f"{key}.{rest}".removesuffix("."), values) for rest, values in inner]
    return pairs


def _schema(**options: Option) -> Schema:
    return {name: option.named(name) for name, option in options.items()}


def training_schema(spec_class: type[TrainSpec]) -> Schema:
    """The settings of one kind of training."""
    return {**options_of(spec_class), **_PRESET}


# These choose where settings come from, or how many runs are made, and so are no spec's fields.
_PRESET = _schema(
    preset=Option(
        parsers.choice("auto", "none"),
        "NAME",
        "auto for the env's tuned settings, or none for SB3's defaults.",
        AGENT,
    )
)
POOL = _schema(
    seeds=Option(_seeds, "N", "Train several seeds: 5 for 0 to 4, or 1,4,7 or 10-14."),
    jobs=Option(
        parsers.count(1, parsers.MAX_THREADS),
        "N",
        "Runs at once; one per core if omitted.",
        MACHINE,
    ),
)
# These belong to one start of a command, and so are never stored.
TIME_LIMIT = _schema(
    max_time=Option(duration, "TIME", "Save and stop after this long, as 2h or 1:30:00.", MACHINE)
)
ARRAY = _schema(
    only=Option(parsers.count(0), "I", "With --resume: just the I-th run, counted from 0.")
)
# Of every kind of training, since agentctl.toml serves them all. The first kind's meaning wins.
TRAIN: Schema = {
    key: option
    for kind in reversed(TRAINING_KINDS.values())
    for key, option in training_schema(kind.spec).items()
}
# By the algorithm that a table of agentctl.toml is for.
BY_ALGORITHM: Mapping[str, Schema] = dict.fromkeys(ALGORITHMS, TRAIN) | {
    algo: training_schema(kind.spec)
    for kind in TRAINING_KINDS.values()
    for algo in kind.spec.OWN_ALGORITHMS
}
EVAL: Schema = options_of(EvalSpec)
_EXPERIMENT = {
    **TRAIN,
    **POOL,
    **_schema(env=Option(parsers.text, "ENV", "A registered id, module:Id or module:Class.")),
}
SWEEP: Schema = {
    **_EXPERIMENT,
    **_schema(
        grid=Option(_varied, "KEY=A,B", "A setting, and its values to try.", is_repeatable=True)
    ),
}
TUNE: Schema = {
    **_EXPERIMENT,
    **_schema(
        trials=Option(parsers.count(1, MAX_RUNS), "N", "How many settings to try."),
        metric=Option(
            lambda value: str(parse_objective(value)),
            "KEY[:min]",
            "Rank trials by it, as success_rate or info/cost:min.",
        ),
        space=Option(
            _varied,
            "KEY=RANGE",
            "What to search, as 'gamma=uniform(0.9,1)' or gamma=0.9,1.",
            is_repeatable=True,
        ),
    ),
}
# The settings of a training that `check` takes, and what its `--try` adds.
CHECK: Schema = {
    key: TRAIN[key]
    for key in (
        *("algo", "preset", "connectors", "set", "steps"),
        *("env_args", "wrappers", "train_wrappers", "vectorized"),
    )
}
TRY: Schema = {
    "seeds": replace(POOL["seeds"], help="With --try: the seeds of each setting. Default: 3."),
    "jobs": POOL["jobs"],
    "max_time": replace(TIME_LIMIT["max_time"], help="With --try: the time limit. Default: 5m."),
}
# A repeated flag is singular, and its key plural. Either spelling names the setting.
_KEYS_BY_FLAG = {
    option.flag[2:].replace("-", "_"): key for key, option in TRAIN.items() if option.is_repeatable
}
# Those that hold a table, which layers merge key by key: the envs' arguments, and hyperparameters.
ARGUMENT_TABLES = ("env_args", "eval_env_args", "test_env_args")
TABLES = ("set", *ARGUMENT_TABLES)
# Those that say where a training runs, which are all that `resume` can change.
RESUME = ("engine", "env_engine", "device", "threads")
# Settings of `eval` that are also the defaults of the evaluations inside `train`.
EVAL_IN_TRAIN = {name: f"eval_{name}" for name in ("episodes", "max_steps", "n_envs")}


@dataclass(frozen=True)
class Layer:
    source: str
    values: Mapping[str, Any]
    # What its values were read by.
    schema: Schema | None = None


@dataclass(frozen=True)
class Merged:
    """Merged settings. `sources` has a key for each, and `set.KEY` for an entry of a table."""

    values: Mapping[str, Any]
    sources: Mapping[str, str]


def setting_name(spelling: str) -> str:
    key = spelling.replace("-", "_")
    return _KEYS_BY_FLAG.get(key, key)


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
                values[key] = schema[key].parse(value)
            except (ValueError, SpecError) as error:
                message = str(error)
                raise InputError(
                    f"{where}: {message}{'' if message[-1] in '.?' else '.'}"
                ) from None
    return Layer(source, values, schema)


def flag_layer(raw: Mapping[str, Any], schema: Schema) -> Layer:
    def flag(key: str) -> str:
        return schema[key].flag.partition("/")[0] if key in schema else f"--{key}".replace("_", "-")

    return read_layer("flag", raw, schema, flag)


def for_schema(layer: Layer, schema: Schema) -> Layer:
    """A layer of training settings, less those that one kind lacks or means otherwise."""
    meanings = layer.schema or TRAIN
    values = {key: v for key, v in layer.values.items() if schema.get(key) == meanings[key]}
    return Layer(layer.source, values)


def environment_layers(schema: Schema) -> list[Layer]:
    """A layer for AGENTCTL_STEPS and each like it. `eval` reads those that mean the same to it."""
    if schema is TRAIN:
        names = {k: k for k, o in TRAIN.items() if not o.is_repeatable or o.panel == OTHER_ENVS}
    elif schema is TIME_LIMIT:
        names = {key: key for key in schema}
    else:
        names = {"engine": "engine", "device": "device", **EVAL_IN_TRAIN}
    layers = []
    for key, name in names.items():
        variable = f"AGENTCTL_{name.upper()}"
        if value := os.environ.get(variable):
            given = split_values(value) if schema[key].is_repeatable else value
            layers.append(read_layer(variable, {key: given}, schema))
    return layers


def merge(layers: Iterable[Layer]) -> Merged:
    """Merges layers. Later ones win; tables merge key by key, and lists are replaced whole."""
    values: dict[str, Any] = {}
    sources: dict[str, str] = {}
    for layer in layers:
        for key, value in layer.values.items():
            if isinstance(value, dict):
                below = {} if isinstance(value, parsers.WholeTable) else values.get(key, {})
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
        f"{TRAIN[key].flag} replaces the list ({below.sources[key]}), and drops {', '.join(gone)}."
        for key in flags
        if isinstance(flags[key], list)
        # Naming another opponent can only mean to replace the last.
        if key != "opponents"
        if (gone := [entry for entry in below.values.get(key, []) if entry not in flags[key]])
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
