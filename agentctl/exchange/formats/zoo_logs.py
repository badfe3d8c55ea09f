"""Reads the files of one RL Zoo log folder as plain data."""

import csv
import json
import re
import zipfile
from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from io import BufferedReader
from operator import itemgetter
from pathlib import Path
from typing import Any, NamedTuple

from agentctl.errors import InputError
from agentctl.exchange.interface import own_file
from agentctl.store.records.hashes import content_hash, file_hash
from agentctl.system.files import parse_json, parse_yaml, read_text

MAX_MONITOR_FILE_BYTES = 512 * 10**6
MAX_UNPACKED_MODEL_BYTES = 8 * 10**9
MAX_UNPACKED_DATA_BYTES = 256 * 10**6


class ZooEpisode(NamedTuple):
    step: int
    reward: float
    length: int


@dataclass(frozen=True)
class SavedModel:
    file: Path
    # The plain numbers among the attributes that SB3 wrote. The others are pickles.
    attributes: dict[str, Any]
    policy_kwargs: dict[str, Any]

    @property
    def step(self) -> int:
        return int(self.attributes["num_timesteps"])

    def open(self) -> BufferedReader:
        return self.file.open("rb")

    @cached_property
    def sha256(self) -> str:
        return file_hash(self.file)


class ZooLog:
    """One run's log folder. `settings_folder` is the inner one, which is named after the env."""

    def __init__(self, settings_folder: Path) -> None:
        self.settings_folder = settings_folder.resolve()
        self.folder = self.settings_folder.parent
        self.args, self.config = self._settings("args.yml"), self._settings("config.yml")
        self.notes: list[str] = []
        self._monitors = sorted(self.folder.glob("*monitor.csv"))
        starts = [header["t_start"] for header in map(self._header, self._monitors) if header]
        written = (self.settings_folder / "args.yml").stat().st_mtime
        self.started = float(min(starts, default=written))
        # Neither its path nor a file's time: a copy of the folder is the same run.
        self.id = content_hash([self.args, self.config, sorted(starts)])[:32]

    @property
    def command(self) -> str | None:
        file = self.settings_folder / "command.txt"
        return read_text(own_file(self.folder, file)).strip() if file.exists() else None

    @cached_property
    def models(self) -> dict[str, SavedModel]:
        """The saved models, by the names of our checkpoints."""
        names = {
            file: self.checkpoint_name(file.name) for file in sorted(self.folder.glob("*.zip"))
        }
        return {name: self._model(file) for file, name in names.items() if name}

    def checkpoint_name(self, file_name: str) -> str | None:
        if periodic := re.fullmatch(r"rl_model_(\d+)_steps\.zip", file_name):
            return f"step-{periodic[1]}"
        return {f"{self.settings_folder.name}.zip": "final", "best_model.zip": "best"}.get(
            file_name
        )

    @cached_property
    def step_count(self) -> int:
        return max([*self._episode_steps[-1:], *(m.step for m in self.models.values())], default=0)

    @property
    def seconds(self) -> float:
        return max((row[2] for file in self._monitors for row in self._rows(file)), default=0)

    def episodes_until(self, step: int) -> int:
        return bisect_right(self._episode_steps, step)

    def episodes(self) -> list[ZooEpisode]:
        """The training episodes, in the order in which they ended.

        Envs step together, which gives each one's step.
        """
        played = []
        for file in self._monitors:
            steps = 0
            for reward, length, _ in self._rows(file):
                steps += length * len(self._monitors)
                played.append(ZooEpisode(steps, reward, length))
        played.sort(key=lambda episode: episode.step)
        final = self.models.get("final")
        if final and played and played[-1].step > final.step:
            # Beneath a wrapper that skips frames, the Zoo counts frames.
            scale = final.step / played[-1].step
            return [episode._replace(step=round(episode.step * scale)) for episode in played]
        return played

    def evaluations(self) -> list[list[ZooEpisode]]:
        import numpy as np

        file = self.folder / "evaluations.npz"
        if not file.exists():
            return []
        with (
            self._archive(file, MAX_UNPACKED_DATA_BYTES),
            np.load(file, allow_pickle=False) as saved,
        ):
            columns = [saved[name].tolist() for name in ("timesteps", "results", "ep_lengths")]
        return [
            [ZooEpisode(step, *episode) for episode in zip(rewards, lengths, strict=True)]
            for step, rewards, lengths in zip(*columns, strict=True)
        ]

    @cached_property
    def _episode_steps(self) -> list[int]:
        return [episode.step for episode in self.episodes()]

    def _settings(self, name: str) -> dict[str, Any]:
        file = own_file(self.folder, self.settings_folder / name)
        settings = parse_yaml(read_text(file), file, python_tags=True)
        if not isinstance(settings, dict):
            raise InputError(f"{file} does not hold the Zoo's settings.")
        # As JSON will give it back, which has no tuples and only text for keys.
        return dict(json.loads(json.dumps(settings, default=repr)))

    def _lines(self, file: Path) -> list[str]:
        return read_text(own_file(self.folder, file), MAX_MONITOR_FILE_BYTES).splitlines(True)

    def _header(self, file: Path) -> Any:
        lines = self._lines(file)
        if lines and not lines[0].startswith("#{"):
            raise InputError(f"{file} does not begin as SB3's Monitor writes it. Use the original.")
        return parse_json(lines[0][1:], f"The first line of {file}") if lines else None

    def _rows(self, file: Path) -> Iterator[tuple[float, int, float]]:
        lines = [line for line in self._lines(file)[1:] if line.strip(", \r\n")]
        if not lines:
            return
        names = [name.strip().lower() for name in _cells(lines[0])]
        if not {*"rlt"} <= {*names}:
            raise InputError(f"{file} lacks the columns r,l,t of SB3's Monitor. Use the original.")
        pick = itemgetter(*map(names.index, "rlt"))
        for number, line in enumerate(lines[1:], start=2):
            try:
                reward, length, seconds = pick(_cells(line))
                yield float(reward), int(length.strip().removesuffix(".0")), float(seconds)
            except (ValueError, IndexError):
                if number < len(lines):
                    raise InputError(f"{file} has a row that is not r,l,t: {line!r}") from None
                self.notes.append(f"The last line of {file.name} was torn, and is left out.")

    def _archive(self, file: Path, limit: int) -> zipfile.ZipFile:
        try:
            archive = zipfile.ZipFile(own_file(self.folder, file))
        except zipfile.BadZipFile:
            raise InputError(
                f"{file} is cut short or damaged. Copy it again, or remove it."
            ) from None
        if sum(entry.file_size for entry in archive.infolist()) > limit:
            archive.close()
            raise InputError(f"{file} unpacks to more than {limit:,} bytes, the limit.")
        return archive

    def _model(self, file: Path) -> SavedModel:
        with self._archive(file, MAX_UNPACKED_MODEL_BYTES) as archive, archive.open("data") as data:
            saved = parse_json(data.read(MAX_UNPACKED_DATA_BYTES), f"The data in {file}")
        # Beside the pickle of a dict, SB3 writes its items: as JSON, or else as Python prints them.
        policy_kwargs = {
            key: re.sub(r"^<class '(.+)'>$", r"\1", value) if isinstance(value, str) else value
            for key, value in saved.get("policy_kwargs", {}).items()
            if not key.startswith(":") and key != "use_sde"
        }
        numbers = {key: value for key, value in saved.items() if isinstance(value, int | float)}
        return SavedModel(file, numbers, policy_kwargs)


def _cells(line: str) -> list[str]:
    try:
        return next(csv.reader([line], skipinitialspace=True))
    except csv.Error:
        return []
