"""Reads the user's own files that runs have stored."""

from collections.abc import Iterable, Iterator

from sqlalchemy import exists
from sqlmodel import Session, col, select

from agentctl.store.db.connection import Store
from agentctl.store.db.tables import CodeContentRow, CodeFileRow, RunRow
from agentctl.store.errors import StoreError
from agentctl.store.read.rows import among
from agentctl.store.records.hashes import bytes_hash
from agentctl.store.types import Run

_HAS_CONTENT = exists().where(col(CodeContentRow.sha256) == CodeFileRow.sha256)


def read_code(store: Store, run: Run) -> dict[str, bytes]:
    """The contents of a run's files by path, less those that did not come along with it."""
    with store.reading() as session:
        contents = {path: read_content(session, sha256) for path, sha256 in run.code.items()}
    return {path: content for path, content in contents.items() if content is not None}


def read_content(session: Session, sha256: str) -> bytes | None:
    query = select(CodeContentRow.content).where(CodeContentRow.sha256 == sha256)
    content = session.exec(query).first()
    if content is not None and not _is_intact(sha256, content):
        raise StoreError("A stored source file has changed in the store. See: agentctl doctor")
    return content


def stored_paths(store: Store, run_ids: Iterable[str]) -> list[str]:
    """The paths of the files that these runs have, with their contents."""
    query = select(CodeFileRow.path).where(CodeFileRow.run == RunRow.number, _HAS_CONTENT)
    with store.reading() as session:
        return sorted(session.exec(query.where(among(RunRow.id, run_ids)).distinct()))


def stored_contents(store: Store, run_ids: Iterable[str]) -> Iterator[tuple[str, bytes]]:
    """Each version of each file that these runs have, with its path."""
    query = select(CodeFileRow.path, CodeFileRow.sha256).where(CodeFileRow.run == RunRow.number)
    with store.reading() as session:
        for path, sha256 in sorted(session.exec(query.where(among(RunRow.id, run_ids)).distinct())):
            if (content := read_content(session, sha256)) is not None:
                yield path, content


def ids_lacking_code(store: Store, run_ids: Iterable[str]) -> list[str]:
    """Those of the runs that are here without the content of one of their files."""
    query = select(RunRow.id).where(CodeFileRow.run == RunRow.number, ~_HAS_CONTENT)
    with store.reading() as session:
        return list(session.exec(query.where(among(RunRow.id, run_ids)).distinct()))


def ids_with_damaged_code(session: Session) -> list[str]:
    """The runs with a file whose content no longer matches its hash."""
    rows = session.connection().exec_driver_sql("SELECT sha256, content FROM code_content")
    damaged = [sha256 for sha256, content in rows if not _is_intact(sha256, content)]
    query = select(RunRow.id).where(CodeFileRow.run == RunRow.number)
    return list(session.exec(query.where(among(CodeFileRow.sha256, damaged)).distinct()))


def _is_intact(sha256: str, content: object) -> bool:
    return isinstance(content, bytes) and bytes_hash(content) == sha256
