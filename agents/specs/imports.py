"""Imports what the user names: their env, wrapper, connector or policy."""

import importlib
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

from agentctl.agents.errors import SpecError, describe, did_you_mean

_user_folders: list[str] = []


def add_user_folder(folder: Path) -> None:
    """Adds a folder last on the path, so that a stray `random.py` there shadows no library."""
    name = str(folder)
    if name in _user_folders:
        _user_folders.remove(name)
    _user_folders.insert(0, name)
    if name not in sys.path:
        sys.path.append(name)


def user_folders() -> list[Path]:
    return [Path(name) for name in reversed(_user_folders)]


def import_module(name: str) -> ModuleType:
    try:
        with _user_folders_first():
            return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if f"{name}.".startswith(f"{error.name}."):
            raise SpecError(
                f"No module named {name!r}. Run from the folder that holds it, or install it."
            ) from error
        raise SpecError(f"{name} imports {error.name!r}, which is not installed.") from error
    except SystemExit as error:
        raise SpecError(
            f"{name} exits when it is imported. Put its script under `if __name__ == '__main__':`."
        ) from error
    except Exception as error:
        raise SpecError(f"Importing {name} failed with {describe(error)}") from error


def import_object(path: str) -> Any:
    """Imports `package.module.Name` or `package.module:Name`."""
    module_name, _, name = path.replace(":", ".").rpartition(".")
    if not module_name:
        raise SpecError(f"{path!r} needs its module too, as in my_module.{name}.")
    module = import_module(module_name)
    if not hasattr(module, name):
        raise SpecError(f"{module_name} has no {name!r}.{did_you_mean(name, dir(module))}")
    return getattr(module, name)


@contextmanager
def _user_folders_first() -> Iterator[None]:
    """Puts the user's folders first: a name that they typed means their own file."""
    folders = list(_user_folders)
    sys.path[:0] = folders
    try:
        yield
    finally:
        for folder in folders:
            sys.path.remove(folder)
