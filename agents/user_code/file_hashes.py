"""Hashes the files that an env reads, and reads large ones again only if they have changed."""

import hashlib
import os
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import platformdirs

from agentctl.agents.specs.stored import identifier

CACHE_VARIABLE = "AGENTCTL_CACHE_DIR"
# Up to these, reading the files is as quick as looking their hash up.
MAX_REREAD_BYTES = 4 * 2**20
MAX_REREAD_FILES = 50
# A second edit so soon after the first can leave a file's times as they were.
SETTLING_SECONDS = 0.05


def cache_folder() -> Path:
    """Returns the user's folder for what can be made again. Raises RuntimeError without a home."""
    chosen = os.environ.get(CACHE_VARIABLE)
    return Path(chosen).expanduser() if chosen else platformdirs.user_cache_path("agentctl")


def files_hash(files: Mapping[str, Path]) -> str:
    """Returns one hash of some files' names and contents."""
    facts = {name: file.stat() for name, file in files.items()}
    is_large = sum(fact.st_size for fact in facts.values()) > MAX_REREAD_BYTES
    if not (is_large or len(files) > MAX_REREAD_FILES):
        return _read(files)
    versions = [
        f"{name} {files[name]} {fact.st_ino} {fact.st_size} {fact.st_mtime_ns} {fact.st_ctime_ns}"
        for name, fact in sorted(facts.items())
    ]
    key = hashlib.sha256(os.fsencode("\n".join(versions))).hexdigest()
    with suppress(OSError, RuntimeError):
        if len(known := (cache_folder() / "inputs" / key).read_text()) == len(key):
            return known
    has_settled = all(time.time() - fact.st_ctime > SETTLING_SECONDS for fact in facts.values())
    digest = _read(files)
    with suppress(OSError, RuntimeError):
        if has_settled:
            (cache_folder() / "inputs").mkdir(parents=True, exist_ok=True)
            (cache_folder() / "inputs" / key).write_text(digest)
    return digest


def _read(files: Mapping[str, Path]) -> str:
    digests = {}
    for name, file in files.items():
        with file.open("rb") as stream:
            digests[name] = hashlib.file_digest(stream, "sha256").hexdigest()
    return digests[""] if list(digests) == [""] else identifier(digests)
