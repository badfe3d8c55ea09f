"""Options: the fields of a spec that a user can set.

A field becomes one by being annotated with an `Option`. Its flag, its help, its key in
agentctl.toml, its environment variable and its argument in the Python API all follow from that.
"""

import dataclasses
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields, replace
from functools import cache
from typing import Any, TypeVar

from agentctl.agents.specs.parsers import Parser
from agentctl.agents.specs.stored import Stored, default_of, field_types, plain_value

# The headings of a help page.
AGENT = "Agent"
ENVIRONMENT = "Environment"
OTHER_ENVS = "Validation and test envs"
EVALUATION = "Evaluation and checkpoints"
MACHINE = "Machine"
RUNNERS = "Env runners"
SEVERAL_AGENTS = "Several agents"

Part = TypeVar("Part", bound=Stored)


@dataclass(frozen=True)
class Option:
    parse: Parser
    # What the help page shows for the value. A switch has none.
    metavar: str
    help: str
    panel: str | None = None
    # Its name in agentctl.toml and in the API, if that is not the field's.
    key: str = ""
    # Needed only if it is not the key with dashes.
    flag: str = ""
    # The flag can be given several times, and the key holds a list or a table.
    is_repeatable: bool = False
    # False if runs that differ only in this option are still one setting.
    is_setting: bool = True
    # False for text that is never imported, even if it has dots. It then needs no trust.
    can_name_code: bool = True
    # The attribute that gives the value back, if the field holds only a part of it.
    read_from: str = ""
    # That of its field, as `settings_of` would give it.
    default: Any = dataclasses.field(default_factory=lambda: dataclasses.MISSING, compare=False)

    def named(self, name: str) -> "Option":
        """With the key and the flag that follow from a field's name."""
        key = self.key or name
        return replace(self, key=key, flag=self.flag or f"--{key.replace('_', '-')}")


def own_options(owner: type) -> Mapping[str, Option]:
    """The options among a class's own fields, by field name."""
    return _own_options(owner)


# A sweep asks a dozen times for each setting. mypy takes only a bare `type` for hashable.
@cache
def _own_options(owner: type) -> Mapping[str, Option]:
    return {
        field.name: replace(note.named(field.name), default=plain_value(default_of(field)))
        for field in fields(owner)
        for note in getattr(field.type, "__metadata__", ())
        if isinstance(note, Option)
    }


def options_of(owner: type[Stored]) -> dict[str, Option]:
    """The options of a class and of its parts, by key. Of two with one key, the later counts."""
    return {option.key: option for _, option in _paths(owner)}


def settings_of(spec: Stored) -> dict[str, Any]:
    """A spec's values by their options' keys, as agentctl.toml would hold them."""
    settings = {}
    for path, option in _paths(type(spec)):
        value: Any = spec
        for name in [spec.READ_FROM[option.key]] if option.key in spec.READ_FROM else path:
            value = getattr(value, name)
        settings[option.key] = plain_value(value)
    return settings


def changed_settings(spec: Stored) -> dict[str, Any]:
    """Those of `settings_of` that have a fixed default, and another value."""
    defaults = {key: option.default for key, option in options_of(type(spec)).items()}
    return {
        key: value
        for key, value in settings_of(spec).items()
        if defaults[key] is not dataclasses.MISSING and value != defaults[key]
    }


def from_settings(owner: type[Part], settings: Mapping[str, Any], /, **resolved: Any) -> Part:
    """Builds a spec, or a part of one. Fields that are not `resolved` come from `settings`."""
    types = field_types(owner)
    given = {
        name: tuple(settings[option.key]) if types[name] is tuple else settings[option.key]
        for name, option in own_options(owner).items()
        if option.key in settings
    }
    return owner(**given | resolved)


def _paths(owner: type[Stored]) -> Iterator[tuple[tuple[str, ...], Option]]:
    """Each option, with the names of the fields that lead to it."""
    return (pair for pair in _every_path(owner) if pair[1].key not in owner.UNUSED_OPTIONS)


def _every_path(owner: type[Stored]) -> Iterator[tuple[tuple[str, ...], Option]]:
    own = own_options(owner)
    for name, kind in field_types(owner).items():
        if option := own.get(name):
            yield (option.read_from or name,), option
        elif issubclass(kind, Stored) and name not in owner.INHERITED_PARTS:
            yield from (((name, *path), inner) for path, inner in _paths(kind))
