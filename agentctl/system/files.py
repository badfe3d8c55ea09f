"""Reads the text, JSON and YAML files that users bring, within limits, and writes files whole."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from agentctl.agents.errors import describe
from agentctl.agents.text import decode_text
from agentctl.errors import InputError

MAX_SETTINGS_BYTES = 1_000_000
MAX_YAML_DEPTH = 60
# How many more values than characters a YAML file's aliases may stand for.
MAX_ALIASED_VALUES = 100_000


def read_text(file: Path, limit: int = MAX_SETTINGS_BYTES) -> str:
    """A file's text, from UTF-8, UTF-16 or the Western code page, as Windows editors save it."""
    try:
        with file.open("rb") as stream:
            is_too_large = os.fstat(stream.fileno()).st_size > limit
            content = b"" if is_too_large else stream.read(limit + 1)
    except OSError as error:
        raise InputError(f"Cannot read {file}: {error.strerror}.") from None
    if is_too_large or len(content) > limit:
        raise InputError(f"{file} is larger than {limit:,} bytes, the limit for such a file.")
    try:
        return decode_text(content)
    except UnicodeDecodeError:
        raise InputError(f"{file} is not text in a known encoding. Save it as UTF-8.") from None


def parse_json(text: str | bytes, where: object) -> Any:
    try:
        return json.loads(text)
    except RecursionError:
        raise InputError(f"{where} is too deeply nested.") from None
    except ValueError as error:
        raise InputError(f"{where} is not valid JSON: {error}.") from None


def parse_yaml(text: str, where: object, *, python_tags: bool = False) -> Any:
    """Reads YAML. With `python_tags`, also tuples and ordered dicts; other objects become text."""
    import yaml

    loader: Any = type("Loader", (getattr(yaml, "CSafeLoader", yaml.SafeLoader),), {})
    if python_tags:
        loader.add_multi_constructor("tag:yaml.org,2002:python/", _as_data)
    try:
        _check_extent(yaml.parse(text, loader), len(text) + MAX_ALIASED_VALUES, where)
        return yaml.load(text, loader)
    except InputError:
        raise
    # A value that does not fit its tag, as in `!!bool maybe`, raises whatever PyYAML trips over.
    except Exception as error:
        mark = getattr(error, "problem_mark", None)
        line = f" at line {mark.line + 1}" if mark else ""
        problem = getattr(error, "problem", None) or describe(error)
        raise InputError(f"{where} is not plain YAML{line}: {problem}.") from None


@contextmanager
def writing_whole(file: Path) -> Iterator[IO[bytes]]:
    """Opens a file for writing. Whatever was there stays until the new content is complete."""
    draft = file.with_name(f".{file.name}.{os.getpid()}.partial")
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        try:
            with draft.open("wb") as stream:
                yield stream
            draft.replace(file)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"Cannot write {file}: {error.strerror}.") from None


def _as_data(loader: Any, tag: str, node: Any) -> Any:
    if tag == "tuple":
        return loader.construct_sequence(node, deep=True)
    if tag == "object/apply:collections.OrderedDict":
        return dict(*loader.construct_sequence(node, deep=True))
    kind, _, name = tag.partition(":")
    return name if kind == "name" else f"<{name or kind}>"


def _check_extent(events: Iterator[Any], most_values: int, where: object) -> None:
    """Raises past the limits: aliases let a few lines stand for billions of values, or a loop."""
    import yaml

    count = 0
    # For each anchor, its values and its height. For each open collection, how it began.
    anchored: dict[str, tuple[int, int]] = {}
    opened: list[list[Any]] = []
    for event in events:
        size, height = 1, 0
        if isinstance(event, yaml.CollectionStartEvent):
            anchored[event.anchor or ""] = (most_values, 0)
            opened.append([event.anchor or "", count, 0])
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, first, inner = opened.pop()
            height = inner + 1
            anchored[anchor] = (count - first, height)
        elif isinstance(event, yaml.AliasEvent):
            size, height = anchored.get(event.anchor or "", (1, 0))
        count += size
        if opened:
            opened[-1][2] = max(opened[-1][2], height)
        if count > most_values or len(opened) + height > MAX_YAML_DEPTH:
            raise InputError(
                f"{where} is past the limit of {MAX_YAML_DEPTH} levels or {most_values:,} values. "
                "Check its *aliases."
            )


def files_in(folder: Path) -> list[str]:
    """The paths of the files at any depth, relative to the folder and in order."""
    return sorted(
        file.relative_to(folder).as_posix() for file in folder.rglob("*") if file.is_file()
    )
