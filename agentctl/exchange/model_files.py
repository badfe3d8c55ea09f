"""Lets `eval --from` name a plain SB3 model's file or folder, by importing that first."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from agentctl.config import settings
from agentctl.errors import InputError, UnknownRunError
from agentctl.runs.references import RunName, find_run, is_path
from agentctl.runs.workspace import Workspace
from agentctl.store.records.hashes import file_hash
from agentctl.store.types import Run

_OF_THE_ENV = ("env_args", "wrappers")


def imported_if_a_path(
    workspace: Workspace,
    name: RunName | os.PathLike[str] | None,
    env: str | None,
    flags: Mapping[str, Any],
    *,
    may_import: bool = True,
) -> tuple[RunName | None, list[str]]:
    """The run that `name` stands for, and remarks. A run's name wins over a path of that name."""
    if not isinstance(name, str | os.PathLike):
        return name, []
    if isinstance(name, str) and not (is_path(name) and _is_no_run(workspace, name)):
        return name, []
    if not may_import:
        raise InputError(f"A dry run records nothing, so it cannot import {name}. Do that first.")
    from agentctl.exchange.imports import import_model
    from agentctl.exchange.interface import GivenSettings, ImportContext

    values = settings.flag_layer(flags, settings.EVAL).values
    given = GivenSettings(
        env, {key: values[key] for key in _OF_THE_ENV if key in values}, is_of_training=False
    )
    workspace.add_user_folders()
    context = ImportContext(workspace.trust, given=given)
    return import_model(workspace.store, Path(name).expanduser(), context)


def _is_no_run(workspace: Workspace, name: str) -> bool:
    try:
        run = find_run(workspace.store, name)
    except UnknownRunError:
        return True
    except InputError:
        return False
    if run.name == name and _has_other_model(Path(name).expanduser(), run):
        raise InputError(
            f"The folder {name} has another model than when it was imported. "
            f"Name that as ./{name}, or the earlier one as {run.short_id}."
        )
    return False


def _has_other_model(folder: Path, run: Run) -> bool:
    """Whether a file from which the run was imported has since got a model that the run lacks."""
    if run.source.get("format") not in ("sb3", "hugging_face") or not run.checkpoints:
        return False
    from agentctl.agents.sb3.checkpoints import MODEL

    kept = (Path(saved.path, MODEL) for saved in run.checkpoints)
    known = {file_hash(file) for file in kept if file.is_file()}
    zips = (
        folder / str(name) for name in run.source.get("files", ()) if str(name).endswith(".zip")
    )
    inside = (file for file in zips if file.resolve().is_relative_to(folder.resolve()))
    return any(file.is_file() and file_hash(file) not in known for file in inside)
