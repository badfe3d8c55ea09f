"""Where a command works: its config and its store."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from agentctl.agents.importing import add_user_folder
from agentctl.config import Config, find_config
from agentctl.store.database import Store
from agentctl.store.liveness import mark_lost_runs

STORE_NAME = ".agentctl"


@dataclass(frozen=True)
class Workspace:
    config: Config
    store: Store

    def make_user_code_importable(self) -> None:
        """The project's top folder too, so that an env is found from any folder below it."""
        if self.config.file:
            add_user_folder(self.config.file.parent)
        elif self.store.folder.parent in Path.cwd().parents:
            add_user_folder(self.store.folder.parent)
        add_user_folder(Path.cwd())


@contextmanager
def open_workspace(store_folder: str | os.PathLike[str] | None = None) -> Iterator[Workspace]:
    config = find_config(Path.cwd())
    store = Store(_find_store(store_folder, config))
    try:
        if store.file.exists():
            mark_lost_runs(store)
        yield Workspace(config, store)
    finally:
        store.close()


def _find_store(named: str | os.PathLike[str] | None, config: Config) -> Path:
    if named := named or os.environ.get("AGENTCTL_STORE"):
        return Path(named).expanduser()
    if config.file:
        return config.store_path or config.file.parent / STORE_NAME
    here = Path.cwd()
    nearest = (folder / STORE_NAME for folder in (here, *here.parents))
    return next((each for each in nearest if each.is_dir()), here / STORE_NAME)
