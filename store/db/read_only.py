"""Reads a database that may not be written, through a migrated copy if it is an older one."""

import sqlite3
import threading
import time
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from agentctl.store.db import migrations, sqlite
from agentctl.store.errors import StoreBusyError, StoreError

# A copy that took longer than this to make is kept for ten times as long as it took, even if the
# original changes. Otherwise a large store with a running run would be copied for every query.
SLOW_COPY_SECONDS = 0.1
REUSE_FACTOR = 10
# File times are coarse, and a commit shows only some time after its bytes were written.
SETTLING_SECONDS = 2.0
MAX_COPY_ATTEMPTS = 5
_IMMUTABLE = "immutable=1"


class _FileState(NamedTuple):
    inode: int = 0
    size: int = 0
    modified_at: float = 0.0


class ReadOnlyDatabase:
    """Gives connections that cannot write, and that always have the current schema."""

    def __init__(self, file: Path, open_file: Callable[[str], sqlite3.Connection]) -> None:
        """Reads `file` through `open_file`, which connects to it with the given URI parameters."""
        self._file = file
        self._log = file.with_name(f"{file.name}-wal")
        self._open_file = open_file
        self._lock = threading.Lock()
        self._folder: TemporaryDirectory[str] | None = None
        self._copy: Path | None = None
        self._copy_count = 0
        # Of the original when it was copied. None if a later change might not show in it.
        self._copied_state: tuple[_FileState, _FileState] | None = None
        self._reuse_until = 0.0

    def connect(self) -> sqlite3.Connection:
        """A connection for one transaction. It may not see what is written later."""
        original = self._open_file(self._mode())
        if not migrations.needs_migration(original):
            # The owner may have migrated it since the last look.
            self.remove_copy()
            return original
        original.close()
        with self._lock:
            copy = self._copy if self._copy and self._is_copy_usable() else self._renew_copy()
            uri = sqlite.file_uri(copy, _IMMUTABLE)
            return sqlite3.connect(uri, uri=True, isolation_level=None, check_same_thread=False)

    def catch_up(self) -> None:
        """Makes the next connection see all that has been written, however slow a copy is."""
        with self._lock:
            self._reuse_until = 0.0

    def remove_copy(self) -> None:
        with self._lock:
            if self._folder:
                self._folder.cleanup()
            self._folder = self._copy = None

    def _mode(self) -> str:
        """The URI parameters to read with.

        Without a log beside the file, nobody is writing, and SQLite could not make one.
        """
        with self._file.open("rb") as stream:
            uses_log = stream.read(19)[18:] == b"\x02"
        return _IMMUTABLE if uses_log and not _file_state(self._log).size else "mode=ro"

    def _state(self) -> tuple[_FileState, _FileState]:
        return _file_state(self._file), _file_state(self._log)

    def _is_copy_usable(self) -> bool:
        return time.monotonic() < self._reuse_until or self._state() == self._copied_state

    def _renew_copy(self) -> Path:
        """Makes a copy under a new name, as other threads may be reading the previous one."""
        started, state = time.monotonic(), self._state()
        is_settled = all(abs(time.time() - file.modified_at) > SETTLING_SECONDS for file in state)
        if self._copy:
            with suppress(OSError):
                self._copy.unlink()
        self._copy = None
        self._copy_count += 1
        try:
            self._folder = self._folder or TemporaryDirectory(
                prefix="agentctl-store-", ignore_cleanup_errors=True
            )
            copy = Path(self._folder.name, f"{self._copy_count}.db")
            self._write_copy(copy)
        except (OSError, sqlite3.OperationalError) as error:
            raise StoreError(
                f"{self._file} is read-only and of an older version, and a temporary copy to read "
                f"it through could not be made: {error}. TMPDIR says where that copy goes."
            ) from error
        seconds = time.monotonic() - started
        self._copy, self._copied_state = copy, state if is_settled else None
        is_slow = seconds > SLOW_COPY_SECONDS
        self._reuse_until = time.monotonic() + REUSE_FACTOR * seconds if is_slow else 0.0
        return copy

    def _write_copy(self, copy: Path) -> None:
        try:
            with closing(sqlite3.connect(copy, isolation_level=None)) as connection:
                connection.execute("PRAGMA synchronous = OFF")
                self._back_up(connection)
                # Its readers would not look into a log.
                connection.execute("PRAGMA journal_mode = MEMORY")
                migrations.migrate(connection)
        except BaseException:
            copy.unlink(missing_ok=True)
            raise

    def _back_up(self, target: sqlite3.Connection) -> None:
        for _ in range(MAX_COPY_ATTEMPTS):
            before, mode = _file_state(self._file), self._mode()
            with closing(self._open_file(mode)) as original:
                original.backup(target)
            # An immutable connection takes no lock, so the owner may have written meanwhile.
            if mode != _IMMUTABLE or _file_state(self._file) == before:
                return
        raise StoreBusyError(f"{self._file} keeps changing while it is copied. Try again.")


def _file_state(file: Path) -> _FileState:
    try:
        status = file.stat()
    except FileNotFoundError:
        return _FileState()
    return _FileState(status.st_ino, status.st_size, status.st_mtime)
