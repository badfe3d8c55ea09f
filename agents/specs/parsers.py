"""Parsers for the values of options. Each takes what a flag, agentctl.toml or the API gave."""

from collections.abc import Callable, Mapping
from types import FunctionType
from typing import Any

from agentctl.agents.specs.algorithms import algorithm_name
from agentctl.agents.specs.literals import Call, parse_call, parse_count, parse_value, to_json_value

Parser = Callable[[Any], Any]
MAX_ENVS = 4096
MAX_EPISODES = 1_000_000
MAX_THREADS = 1024
MAX_SEED = 2**32 - 1


def count(low: int, high: int | None = None) -> Parser:
    def parse(value: Any) -> int:
        number = parse_count(value)
        if number < low or (high is not None and number > high):
            bounds = f"{low} or more" if high is None else f"{low} to {high:,}"
            raise ValueError(f"expected {bounds}, not {number:,}")
        return number

    return parse


def text(value: Any) -> str:
    if not isinstance(value, str) or not value.strip():
        raise ValueError(f"expected text, not {value!r}")
    return value.strip()


def choice(*choices: str) -> Parser:
    def parse(value: Any) -> str:
        if text(value).lower() not in choices:
            raise ValueError(f"expected one of {', '.join(choices)}, not {value!r}")
        return text(value).lower()

    return parse


def switch(value: Any) -> bool:
    meaning = {"true": True, "1": True, "false": False, "0": False}.get(str(value).lower())
    if meaning is None:
        raise ValueError(f"expected true or false, not {value!r}")
    return meaning


def share(value: Any) -> float:
    try:
        number = float(value)
    except (TypeError, ValueError):
        number = -1
    if not 0 <= number <= 1:
        raise ValueError(f"expected a number from 0 to 1, not {value!r}")
    return number


def threads(value: Any) -> int | str:
    return "auto" if value == "auto" else int(count(1, MAX_THREADS)(value))


def texts(value: Any) -> list[str]:
    """A list of texts. `none` empties the list that a preset or a parent run would bring."""
    items = value if isinstance(value, list | tuple) else [value]
    return [text(item) for item in items if text(item).lower() != "none"]


def calls(value: Any) -> list[str]:
    """A list of `module.Class(k=v)`, spelt so that equal calls are equal text."""
    found = [parse_call(item) for item in texts(value)]
    for call in found:
        if "." not in call.name and ":" not in call.name:
            raise ValueError(f"expected module.Class or 'module.Class(k=v)', not {call.name!r}")
    return [
        str(Call(call.name.replace(":", "."), call.args, dict(sorted(call.kwargs.items()))))
        for call in found
    ]


class WholeTable(dict[str, Any]):
    """A table that replaces those of the layers below, as `--env-arg none` does."""


def pairs(value: Any) -> dict[str, Any]:
    """A table, or the KEY=VALUE texts of a repeated flag."""
    if isinstance(value, Mapping):
        table: dict[str, Any] = _with_markers(dict(value))
    elif isinstance(value, str | list | tuple):
        table = {key: parse_value(raw) for key, raw in map(split_pair, texts(value))}
        if len(texts(value)) < (1 if isinstance(value, str) else len(value)):
            table = WholeTable(table)
    else:
        raise ValueError(f"expected a table of KEY = VALUE, not {value!r}")
    to_json_value(table)
    return table


def _with_markers(value: Any) -> Any:
    """A table of agentctl.toml or of the API, with each function in it as a `Function`."""
    if isinstance(value, FunctionType):
        if not value.__qualname__.isidentifier():
            raise ValueError(
                f"the function {value.__qualname__} cannot be stored. Define it at the top of a "
                "module, or name what makes it, as 'fn(module.factory(1))'"
            )
        value = f"fn({value.__module__}.{value.__qualname__})"
    if isinstance(value, str) and value.startswith("fn("):
        return parse_value(value)
    if isinstance(value, dict):
        return {key: _with_markers(item) for key, item in value.items()}
    return type(value)(map(_with_markers, value)) if type(value) in (list, tuple) else value


def hyperparameters(value: Any) -> dict[str, Any]:
    """A flat table, with dotted keys inside policy_kwargs, so that layers merge key by key."""
    given = pairs(value)
    flat = type(given)()
    for key, item in given.items():
        item = parse_value(item) if isinstance(item, str) else item
        if key != "policy_kwargs":
            flat[key] = item
        elif item is None or item == {}:
            flat[key] = {}
        elif isinstance(item, Mapping):
            flat |= {f"{key}.{inner}": argument for inner, argument in item.items()}
        else:
            raise ValueError(f"policy_kwargs is a dict such as dict(net_arch=[64]), not {item!r}")
    return flat


def split_pair(pair: str) -> tuple[str, str]:
    key, separator, value = pair.partition("=")
    if not separator or not key.strip():
        raise ValueError(f"expected KEY=VALUE, not {pair!r}")
    return key.strip(), value


def algorithm(value: Any) -> str:
    """The name of an algorithm, or the `module.Class` of a subclass of one."""
    name = text(value).replace(":", ".")
    is_class = "." in name and all(part.isidentifier() for part in name.split("."))
    return name if is_class else algorithm_name(name)


env_count = count(1, MAX_ENVS)
seed = count(0, MAX_SEED)
