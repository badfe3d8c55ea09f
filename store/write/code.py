"""Stores the user's own files: each content once, by its hash, however many runs used it."""

from collections.abc import Mapping

from sqlmodel import Session

from agentctl.store.records.hashes import bytes_hash


def add_code(session: Session, run: int | None, files: Mapping[str, bytes]) -> None:
    hashes = {path: bytes_hash(content) for path, content in files.items()}
    list_files(session, run, hashes)
    for path, content in files.items():
        add_content(session, hashes[path], content)


def list_files(session: Session, run: int | None, hashes: Mapping[str, str]) -> None:
    """Gives a run these files, in place of any of the same path."""
    if hashes:
        session.connection().exec_driver_sql(
            "INSERT OR REPLACE INTO code_file (run, path, sha256) VALUES (?, ?, ?)",
            [(run, path, sha256) for path, sha256 in hashes.items()],
        )


def add_content(session: Session, sha256: str, content: bytes) -> bool:
    """Stores a content, also in place of a damaged copy. Returns whether the store lacked it."""
    result = session.connection().exec_driver_sql(
        "INSERT INTO code_content (sha256, content) VALUES (?, ?) ON CONFLICT (sha256)"
        " DO UPDATE SET content = excluded.content WHERE content IS NOT excluded.content",
        (sha256, content),
    )
    return bool(result.rowcount)


def delete_unused_contents(session: Session) -> None:
    session.connection().exec_driver_sql(
        "DELETE FROM code_content WHERE sha256 NOT IN (SELECT sha256 FROM code_file)"
    )
