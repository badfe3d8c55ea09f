"""Finds the file in which VecNormalize was saved with each of a training's models."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from itertools import takewhile
from pathlib import Path
from typing import TYPE_CHECKING

from agentctl.agents.errors import SpecError
from agentctl.errors import InputError
from agentctl.exchange.interface import own_file
from agentctl.exchange.sb3_logs.discovery import MAX_DEPTH, walk
from agentctl.exchange.sb3_logs.saved_models import SavedModel, refuse_lfs_pointer
from agentctl.exchange.validation import faults_as_input_errors
from agentctl.store.records.hashes import file_hash

if TYPE_CHECKING:
    from agentctl.agents.sb3.plain.statistics import Statistics
    from agentctl.agents.sb3.plain.traces import StatisticsTrace

# A file with such a name that holds something else is damaged, and not to be passed over.
_USUAL_NAME = re.compile(r"(vec_?norm.*|normalization.*|.*_stats|^stats|^env)\.pkl$", re.IGNORECASE)
_FOLDER_OF_MODELS = re.compile(r"(\w+[_-])?(models?|checkpoints?|best|saved?|weights|agents?)")
# A pickle starts with the name of its object's class.
_HEAD_BYTES = 200


@dataclass(frozen=True)
class Choice:
    """The files of a training's statistics, by the names of its checkpoints."""

    files: Mapping[str, Path] = field(default_factory=dict)
    # If there are none: the files that cannot be told to be its own or another's, in words.
    candidates: Sequence[str] = ()
    # Whether some are from another moment of the training.
    is_shared: bool = False


class Surroundings:
    """The statistics and the models in and around the path that is imported."""

    def __init__(self, path: Path, *, looks_around: bool = True) -> None:
        self._home = (path if path.is_dir() else path.parent).resolve()
        self._depths = {self._home: MAX_DEPTH if path.is_dir() else 1}
        # As from `proj/models` to `proj/stats`.
        is_in_project = self._home.parent.is_relative_to(Path.cwd().resolve())
        if looks_around and (is_in_project or _FOLDER_OF_MODELS.fullmatch(self._home.name)):
            self._depths[self._home.parent] = 1
        self._fitting: dict[Path, dict[Path, int]] = {}

    def choose(self, models: Mapping[str, SavedModel]) -> Choice:
        """Picks each model's own statistics, or else those of its training's nearest step."""
        if not self._files:
            return Choice()
        named = {name: model.file.resolve() for name, model in models.items()}
        known = self._models | {named[name]: model for name, model in models.items()}
        learns = {model.learn for model in models.values()}
        ours = {file for file, model in known.items() if model.learn in learns}
        own = {model: file for model in sorted(ours) if (file := self._own(model, ours))}
        newest = max(named.values(), key=lambda file: known[file].step)
        if newest not in own:
            if candidates := [*self._candidates(newest, known[newest], ours)]:
                return Choice(candidates=candidates)
            if not own:
                return Choice()

        def nearest(model: Path) -> Path:
            steps = {other: abs(known[other].step - known[model].step) for other in own}
            return own.get(model) or own[min(steps, key=steps.__getitem__)]

        files = {name: nearest(model) for name, model in named.items()}
        return Choice(files, is_shared=not own.keys() >= set(named.values()))

    def _own(self, model: Path, ours: set[Path]) -> Path | None:
        """The file that suits the model better than any other does, and than another training."""
        from agentctl.agents.sb3.plain.traces import Fit

        ranks = {}
        for file in self._traces:
            if model in (fits := self._fits(file)):
                by_model = {other: (fit, _closeness(file, other)) for other, fit in fits.items()}
                # A copy of the zip is of the same training, so it is no rival.
                if all(by_model[model] > by_model[other] for other in fits.keys() - ours):
                    ranks[file] = by_model[model]
        if not ranks:
            return None
        fit, closeness = top = max(ranks.values())
        # A mere count does not outweigh a nearer file that suits no model.
        spare = (file for file in self._traces if not self._fits(file))
        if fit < Fit.PROVEN and any(_closeness(file, model) > closeness for file in spare):
            return None
        best = [file for file, rank in ranks.items() if rank == top]
        return best[0] if len(set(map(file_hash, best))) == 1 else None

    def _candidates(self, place: Path, model: SavedModel, ours: set[Path]) -> Iterator[str]:
        """Leaves out what is for other observations, or lies closer to a model that it suits."""
        for file, folder in self._files.items():
            if file not in self._traces:
                if any(file.is_relative_to(near) for near in (place.parent, self._home)):
                    _trace(folder, file)
                continue
            fits, trace = self._fits(file), self._traces[file]
            is_taken = any(
                other in ours or _closeness(file, other) > _closeness(file, place) for other in fits
            )
            if place in fits or (trace.can_scale(model.trace) and not is_taken):
                yield f"{_shown(file)} ({trace.samples:,} samples)"

    def _fits(self, file: Path) -> dict[Path, int]:
        """How well the file suits each model that it can be of."""
        from agentctl.agents.sb3.plain.traces import Fit

        if file not in self._fitting:
            trace, fits = self._traces[file], dict[Path, int]()
            # CheckpointCallback puts this word into the model's name.
            twin = file.with_name(file.name.replace("vecnormalize_", "")).with_suffix(".zip")
            is_periodic = bool(re.search(r"_vecnormalize_\d+_steps$", file.stem))
            for place, model in self._models.items():
                is_export = trace.is_made_for_export and place.parent == file.parent
                is_saved_with = is_export or (is_periodic and place == twin)
                if fit := max(trace.fit(model.trace), Fit.LIKELY if is_saved_with else Fit.NONE):
                    fits[place] = fit
            self._fitting[file] = fits
        return self._fitting[file]

    @cached_property
    def _nearby(self) -> dict[Path, Path]:
        """Returns each file near the models, with the folder in which it was looked for."""
        return {
            file: folder for folder, depth in self._depths.items() for file in walk(folder, depth)
        }

    @cached_property
    def _files(self) -> dict[Path, Path]:
        return {file: folder for file, folder in self._nearby.items() if holds_statistics(file)}

    @cached_property
    def _traces(self) -> "dict[Path, StatisticsTrace]":
        """The trace of each file of statistics that can be read.

        The others matter only to a model that finds none.
        """
        traces = {}
        for file, folder in self._files.items():
            with suppress(InputError):
                traces[file] = _trace(folder, file)
        return traces

    @cached_property
    def _models(self) -> dict[Path, SavedModel]:
        models = {}
        for file in self._nearby:
            with suppress(InputError), faults_as_input_errors(file):
                if file.suffix.lower() == ".zip" and file.is_file():
                    models[file.resolve()] = SavedModel.peek(file)
        return models


