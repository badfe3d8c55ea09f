"""What stands in a secret's place: the name of the variable through which it can be supplied."""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

PREFIX = "AGENTCTL_SECRET_"
PLACEHOLDER = re.compile(rf"\$({PREFIX}\w+)", re.ASCII)


class Withheld(str):
    """Text with placeholders, which knows the value that it stands for.

    Whatever prints, dumps or pickles it gets the placeholders. Only `restored` gives the value.
    """

    original: Any

    @classmethod
    def of(cls, original: Any, text: str) -> "Withheld":
        withheld = cls(text)
        withheld.original = original
        return withheld

    def __reduce__(self) -> tuple[type[str], tuple[str]]:
        return str, (str(self),)

    def __deepcopy__(self, memo: object) -> "Withheld":
        return self


def placeholder(path: Sequence[str]) -> str:
    return f"${PREFIX}{re.sub(r'[^A-Za-z0-9]+', '_', '_'.join(path)).strip('_').upper()}"


def variables_in(value: object) -> list[str]:
    """The variables that the placeholders in a value name."""
    return sorted(set(PLACEHOLDER.findall(repr(value))))


def restored(document: Any) -> Any:
    """A document with its secrets back in it, as far as they are known."""
    return _map_texts(document, lambda text: getattr(text, "original", text))


def to_run(document: Any) -> Any:
    """As `restored`, but a secret whose variable is set is left to that: a key may have expired."""

    def choose(text: str) -> Any:
        is_given = isinstance(text, Withheld) and any(map(os.environ.get, variables_in(text)))
        return str(text) if is_given else restored(text)

    return _map_texts(document, choose)


def renewed(document: Any, newer: Any) -> Any:
    """A document with the secrets of a `newer` one, which is withheld and has the same shape."""
    if isinstance(document, Mapping) and isinstance(newer, Mapping):
        return {key: renewed(item, newer.get(key)) for key, item in document.items()}
    if isinstance(document, list) and isinstance(newer, list) and len(document) == len(newer):
        return list(map(renewed, document, newer))
    return newer.original if isinstance(newer, Withheld) else document


def _map_texts(value: Any, change: Callable[[str], Any]) -> Any:
    if isinstance(value, dict):
        return {key: _map_texts(item, change) for key, item in value.items()}
    if isinstance(value, list):
        return [_map_texts(item, change) for item in value]
    return change(value) if isinstance(value, str) else value
