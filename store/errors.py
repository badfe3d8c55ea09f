"""What the store raises."""

from pathlib import Path


class StoreError(Exception):
    """The store cannot do what was asked. The message names the cause and the fix."""


class StoreBusyError(StoreError):
    """Another process held the write lock for longer than we would wait."""


class ClaimedError(StoreError):
    """Another process has reserved the same work first."""


class NewerStoreError(StoreError):
    """A later release has written or migrated the database."""

    def __init__(self, file: Path, version: int, own_version: int) -> None:
        super().__init__(
            f"{file} was written by a newer agentctl (schema {version}; this one reads "
            f"up to {own_version}). Upgrade agentctl. The store was left untouched."
        )


class DamagedStoreError(StoreError):
    """SQLite cannot make sense of the database file."""

    def __init__(self, file: Path, cause: str) -> None:
        super().__init__(
            f"{file} is damaged ({cause}).\n"
            "Restore a copy, or rescue what is readable with: agentctl doctor --repair"
        )
        self.cause = cause


class LostDatabaseError(StoreError):
    """Nothing is left of a store's database."""

    def __init__(self, file: Path, state: str) -> None:
        super().__init__(
            f"{file} is {state}. Restore a copy of it, or move the store aside to start anew. "
            f"The checkpoints in {file.parent / 'runs'} still load in plain SB3."
        )
        self.cause = f"it is {state}"
