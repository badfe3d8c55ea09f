"""Names the rows of a table and the lines of a figure by what sets each apart."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from agentctl.analysis.grouping.settings import BY_ENV
from agentctl.runs.specs import group_spec
from agentctl.store.types import Run

MAX_KEYS_IN_LABEL = 3
_SHORT_KEYS = {"learning_rate": "lr"}
# The values of these are hashes, which a label replaces by numbers.
_HASHED = {"code": "code", "baseline_code": "code", "env_code": "env code", "from": "from model"}


@dataclass(frozen=True)
class Description:
    """One way of training, on one env or several."""

    # The groups that stand for it, or else all its runs: one seed's name is not that of the rest.
    runs: Sequence[Run]
    # The run or group that the user asked for, and that it was found in.
    source: Run
    algo: str | None
    # What a sweep or a search chose for it, as that was typed.
    variation: Mapping[str, str]
    settings: Mapping[str, Any]
    seeds: Sequence[int | None]
    # When its first training began. Versions and equal rows are numbered from the oldest.
    began: float = 0.0
    # This orders the rows of the same models, as they were scored with one code after another.
    first_scored: float = 0.0


def label_all(rows: Sequence[Description]) -> list[str]:
    """A different label for each row, such as `ppo, lr=1e-3`. A name that a user gave is kept."""
    parts = [_first_parts(row) for row in rows]
    steps: list[Callable[[list[Description]], list[list[str]]]] = [
        _by_sources,
        _by_settings,
        lambda alike: _if_any_differ([_source_name(row.source) for row in alike]),
        lambda alike: _if_any_differ([_seeds(row.seeds) for row in alike]),
        lambda alike: [[f"#{number}"] for number in range(1, len(alike) + 1)],
    ]
    by_age = sorted(
        range(len(rows)), key=lambda index: (rows[index].began, rows[index].first_scored)
    )
    for step in steps:
        by_label: defaultdict[str, list[int]] = defaultdict(list)
        for index in by_age:
            by_label[", ".join(parts[index])].append(index)
        for indices in (indices for indices in by_label.values() if len(indices) > 1):
            for index, more in zip(indices, step([rows[index] for index in indices]), strict=True):
                parts[index] += more
    return [", ".join(own) for own in parts]


def _first_parts(row: Description) -> list[str]:
    def own_name(run: Run) -> str | None:
        """A sweep's name is that of all its settings, and an inner group's only repeats them."""
        role = group_spec(run)
        is_shared = role.experiment == "sweep" and row.variation.keys() - {"env"}
        return None if is_shared or role.variation is not None else run.name

    names = list(dict.fromkeys(map(own_name, row.runs)))
    # A method's runs on several envs may each have a name.
    is_one_per_env = len({run.env for run in row.runs}) == len(row.runs) <= MAX_KEYS_IN_LABEL
    if all(names) and (len(names) == 1 or is_one_per_env):
        return [" / ".join(filter(None, names))]
    varied = {key: text for key, text in row.variation.items() if key not in ("env", "algo")}
    what = row.algo or ("group" if row.runs[0].type == "group" else "run")
    return [what, *(f"{_short(key)}={text}" for key, text in varied.items())]


def _by_sources(alike: list[Description]) -> list[list[str]]:
    """The names of the groups that they were found in, if those alone tell them apart."""
    names = [_source_name(row.source) if row.source.id != row.runs[0].id else None for row in alike]
    return _if_any_differ(
        names if all(names) and len(set(names)) == len(names) else [None] * len(names)
    )


def _source_name(source: Run) -> str | None:
    return source.name if group_spec(source).variation is None else None


def _by_settings(alike: list[Description]) -> list[list[str]]:
    columns = {
        key: [row.settings.get(key) for row in alike]
        for key in dict.fromkeys(key for row in alike for key in row.settings)
    }
    keys = [key for key, values in columns.items() if len(set(map(repr, values))) > 1]
    shown = keys
    if len(keys) > MAX_KEYS_IN_LABEL:
        shown = _telling_keys({key: list(map(repr, columns[key])) for key in keys})
    words = [_in_words(key, columns[key]) for key in shown]
    rest = ["…"] if len(shown) < len(keys) else []
    return [[*(column[index] for column in words), *rest] for index in range(len(alike))]


def _telling_keys(columns: Mapping[str, list[str]]) -> list[str]:
    """A few keys that tell the rows apart, each the one that then tells the most."""
    keys: list[str] = []

    def kinds(*more: str) -> int:
        return len(set(zip(*(columns[key] for key in (*keys, *more)), strict=True)))

    while len(keys) < MAX_KEYS_IN_LABEL and kinds(best := max(columns, key=kinds)) > kinds():
        keys.append(best)
    return keys


def _in_words(key: str, values: Sequence[Any]) -> list[str]:
    if key not in _HASHED:
        return [f"{_short(key)}{' ' if v == BY_ENV else '='}{_value(v)}" for v in values]
    hashes = dict.fromkeys(filter(None, values))
    words: dict[Any, str] = {text: f"{_HASHED[key]} {n}" for n, text in enumerate(hashes, start=1)}
    if key == "from":
        words = {None: "from scratch"} | (
            words if len(words) > 1 else dict.fromkeys(words, "fine-tuned")
        )
    return [words.get(value, f"no own {_HASHED[key]}") for value in values]


def _short(key: str) -> str:
    return _SHORT_KEYS.get(key) or key.removeprefix("policy_kwargs.").removeprefix("env_args.")


def _value(value: Any) -> str:
    if isinstance(value, float):
        mantissa, _, exponent = f"{value:.5e}".partition("e")
        is_small = 0 < abs(value) < 0.01
        return f"{float(mantissa):g}e{int(exponent)}" if is_small else f"{value:.6g}"
    if isinstance(value, list):
        return f"[{','.join(map(_value, value))}]"
    return "default" if value is None else str(value)


def _seeds(seeds: Sequence[int | None]) -> str | None:
    known = sorted({seed for seed in seeds if seed is not None})
    if len(known) > 1:
        return f"seeds {known[0]} to {known[-1]}"
    return f"seed {known[0]}" if known else None


def _if_any_differ(texts: list[str | None]) -> list[list[str]]:
    differ = len(set(texts)) > 1
    return [[text] if text and differ else [] for text in texts]
