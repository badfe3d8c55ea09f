"""The hashes of records and files. Stored identifiers depend on them, so none can ever change."""

import hashlib
import json
from pathlib import Path
from typing import IO, Any

_CHUNK = 1 << 20


def content_hash(value: Any) -> str:
    """SHA-256 of JSON with sorted keys and no spaces."""
    text = json.dumps(value, sort_keys=True, separators=(",", ":"))
    return hashlib.sha256(text.encode()).hexdigest()


def agentos_hash(value: Any) -> str:
    """How AgentOS identifies a body. It is blind to the order of a list, and to repeats in it."""
    return hashlib.sha1(f"str:{_spelled(value)}".encode(errors="surrogatepass")).hexdigest()


def _spelled(value: Any) -> str:
    match value:
        case str():
            return value
        case None:
            return "NONE"
        case bool():
            return f"bool:{str(value).lower()}"
        case int() | float():
            return f"{type(value).__name__}:{value}"
        case dict():
            pairs = (f"{agentos_hash(key)}:{agentos_hash(item)}" for key, item in value.items())
            return "dict:{" + ";".join(sorted(pairs)) + "}"
        case list():
            return "list:" + ",".join(sorted(set(map(agentos_hash, value))))
    raise TypeError(f"a {type(value).__name__} has no identifier")


def bytes_hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def file_hash(file: Path) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def copy_and_hash(source: IO[bytes], target: IO[bytes]) -> str:
    digest = hashlib.sha256()
    while chunk := source.read(_CHUNK):
        digest.update(chunk)
        target.write(chunk)
    return digest.hexdigest()
