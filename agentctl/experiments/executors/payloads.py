"""Packs checkpoints and the user's modules as bytes, for machines that share no disk."""

import shutil
import sys
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from agentctl.agents.events import CheckpointSaved
from agentctl.agents.specs.training import TrainSpec
from agentctl.agents.user_code.locations import user_folders
from agentctl.errors import InputError
from agentctl.experiments.executors.messages import Assignment
from agentctl.store.types import DISPENSABLE_FILE
from agentctl.system.files import files_in

MODEL_INPUT = "input"
MAX_USER_CODE_BYTES = 100_000_000
# Contents by relative path.
Files = dict[str, bytes]


@dataclass(frozen=True)
class PackedCheckpoint:
    """A checkpoint on its way to the driver."""

    saved: CheckpointSaved
    files: Files

    @classmethod
    def pack(cls, saved: CheckpointSaved) -> Self:
        files = {name: (saved.folder / name).read_bytes() for name in saved.files}
        spent = [saved.folder]
        if "best" in saved.names:
            # The newest stays, since each later `latest` takes its files along.
            others = saved.folder.parent.glob("best-*")
            spent = [old for old in others if int(old.name.removeprefix("best-")) < saved.step]
        for folder in spent:
            shutil.rmtree(folder)
        return cls(saved, files)

    def unpack(self, run_folder: Path) -> CheckpointSaved:
        """Writes the files. The store lists them only afterwards, and so never half of them."""
        folder = run_folder / "checkpoints" / self.saved.folder.name
        write_files(folder, self.files)
        return replace(self.saved, folder=folder)


def pack_inputs(assignment: Assignment) -> Files:
    """The model input's files under MODEL_INPUT, and each other input's under its hash."""
    is_resume = isinstance(assignment.spec, TrainSpec) and assignment.spec.resume
    model = {MODEL_INPUT: assignment.checkpoint} if assignment.checkpoint else {}
    return {
        f"{name}/{path}": (folder / path).read_bytes()
        for name, folder in {**model, **assignment.inputs}.items()
        for path in files_in(folder)
        if (is_resume and name == MODEL_INPUT) or not path.endswith(DISPENSABLE_FILE)
    }


def pack_user_code() -> Files:
    """The `.py` files of the user's folders, and their packages that have been imported."""
    found = {
        file.relative_to(folder).as_posix(): file
        for folder in user_folders()
        for file in (*folder.glob("*.py"), *_imported_package_files(folder))
        if file.is_file()
    }
    if (size := sum(file.stat().st_size for file in found.values())) > MAX_USER_CODE_BYTES:
        raise InputError(
            f"Your modules and their data take {size:,} bytes, and at most "
            f"{MAX_USER_CODE_BYTES:,} are sent to a cluster. Install them on its nodes instead."
        )
    return {name: file.read_bytes() for name, file in found.items()}


def write_files(folder: Path, files: Files) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)


def _imported_package_files(folder: Path) -> Iterator[Path]:
    for package in (entry for entry in folder.iterdir() if entry.name != "agentctl"):
        if str(package) in getattr(sys.modules.get(package.name), "__path__", ()):
            for file in package.rglob("*"):
                parts = file.relative_to(package).parts
                if not any(part.startswith(".") or part == "__pycache__" for part in parts):
                    yield file
