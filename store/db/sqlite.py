"""What the store has to know about SQLite itself: its versions, and how it names files."""

import sqlite3
from pathlib import PurePath

from agentctl.store.errors import StoreError

# The first with `iif`.
OLDEST_VERSION = (3, 32)
# Before it, a commit can be lost in the rare case that it meets a reset of the write-ahead log.
SAFE_LOG_VERSION = (3, 51, 3)


def version() -> str:
    return ".".join(map(str, sqlite3.sqlite_version_info))


def check_version() -> None:
    if sqlite3.sqlite_version_info < OLDEST_VERSION:
        raise StoreError(
            f"The store needs SQLite {'.'.join(map(str, OLDEST_VERSION))} or newer, and this "
            f"Python has {version()}. Use another Python, such as one from conda-forge."
        )


def has_log_fault() -> bool:
    return sqlite3.sqlite_version_info < SAFE_LOG_VERSION


def file_uri(file: PurePath, parameters: str) -> str:
    """SQLite's URI for an absolute path, with parameters such as `mode=ro`."""
    rest = file.as_uri().removeprefix("file://")
    # SQLite refuses a host in the URI, but takes a Windows share as the path //host/share.
    return f"file://{'' if rest.startswith('/') else '//'}{rest}?{parameters}"