def holds_statistics(file: Path) -> bool:
    if _USUAL_NAME.search(file.name):
        return True
    if file.suffix == ".pkl" and file.is_file():
        with suppress(PermissionError), file.open("rb") as stream:
            return b"VecNormalize" in stream.read(_HEAD_BYTES)
    return False


def read_statistics(file: Path) -> "Statistics":
    from agentctl.agents.sb3.plain.statistics import Statistics

    refuse_lfs_pointer(file)
    return Statistics.read(file)


def _trace(folder: Path, file: Path) -> "StatisticsTrace":
    from agentctl.agents.sb3.plain.traces import StatisticsTrace

    with faults_as_input_errors(file):
        try:
            return StatisticsTrace(read_statistics(own_file(folder, file)).content)
        except SpecError as error:
            raise InputError(str(error)) from None


def _closeness(statistics: Path, model: Path) -> tuple[int, int, int]:
    """How many folders their paths share, and then how many words and numbers their names."""
    own, other = (set(re.findall(r"[^\W\d_]+|\d+", f.stem.lower())) for f in (statistics, model))
    # RL Zoo keeps them in a folder that is named as the zip is.
    pairs = zip(statistics.parent.parts, model.with_suffix("").parts, strict=False)
    folders = len([*takewhile(lambda pair: pair[0] == pair[1], pairs)])
    # `ppo_env.pkl` is closer to `ppo.zip` than to `ppo_best.zip`.
    return folders, len(own & other), -len(other - own) if own & other else 0


def _shown(file: Path) -> Path:
    here = Path.cwd().resolve()
    return file.relative_to(here) if file.is_relative_to(here) else file
