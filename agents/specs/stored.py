"""How specs are stored and identified.

Each class lists in `ALWAYS_STORED` the keys that it was first released with, and that list never
changes. Any other field needs a default, and is stored and hashed only when it has another value,
so existing runs keep their identifiers.
"""

import hashlib
import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import MISSING, Field, dataclass, fields
from functools import cache
from pathlib import PurePath
from typing import Any, ClassVar, Self, get_args, get_origin, get_type_hints

from agentctl.agents.errors import SpecError
from agentctl.agents.specs.literals import Call, Function, from_json_value, to_json_value
from agentctl.secrets.placeholders import to_run
from agentctl.secrets.withholding import anonymous, withheld

# The kind of a stored spec that names none.
DEFAULT_KIND = "sb3"


def identifier(content: Any) -> str:
    """SHA-256 of canonical JSON: sorted keys, no spaces, 3 for 3.0, and no secrets."""
    plain = to_json_value(content)
    # The keys of a table of hashes are paths, and a file `answers.key` is no secret.
    is_hashes = isinstance(plain, dict) and all(isinstance(item, str) for item in plain.values())
    public = json.dumps(plain if is_hashes else withheld(plain))
    canonical = json.loads(anonymous(public), parse_float=_whole_or_float)
    text = json.dumps(canonical, sort_keys=True, separators=(",", ":"))
    return hashlib.sha256(text.encode()).hexdigest()


def _whole_or_float(text: str) -> float:
    value = float(text)
    return int(value) if value.is_integer() else value


def newer_spec(what: str) -> SpecError:
    return SpecError(
        f"The spec was written by a newer agentctl: this one does not know its {what}. "
        "Upgrade agentctl."
    )


def refuse_unknown_keys(data: Mapping[str, Any], known: Iterable[str], prefix: str = "") -> None:
    """Raises if a stored spec has a key that is not `known`: ignoring it would run another job."""
    if unknown := sorted(data.keys() - set(known)):
        raise newer_spec(f"key {prefix + unknown[0][:100]!r}")


@dataclass(frozen=True)
class Stored:
    """A spec, or a part of one. A field that is a tuple is stored as a list."""

    ALWAYS_STORED: ClassVar[tuple[str, ...]]
    # Parts that are taken over from another run, and so offer no options here.
    INHERITED_PARTS: ClassVar[tuple[str, ...]] = ()
    # The keys of options that it has from its base or its parts, and does not offer.
    UNUSED_OPTIONS: ClassVar[tuple[str, ...]] = ()
    # By key, the attribute that gives an option's value back, where a part holds more than that.
    READ_FROM: ClassVar[Mapping[str, str]] = {}

    def as_dict(self) -> dict[str, Any]:
        """The stored keys and their values, with each part as a dict of its own."""
        keys = [*self.ALWAYS_STORED, *self.later_keys()]
        return {key: plain_value(getattr(self, key)) for key in keys}

    def later_keys(self) -> list[str]:
        """The fields that were added after the first release, and do not have their default."""
        return [
            field.name
            for field in fields(self)
            if field.name not in self.ALWAYS_STORED
            and getattr(self, field.name) != default_of(field)
        ]

    @classmethod
    def from_dict(cls, data: Mapping[str, Any], prefix: str = "", *, strict: bool = True) -> Self:
        """Undoes `as_dict`. Unless `strict`, it drops unknown keys, which is for display only."""
        types = field_types(cls)
        if strict:
            refuse_unknown_keys(data, types, prefix)
        arguments = {}
        for key in {*cls.ALWAYS_STORED, *data} & types.keys():
            value = data[key]
            if types[key] is tuple:
                part, inner = _listed_part(cls, key), f"{prefix}{key}."
                value = tuple(part.from_dict(v, inner, strict=strict) if part else v for v in value)
            elif issubclass(types[key], Stored) and value is not None:
                value = types[key].from_dict(value, f"{prefix}{key}.", strict=strict)
            arguments[key] = value
        return cls(**arguments)


@dataclass(frozen=True)
class JobSpec(Stored):
    """A whole request. A further kind of job derives from one of its subclasses, and sets KIND."""

    RUN_TYPE: ClassVar[str]
    KIND: ClassVar[str] = DEFAULT_KIND

    def to_json(self) -> dict[str, Any]:
        kind = {} if self.KIND == DEFAULT_KIND else {"kind": self.KIND}
        return dict(to_json_value(kind | self.as_dict()))

    @classmethod
    def from_json(cls, data: Mapping[str, Any], *, strict: bool = True) -> Self:
        """Only a `strict` spec, which is one to run, gets the secrets that its store knows."""
        own = {key: value for key, value in data.items() if key != "kind"}
        return cls.from_dict(from_json_value(to_run(own) if strict else own), strict=strict)

    def without_secrets(self) -> Self:
        """The spec as others may see it."""
        return self.from_json(json.loads(json.dumps(withheld(self.to_json()))))


def field_types(owner: Any) -> dict[str, Any]:
    """Each field's type as far as storing cares: a class of parts, `tuple`, or else `object`."""
    return _field_types(owner)


_type_hints = cache(get_type_hints)


@cache
def _field_types(owner: Any) -> dict[str, Any]:
    hints = _type_hints(owner)
    types = {}
    for field in fields(owner):
        hint = hints[field.name]
        classes = [member for member in (hint, *get_args(hint)) if isinstance(member, type)]
        parts = [member for member in classes if issubclass(member, Stored)]
        types[field.name] = tuple if get_origin(hint) is tuple else parts[0] if parts else object
    return types


def _listed_part(owner: Any, name: str) -> type[Stored] | None:
    """The class of a tuple's items, if they are parts."""
    item = get_args(_type_hints(owner)[name])[0]
    return item if isinstance(item, type) and issubclass(item, Stored) else None


def plain_value(value: Any) -> Any:
    """A field's value as dicts and lists. What they hold is left as it is."""
    if isinstance(value, Stored):
        return value.as_dict()
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, tuple):
        return [item.as_dict() if isinstance(item, Stored) else item for item in value]
    return value


def default_of(field: Field[Any]) -> Any:
    """MISSING for a field without one."""
    return field.default if field.default_factory is MISSING else field.default_factory()


def texts_in(value: Any, key: str = "") -> Iterator[tuple[str, str]]:
    """Yields each text or path at any depth of a spec's value, with the key that it stands under.

    What needs trust is decided from these, so it must leave none out.
    """
    if isinstance(value, str | PurePath):
        yield key, str(value)
    elif isinstance(value, Stored):
        yield from texts_in(value.as_dict(), key)
    elif isinstance(value, Function | Call):
        call = value.call if isinstance(value, Function) else value
        yield from texts_in([call.args, call.kwargs], key)
    elif isinstance(value, Mapping):
        for name, item in value.items():
            yield from texts_in(item, str(name))
    elif isinstance(value, list | tuple):
        for item in value:
            yield from texts_in(item, key)
