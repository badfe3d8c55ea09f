"""Opens and creates the SQLite file, and owns transactions and error translation."""

import errno
import json
import sqlite3
import warnings
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from sqlalchemy import Engine, NullPool, Pool, QueuePool, create_mock_engine
from sqlalchemy.exc import DBAPIError
from sqlmodel import Session, create_engine

from agentctl.store.db import disks, migrations, sqlite
from agentctl.store.db.folding import add_folding
from agentctl.store.db.read_only import ReadOnlyDatabase
from agentctl.store.db.tables import Table
from agentctl.store.errors import (
    DamagedStoreError,
    LostDatabaseError,
    NewerStoreError,
    StoreBusyError,
    StoreError,
)

APPLICATION_ID = 0x4143544C  # "ACTL"
BUSY_TIMEOUT_SECONDS = 120.0
DATABASE_NAME = "agentctl.db"
# The store may share its folder with a `runs` or an `incoming` of the user's own.
OWN_FOLDERS = "[0-9a-f]" * 32
# Without room for its log, the database fails to open, or is opened for reading only.
_SIGNS_OF_NO_ROOM = (sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_IOERR, sqlite3.SQLITE_READONLY)


class _GarbledJson(Exception):
    pass


def read_json(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError as error:
        raise _GarbledJson(str(error)) from error


# Each call of the Python API opens a store, and would otherwise compile its queries anew.
_SQLITE = create_engine("sqlite://", json_deserializer=read_json)
_SHARED_CACHE: dict[str, Any] = {"compiled_cache": {}}


class Store:
    """A store folder. It reads as empty until the first write creates it."""

    def __init__(self, folder: Path) -> None:
        sqlite.check_version()
        self.folder = folder.absolute()
        self.file = self.folder / DATABASE_NAME
        # Dead runs that we could not mark, because the store was locked or is read-only.
        self.unmarked_lost_runs: set[str] = set()
        self._has_written = False
        self._read_only = ReadOnlyDatabase(self.file, self._open)
        with self.translating_errors():
            if not self.file.exists() and self.folder.is_file():
                raise StoreError(f"The store {self.folder} is a file. Name a folder instead.")

    def run_folder(self, run_id: str) -> Path:
        return self.folder / "runs" / run_id

    @contextmanager
    def reading(self) -> Iterator[Session]:
        """A consistent snapshot, which never blocks a writer."""
        engine = self._engine if self._is_made() else _empty_engine()
        with self._transaction(engine, "BEGIN", BUSY_TIMEOUT_SECONDS) as session:
            yield session

    @contextmanager
    def writing(self, timeout: float = BUSY_TIMEOUT_SECONDS) -> Iterator[Session]:
        """A write transaction: all or nothing.

        It locks up front: a read that turns into a write cannot wait.
        """
        self.create()
        with self._transaction(self._engine, "BEGIN IMMEDIATE", timeout) as session:
            yield session

    def create(self) -> None:
        """Makes the store ready for writing. No other process ever sees half a schema."""
        if self._has_written:
            return
        if not self._is_made():
            self._create_database()
        if not disks.is_writable(self.file):
            raise self._read_only_error()
        disks.keep_reserve(self.folder)
        self._has_written = True
        if kind := disks.network_kind(self.folder):
            warnings.warn(
                f"The store is on a {kind} file system, so its write-ahead log stays off. Readers "
                "and writers wait for each other, and rely on the server's file locks.",
                stacklevel=1,
            )

    def check_room(self) -> None:
        with self.translating_errors():
            if disks.free_bytes(self.folder) < disks.NEARLY_FULL:
                raise self._full_error()

    def catch_up(self) -> None:
        """Makes the next read current. One through a migrated copy can otherwise lag."""
        self._read_only.catch_up()

    def _is_made(self) -> bool:
        """Whether the database exists. Raises if only the remains of one do.

        A new database beside the remains of an old one would hide the loss.
        """
        if self.file.exists():
            return True
        has_remains = any(self.folder.glob(f"runs/{OWN_FOLDERS}/checkpoints")) or any(
            self.folder.glob(f"{DATABASE_NAME}-wal")
        )
        # Another process may have made all of that since the first look.
        if has_remains and not self.file.exists():
            raise LostDatabaseError(self.file, "missing")
        return has_remains

    def _create_database(self) -> None:
        from filelock import FileLock

        with self.translating_errors():
            self.folder.mkdir(parents=True, exist_ok=True)
            # Git must ignore a folder of our own, but not a project folder that was named as one.
            is_our_folder = not any(self.folder.iterdir())
            if is_our_folder:
                (self.folder / ".gitignore").write_text("*\n")
            with FileLock(self.folder / "create.lock"):
                if not self.file.exists():
                    draft = self.file.with_suffix(".draft")
                    draft.unlink(missing_ok=True)
                    write_schema(draft)
                    draft.replace(self.file)

    def close(self) -> None:
        if engine := self.__dict__.pop("_engine", None):
            engine.dispose()
        self._read_only.remove_copy()

    @contextmanager
    def translating_errors(self) -> Iterator[None]:
        try:
            yield
        except (DBAPIError, sqlite3.Error) as error:
            cause = error.orig if isinstance(error, DBAPIError) else error
            code = getattr(cause, "sqlite_errorcode", 0) & 0xFF
            if code == sqlite3.SQLITE_BUSY:
                raise StoreBusyError(
                    f"Another process keeps {self.file} locked. Try again when it is done."
                ) from error
            is_garbled = "Could not decode" in str(cause)
            if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB) or is_garbled:
                raise DamagedStoreError(self.file, str(cause)) from error
            has_no_room = disks.free_bytes(self.folder) < disks.NEARLY_FULL
            is_full = code in _SIGNS_OF_NO_ROOM and has_no_room and disks.is_writable(self.file)
            if code == sqlite3.SQLITE_FULL or is_full:
                raise self._full_error() from error
            if code == sqlite3.SQLITE_READONLY:
                raise self._read_only_error() from error
            raise StoreError(f"Cannot use {self.file}: {cause}.") from error
        except _GarbledJson as error:
            raise DamagedStoreError(self.file, str(error)) from error
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT):
                raise self._full_error() from error
            raise StoreError(f"Cannot use the store {self.folder}: {error}.") from error

    def _read_only_error(self) -> StoreError:
        return StoreError(
            f"The store {self.folder} is read-only. It can be browsed and exported; "
            "to record runs, pass another --store."
        )

    def _full_error(self) -> StoreError:
        disks.release_reserve(self.folder)
        how = "`agentctl doctor` says what can go, and `agentctl runs rm` deletes runs"
        if disks.free_bytes(self.folder) < disks.NEARLY_FULL:
            how = "first 1 MB outside the store, which even deleting runs needs"
        return StoreError(f"The disk of {self.folder} is full. Free some space: {how}.")

    @contextmanager
    def _transaction(self, engine: Engine, begin: str, timeout: float) -> Iterator[Session]:
        with self.translating_errors(), Session(engine, expire_on_commit=False) as session:
            connection = session.connection()
            connection.exec_driver_sql(f"PRAGMA busy_timeout = {int(timeout * 1000)}")
            connection.exec_driver_sql(begin)
            yield session
            session.commit()

    @cached_property
    def _engine(self) -> Engine:
        # A connection that takes the file to be unchanging must not outlast its transaction.
        is_writable = disks.is_writable(self.file)
        connect: Any = self._connect if is_writable else self._read_only.connect
        return _engine_on(QueuePool(connect, max_overflow=-1) if is_writable else NullPool(connect))

    def _connect(self) -> sqlite3.Connection:
        if disks.free_bytes(self.folder) < disks.NEARLY_FULL:
            # Even reading needs room, for the index of the write-ahead log.
            disks.release_reserve(self.folder)
        try:
            return self._open_for_writing()
        except sqlite3.OperationalError as error:
            is_full = getattr(error, "sqlite_errorcode", 0) == sqlite3.SQLITE_FULL
            has_room = not is_full and disks.free_bytes(self.folder) >= disks.NEARLY_FULL
            if self._has_written or has_room:
                raise
            return self._read_only.connect()

    def _open_for_writing(self) -> sqlite3.Connection:
        connection = self._open("mode=rw")
        try:
            connection.execute("PRAGMA foreign_keys = ON")
            if disks.network_kind(self.folder):
                # It may have been moved here. It is never switched back: the machine that serves
                # the disk sees it as local, while others may be using it.
                connection.execute("PRAGMA journal_mode = DELETE")
            self._migrate(connection)
        except BaseException:
            connection.close()
            raise
        return connection

    def _migrate(self, connection: sqlite3.Connection) -> None:
        if migrations.needs_migration(connection):
            # Writing to a damaged file could cost rows that a rescue would still find.
            (verdict,) = connection.execute("PRAGMA quick_check(1)").fetchone()
            if verdict != "ok":
                raise DamagedStoreError(self.file, verdict.splitlines()[-1])
            migrations.migrate(connection)

    def _open(self, how: str) -> sqlite3.Connection:
        connection = sqlite3.connect(
            sqlite.file_uri(self.file, how),
            uri=True,
            timeout=BUSY_TIMEOUT_SECONDS,
            isolation_level=None,
            check_same_thread=False,
        )
        try:
            self._check_version(connection)
        except BaseException:
            connection.close()
            raise
        return connection

    def _check_version(self, connection: sqlite3.Connection) -> None:
        version = migrations.user_version(connection)
        (application,) = connection.execute("PRAGMA application_id").fetchone()
        if version > migrations.schema_version():
            raise NewerStoreError(self.file, version, migrations.schema_version())
        if application != APPLICATION_ID:
            if not connection.execute("SELECT 1 FROM sqlite_master").fetchone():
                raise LostDatabaseError(self.file, "empty")
            raise StoreError(f"{self.file} is not an agentctl database. Pass another --store.")


