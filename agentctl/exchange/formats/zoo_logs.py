"""Reads the files of one RL Zoo log folder as plain data."""

import re
from functools import cached_property
from pathlib import Path

from agentctl.exchange.formats.zoo_settings import ZooSettings
from agentctl.exchange.interface import own_file
from agentctl.exchange.sb3_logs.csv_logs import Monitor
from agentctl.exchange.sb3_logs.saved_models import SavedModel
from agentctl.exchange.sb3_logs.statistics_files import Choice
from agentctl.exchange.sb3_logs.training_logs import TrainingLogs
from agentctl.store.records.hashes import content_hash
from agentctl.system.files import read_text


class ZooLog:
    """One run's log folder. `settings_folder` is the inner one, which is named after the env."""

    def __init__(self, settings_folder: Path) -> None:
        self.settings_folder = settings_folder.resolve()
        self.folder = self.settings_folder.parent
        self.settings = ZooSettings.read(self.settings_folder, self.folder)
        self.args, self.config = self.settings.args, self.settings.config
        self.notes: list[str] = []
        files = sorted(self.folder.glob("*monitor.csv"))
        self._monitors = [Monitor(own_file(self.folder, file), self.notes) for file in files]
        starts = [monitor.started for monitor in self._monitors if monitor.started is not None]
        written = (self.settings_folder / "args.yml").stat().st_mtime
        self.started = float(min(starts, default=written))
        # Neither its path nor a file's time: a copy of the folder is the same run.
        self.id = content_hash([self.args, self.config, sorted(starts)])[:32]

    @property
    def command(self) -> str | None:
        file = self.settings_folder / "command.txt"
        return read_text(own_file(self.folder, file)).strip() if file.exists() else None

    @property
    def statistics_file(self) -> Path | None:
        """The normalisation statistics that the Zoo saved last."""
        return self._optional(self.settings_folder / "vecnormalize.pkl")

    @property
    def statistics(self) -> Choice:
        """Returns each model's file of statistics: that of its own step, or else the last."""
        if not (last := self.statistics_file):
            return Choice()
        files = {
            name: self._optional(self.folder / f"rl_model_vecnormalize_{model.step}_steps.pkl")
            for name, model in self.training.models.items()
            if name != "final"
        }
        chosen = {name: files.get(name) or last for name in self.training.models}
        return Choice(chosen, is_shared=not all(files.values()))

    @cached_property
    def training(self) -> TrainingLogs:
        names = {
            file: self.checkpoint_name(file.name) for file in sorted(self.folder.glob("*.zip"))
        }
        models = {
            name: SavedModel.read(own_file(self.folder, file))
            for file, name in names.items()
            if name
        }
        return TrainingLogs(
            models,
            self._monitors,
            self._optional(self.folder / "evaluations.npz"),
            frame_skip=self.settings.frame_skip,
            planned_steps=self.settings.planned_steps,
        )

    def checkpoint_name(self, file_name: str) -> str | None:
        if periodic := re.fullmatch(r"rl_model_(\d+)_steps\.zip", file_name):
            return f"step-{periodic[1]}"
        return {f"{self.settings_folder.name}.zip": "final", "best_model.zip": "best"}.get(
            file_name
        )

    @property
    def seconds(self) -> float:
        return max((monitor.seconds for monitor in self._monitors), default=0)

    def _optional(self, file: Path) -> Path | None:
        return own_file(self.folder, file) if file.exists() else None
