"""The numbers that a run keeps from the env's `info`, one per episode, and their metrics' names."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Annotated, Any

from agentctl.agents.errors import SpecError
from agentctl.agents.specs import parsers
from agentctl.agents.specs.options import ENVIRONMENT, Option

REDUCERS = ("last", "sum", "mean", "min", "max")
# Kept without being asked for, as SB3 does.
IS_SUCCESS = "is_success"
SUCCESS_RATE = "success_rate"
INFO_PREFIX = "info/"
MAX_KEY_LENGTH = 200


@dataclass(frozen=True)
class InfoKey:
    """A key of `info`, with dots for nested ones, and how an episode's steps make one number."""

    key: str
    reducer: str = REDUCERS[0]

    @property
    def metric(self) -> str:
        return INFO_PREFIX + self.key

    def __str__(self) -> str:
        is_plain = self.reducer == REDUCERS[0] and ":" not in self.key
        return self.key if is_plain and self.key.lower() != "none" else f"{self.key}:{self.reducer}"


def split_suffix(value: Any, suffixes: tuple[str, ...]) -> tuple[str, str]:
    """Reads KEY[:SUFFIX], where the first suffix is the default.

    A key that holds a colon has to spell its suffix out, so that a misspelt suffix is refused.
    """
    text = parsers.text(value)
    key, colon, suffix = text.rpartition(":")
    key, suffix = (key.strip(), suffix.strip().lower()) if colon else (text, suffixes[0])
    if not key or not key.isprintable() or len(key) > MAX_KEY_LENGTH:
        raise ValueError(f"expected a key, not {text[:MAX_KEY_LENGTH]!r}")
    if suffix not in suffixes:
        raise ValueError(
            f"expected {', '.join(suffixes[:-1])} or {suffixes[-1]} after the colon in {text!r}. "
            f"If the colon is part of the key, add :{suffixes[0]}"
        )
    return key, suffix


def parse_info_key(value: Any) -> InfoKey:
    return InfoKey(*split_suffix(value, REDUCERS))


def parse_info_keys(texts: Iterable[str]) -> list[InfoKey]:
    """Each key once. Two reducers for one key are refused, since both would be `info/KEY`."""
    keys: dict[str, InfoKey] = {}
    for wanted in map(parse_info_key, texts):
        earlier = keys.setdefault(wanted.key, wanted)
        if earlier != wanted:
            raise ValueError(
                f"{wanted.key!r} is given with {earlier.reducer} and with {wanted.reducer}, "
                "and a key takes one reducer"
            )
        if wanted.key == IS_SUCCESS and wanted.reducer != REDUCERS[0]:
            raise ValueError(
                f"{IS_SUCCESS} is always that of the last step, and takes no {wanted.reducer}"
            )
    return list(keys.values())


def info_texts(value: Any) -> list[str]:
    """The option's parser. Equal requests give equal texts."""
    return [str(key) for key in parse_info_keys(parsers.texts(value))]


def validate_info(texts: tuple[str, ...]) -> None:
    """Raises if a spec from elsewhere holds keys that no flag could have given."""
    try:
        parse_info_keys(texts)
    except ValueError as error:
        raise SpecError(f"info: {error}.") from None


InfoKeys = Annotated[
    tuple[str, ...],
    Option(
        info_texts,
        "KEY",
        "Record this key of the env's info; add :sum, :mean, :min or :max.",
        ENVIRONMENT,
        is_repeatable=True,
        is_setting=False,
        can_name_code=False,
    ),
]