def write_schema(file: Path) -> None:
    with closing(sqlite3.connect(file, isolation_level=None)) as connection:
        connection.executescript(f"BEGIN; {_schema()}")
        connection.execute(f"PRAGMA user_version = {migrations.schema_version()}")
        connection.execute(f"PRAGMA application_id = {APPLICATION_ID}")
        connection.commit()
        if not disks.network_kind(file.parent):
            connection.execute("PRAGMA journal_mode = WAL")


@cache
def _schema() -> str:
    """The script that creates the tables and their indexes."""
    statements: list[Any] = []
    noting = create_mock_engine("sqlite://", lambda statement, *_: statements.append(statement))
    Table.metadata.create_all(noting, checkfirst=False)
    return "".join(f"{statement.compile(_SQLITE)};" for statement in statements)


def _empty_engine() -> Engine:
    """An empty database in memory.

    Stands in for an absent store, so that looking at one leaves no folder behind.
    """

    def connect() -> Any:
        connection = sqlite3.connect(":memory:", isolation_level=None)
        connection.executescript(_schema())
        return connection

    return _engine_on(NullPool(connect))


def _engine_on(pool: Pool) -> Engine:
    add_folding(pool)
    return Engine(pool, _SQLITE.dialect, _SQLITE.url, execution_options=_SHARED_CACHE)
