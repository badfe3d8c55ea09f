"""Where a command works: its config and its store."""

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from agentctl.agents.user_code.locations import add_user_folder
from agentctl.agents.user_code.scope import Scope, entered
from agentctl.agents.user_code.snapshots import Snapshot
from agentctl.agents.user_code.stored import running
from agentctl.config.file import Config, default_store, find_config
from agentctl.config.settings import Layer
from agentctl.store.db.connection import Store
from agentctl.store.write.liveness import mark_lost_runs

# The store and the run of the innermost `api.open_run` block.
_open_run: ContextVar[tuple[Path, str] | None] = ContextVar("open_run", default=None)
# Under `agentctl run`, those of the script, which hold in all of its threads.
_script_run: list[tuple[Path, str]] = []


@dataclass(frozen=True)
class Workspace:
    config: Config
    store: Store
    # That the user vouches for whatever an imported run names.
    trust: bool = False
    _resources: ExitStack = field(default_factory=ExitStack)
    # For a caller that shows no remarks: what it must not miss.
    warn: Callable[[str], None] = field(default=lambda text: None, kw_only=True)
    _scopes: list[Scope] = field(default_factory=list)
    opened_in: Path = field(default_factory=Path.cwd)

    def output_files(self, **typed: str | os.PathLike[str] | None) -> dict[str, Any]:
        """The files that were asked for, also once stored code has changed the working folder."""
        start = Path() if Path.cwd() == self.opened_in else self.opened_in
        return {name: start / path for name, path in typed.items() if path}

    def add_user_folders(self) -> None:
        """Adds the working folder to the import path, and the project's top folder too."""
        if self._scopes:
            return
        if self.config.file:
            add_user_folder(self.config.file.parent)
        elif self.store.folder.parent in Path.cwd().parents:
            add_user_folder(self.store.folder.parent)
        add_user_folder(Path.cwd())

    def use_code(self, stored: Snapshot | None = None) -> Scope:
        """Fixes the user's code until the workspace closes: today's, unless some is `stored`.

        Only the first call chooses.
        """
        if not self._scopes:
            self.add_user_folders()
            scope = running(stored) if stored else entered(Scope(self.config.code))
            self._scopes.append(self._resources.enter_context(scope))
        return self._scopes[0]

    @contextmanager
    def with_code_unchosen(self) -> Iterator["Workspace"]:
        """A copy whose choice of code ends with the block, for a plan that may be made again."""
        with ExitStack() as resources:
            yield replace(self, _resources=resources, _scopes=[])

    def with_defaults(self, source: str, **values: object) -> "Workspace":
        """A copy in which these training settings apply, unless something else gives them."""
        return replace(self, config=replace(self.config, lowest=(Layer(source, values),)))


@contextmanager
def open_workspace(
    store_folder: str | os.PathLike[str] | None = None, *, trust: bool = False
) -> Iterator[Workspace]:
    config = find_config(Path.cwd())
    store = Store(find_store(store_folder, config))
    with closing(store), ExitStack() as resources:
        mark_lost_runs(store)
        yield Workspace(config, store, trust, resources)


@contextmanager
def nesting_in(store: Store, run_id: str) -> Iterator[None]:
    token = _open_run.set((store.folder, run_id))
    try:
        yield
    finally:
        _open_run.reset(token)


def nest_process_in(store: Store, run_id: str) -> None:
    _script_run[:] = [(store.folder, run_id)]


def enclosing_run(store: Store) -> str | None:
    block = _innermost_block()
    return block[1] if block and block[0] == store.folder else None


def find_store(named: str | os.PathLike[str] | None, config: Config) -> Path:
    if not named and (block := _innermost_block()):
        return block[0]
    return Path(named).expanduser() if named else default_store(config)


def _innermost_block() -> tuple[Path, str] | None:
    return _open_run.get() or next(iter(_script_run), None)
