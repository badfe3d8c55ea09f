"""Finds a dataset's folder on this machine. Nothing is ever downloaded."""

import os
from collections.abc import Sequence
from pathlib import Path

from agentctl.agents.datasets.reader import DATA_FOLDER, METADATA, open_dataset
from agentctl.agents.errors import SpecError
from agentctl.agents.specs.offline import Dataset


def minari_root() -> Path:
    """Where Minari keeps its datasets. Its own function for this would create the folder."""
    return Path(os.environ.get("MINARI_DATASETS_PATH") or "~/.minari/datasets").expanduser()


def find_dataset(name: str, start: Path) -> Path:
    """The folder that a path from `start`, or else a Minari id, names."""
    # In Minari's folder, `eval --dataset` adds the version.
    if found := _folders(name, [start]) or _versioned(name, start):
        return found[0]
    if os.path.exists(start / os.path.expanduser(name)):  # noqa: PTH110, PTH111  These never raise.
        raise SpecError(f"{name} is no Minari dataset: it has no {DATA_FOLDER}/{METADATA}.")
    raise SpecError(
        f"There is no dataset {name}, here or in {minari_root()}. "
        "`agentctl eval --dataset` records one, and `minari download` fetches one."
    )


def locate(dataset: Dataset, starts: Sequence[Path] = ()) -> Path:
    """The folder with a pinned dataset's content: where it was, or else under its name."""
    starts = [Path.cwd(), *starts]
    names = dataset.path, dataset.name, Path(dataset.path).name
    folders = dict.fromkeys(folder for name in names for folder in _folders(name, starts))
    for folder in folders:
        if open_dataset(folder, dataset.name).content.sha256 == dataset.sha256:
            return folder
    if folders:
        raise SpecError(
            f"The dataset {dataset.name} has changed since that run. Put the original back, "
            "or train anew."
        )
    raise SpecError(
        f"The dataset {dataset.name} is not at {dataset.path}. Put a copy there, or in this folder."
    )


def _versioned(name: str, start: Path) -> list[Path]:
    root = minari_root().resolve()
    return [folder for folder in _folders(f"{name}-v0", [start]) if folder.is_relative_to(root)]


def _folders(name: str, starts: Sequence[Path]) -> list[Path]:
    found = []
    for start in (*starts, minari_root()):
        path = start / os.path.expanduser(name)  # noqa: PTH111
        # Minari's own class takes the inner folder.
        for folder in (path, *([path.parent] if path.name == DATA_FOLDER else ())):
            if os.path.isfile(folder / DATA_FOLDER / METADATA):  # noqa: PTH113
                found.append(folder.resolve())
    return found
