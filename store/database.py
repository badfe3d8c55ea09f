"""Opens and creates the SQLite file, and owns transactions and error translation."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

from sqlalchemy import Engine, NullPool, QueuePool
from sqlalchemy.exc import DBAPIError
from sqlmodel import Session, create_engine

from agentctl.store.errors import StoreBusyError, StoreError
from agentctl.store.tables import SCHEMA_VERSION, Table

APPLICATION_ID = 0x4143544C  # "ACTL"
PATIENCE_SECONDS = 120.0


class Store:
    """A store folder. It reads as empty until the first write creates it."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder.absolute()
        self.file = self.folder / "agentctl.db"
        # Dead runs that we could not mark, because the store was locked or is read-only.
        self.unmarked_lost_runs: set[str] = set()
        if self.folder.exists() and not self.folder.is_dir():
            raise StoreError(f"The store {self.folder} is a file. Name a folder instead.")

    def run_folder(self, run_id: str) -> Path:
        return self.folder / "runs" / run_id

    @contextmanager
    def reading(self) -> Iterator[Session]:
        """A consistent snapshot, which never blocks a writer."""
        engine = self._engine if self.file.exists() else _empty_engine()
        with self._transaction(engine, "BEGIN", PATIENCE_SECONDS) as session:
            yield session

    @contextmanager
    def writing(self, patience: float = PATIENCE_SECONDS) -> Iterator[Session]:
        """All or nothing. It locks up front: a read that turns into a write cannot wait."""
        self.create()
        with self._transaction(self._engine, "BEGIN IMMEDIATE", patience) as session:
            yield session

    def create(self) -> None:
        """Makes the store if it is absent. No other process ever sees half a schema."""
        if self.file.exists():
            return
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
                    _write_schema(draft)
                    draft.replace(self.file)

    def close(self) -> None:
        if engine := self.__dict__.pop("_engine", None):
            engine.dispose()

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
            if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
                raise StoreError(
                    f"{self.file} is damaged ({cause}). Restore a copy, or pass another --store."
                ) from error
            raise StoreError(f"Cannot use {self.file}: {cause}.") from error
        except OSError as error:
            raise StoreError(f"Cannot use the store {self.folder}: {error}.") from error

    @contextmanager
    def _transaction(self, engine: Engine, begin: str, patience: float) -> Iterator[Session]:
        with self.translating_errors(), Session(engine, expire_on_commit=False) as session:
            connection = session.connection()
            connection.exec_driver_sql(f"PRAGMA busy_timeout = {int(patience * 1000)}")
            connection.exec_driver_sql(begin)
            yield session
            session.commit()

    @cached_property
    def _engine(self) -> Engine:
        return create_engine("sqlite://", creator=self._connect, poolclass=QueuePool)

    def _connect(self) -> sqlite3.Connection:
        connection = sqlite3.connect(
            self.file, timeout=PATIENCE_SECONDS, isolation_level=None, check_same_thread=False
        )
        try:
            self._check_version(connection)
        except BaseException:
            connection.close()
            raise
        connection.execute("PRAGMA foreign_keys = ON")
        return connection

    def _check_version(self, connection: sqlite3.Connection) -> None:
        (version,) = connection.execute("PRAGMA user_version").fetchone()
        (application,) = connection.execute("PRAGMA application_id").fetchone()
        if version > SCHEMA_VERSION:
            raise StoreError(
                f"{self.file} was written by a newer agentctl (schema {version}; this one reads "
                f"up to {SCHEMA_VERSION}). Upgrade agentctl. The store was left untouched."
            )
        if application != APPLICATION_ID:
            raise StoreError(f"{self.file} is not an agentctl database. Pass another --store.")


def _write_schema(file: Path) -> None:
    engine = create_engine(
        "sqlite://", creator=lambda: sqlite3.connect(file, isolation_level=None), poolclass=NullPool
    )
    with engine.connect() as connection:
        connection.exec_driver_sql("BEGIN")
        Table.metadata.create_all(connection)
        connection.exec_driver_sql(f"PRAGMA user_version = {SCHEMA_VERSION}")
        connection.exec_driver_sql(f"PRAGMA application_id = {APPLICATION_ID}")
        connection.commit()
        connection.exec_driver_sql("PRAGMA journal_mode = WAL")


def _empty_engine() -> Engine:
    """Stands in for an absent store, so that looking at one leaves no folder behind."""
    engine = create_engine("sqlite://", connect_args={"isolation_level": None})
    Table.metadata.create_all(engine)
    return engine
