"""Where a command works: its config and its store."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path

from agentctl.agents.specs.imports import add_user_folder
from agentctl.config.file import Config, default_store, find_config
from agentctl.store.db.connection import Store
from agentctl.store.write.liveness import mark_lost_runs

# The store and the run of the innermost `api.open_run` block.
_open_run: ContextVar[tuple[Path, str] | None] = ContextVar("open_run", default=None)


@dataclass(frozen=True)
class Workspace:
    config: Config
    store: Store
    # That the user vouches for whatever an imported run names.
    trust: bool = False

    def make_user_code_importable(self) -> None:
        """Adds the working folder to the import path, and the project's top folder too."""
        if self.config.file:
            add_user_folder(self.config.file.parent)
        elif self.store.folder.parent in Path.cwd().parents:
            add_user_folder(self.store.folder.parent)
        add_user_folder(Path.cwd())


@contextmanager
def open_workspace(
    store_folder: str | os.PathLike[str] | None = None, *, trust: bool = False
) -> Iterator[Workspace]:
    config = find_config(Path.cwd())
    store = Store(find_store(store_folder, config))
    try:
        mark_lost_runs(store)
        yield Workspace(config, store, trust)
    finally:
        store.close()


@contextmanager
def nesting_in(store: Store, run_id: str) -> Iterator[None]:
    token = _open_run.set((store.folder, run_id))
    try:
        yield
    finally:
        _open_run.reset(token)


def enclosing_run(store: Store) -> str | None:
    block = _open_run.get()
    return block[1] if block and block[0] == store.folder else None


def find_store(named: str | os.PathLike[str] | None, config: Config) -> Path:
    if not named and (block := _open_run.get()):
        return block[0]
    return Path(named).expanduser() if named else default_store(config)
