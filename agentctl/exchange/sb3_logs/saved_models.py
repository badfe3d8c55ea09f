"""Opens the zips that SB3 saves, without reading a tensor or a pickle."""

import re
import zipfile
from dataclasses import dataclass, field
from functools import cached_property
from io import BufferedReader
from pathlib import Path
from typing import TYPE_CHECKING, Any

from agentctl.errors import InputError
from agentctl.store.records.hashes import file_hash
from agentctl.system.files import parse_json

if TYPE_CHECKING:
    from agentctl.agents.sb3.plain.traces import ModelTrace

MAX_UNPACKED_MODEL_BYTES = 8 * 10**9
MAX_UNPACKED_DATA_BYTES = 256 * 10**6
# How CheckpointCallback ends the names of its files.
PERIODIC = re.compile(r"_(\d+)_steps$")
_LFS_POINTER = b"version https://git-lfs"


@dataclass(frozen=True)
class SavedModel:
    file: Path
    # The model's attributes, as SB3 wrote them in JSON.
    data: dict[str, Any] = field(repr=False)

    @classmethod
    def read(cls, file: Path) -> "SavedModel":
        with open_archive(file, MAX_UNPACKED_MODEL_BYTES) as archive:
            if damaged := archive.testzip():
                raise InputError(f"{file} is damaged, in {damaged}. Copy it again, or remove it.")
        return cls.peek(file)

    @classmethod
    def peek(cls, file: Path) -> "SavedModel":
        """Reads it without checking its weights."""
        with open_archive(file) as archive, archive.open("data") as data:
            saved = parse_json(data.read(MAX_UNPACKED_DATA_BYTES), f"The data in {file}")
        if not (isinstance(saved, dict) and isinstance(saved.get("num_timesteps"), int)):
            raise InputError(f"{file} has no step count, so Stable-Baselines3 did not save it.")
        return cls(file, saved)

    @property
    def step(self) -> int:
        return int(self.data["num_timesteps"])

    @property
    def planned_steps(self) -> int:
        from agentctl.agents.sb3.internals import SAVED_PLANNED_STEPS

        return int(self.data.get(SAVED_PLANNED_STEPS) or self.step)

    @property
    def first_step(self) -> int:
        """The step at which its last `learn` began."""
        from agentctl.agents.sb3.internals import SAVED_FIRST_STEP

        return int(self.data.get(SAVED_FIRST_STEP) or 0)

    @property
    def started(self) -> float | None:
        """When the model's last `learn` began, in seconds. SB3 notes nanoseconds since 1.6.1."""
        time = self.data.get("start_time")
        return (time / 1e9 if time > 1e12 else float(time)) if time else None

    @property
    def learn(self) -> tuple[object, str]:
        """What the models share that one call of `learn` saved."""
        return self.data.get("start_time") or self.file.resolve(), str(self.data.get("seed"))

    @cached_property
    def trace(self) -> "ModelTrace":
        from agentctl.agents.sb3.plain.traces import ModelTrace

        return ModelTrace.of(self.data)

    @property
    def is_from_gym(self) -> bool:
        """Whether an SB3 before 2.0 saved it."""
        return "'gym." in str(self.data.get("observation_space", {}).get(":type:"))

    def open(self) -> BufferedReader:
        return self.file.open("rb")

    @cached_property
    def sha256(self) -> str:
        return file_hash(self.file)


def is_model(file: Path) -> bool:
    """Raises if the file is no zip at all."""
    with open_archive(file) as archive:
        return {"data", "policy.pth"} <= set(archive.namelist())


def open_archive(file: Path, limit: int | None = None) -> zipfile.ZipFile:
    """Opens a zip that unpacks to at most `limit` bytes."""
    try:
        archive = zipfile.ZipFile(file)
        # Tensors are zips too. Of a model that was cut short, Python opens the last whole one.
        if min((entry.header_offset for entry in archive.infolist()), default=0):
            archive.close()
            raise zipfile.BadZipFile
    except (zipfile.BadZipFile, NotImplementedError):
        refuse_lfs_pointer(file)
        raise InputError(f"{file} is cut short or damaged. Copy it again, or remove it.") from None
    if limit and sum(entry.file_size for entry in archive.infolist()) > limit:
        archive.close()
        raise InputError(f"{file} unpacks to more than {limit:,} bytes, the limit.")
    return archive


def refuse_lfs_pointer(file: Path) -> None:
    with file.open("rb") as stream:
        if stream.read(len(_LFS_POINTER)) == _LFS_POINTER:
            raise InputError(f"{file} only points to its content. Fetch that: git lfs pull")
