"""Finds the file in which VecNormalize was saved with each of a training's models."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from agentctl.errors import InputError
from agentctl.exchange.interface import own_file
from agentctl.exchange.sb3_logs.saved_models import PERIODIC, SavedModel

# A file with such a name that holds something else is damaged, and not to be passed over.
_USUAL_NAME = re.compile(r"(vec_?norm.*|normalization.*|.*_stats|^stats|^env)\.pkl$", re.IGNORECASE)
# A pickle starts with the name of its object's class.
_HEAD_BYTES = 200


def statistics_files(models: Mapping[str, SavedModel], folder: Path) -> dict[str, Path]:
    """For each model, the statistics that were saved with it, or else at the nearest step."""
    periodic, others = {}, []
    zips = [model.file for model in models.values()]
    # RL Zoo keeps them in a folder that is named as the zip is.
    places = {folder, *(file.parent for file in zips), *(file.with_suffix("") for file in zips)}
    for place in sorted(places):
        for file in statistics_in(place):
            if step := PERIODIC.search(file.stem):
                if any(_is_saved_with(file, model) for model in zips):
                    periodic[int(step[1])] = own_file(place, file)
            elif not (owners := _namesakes(file)) or not owners.isdisjoint(zips):
                others.append(own_file(place, file))
    files = {}
    for name, model in models.items():
        if model.step in periodic or (periodic and not others):
            files[name] = periodic[min(periodic, key=lambda step: abs(step - model.step))]
        elif others:
            files[name] = _likeliest(others, model.file)
    return files


def statistics_in(folder: Path) -> list[Path]:
    return sorted(filter(_holds_statistics, folder.glob("*.pkl")))


def _holds_statistics(file: Path) -> bool:
    if _USUAL_NAME.search(file.name):
        return True
    if not file.is_file():
        return False
    with file.open("rb") as stream:
        return b"VecNormalize" in stream.read(_HEAD_BYTES)


def _is_saved_with(statistics: Path, model: Path) -> bool:
    """CheckpointCallback puts this word into the model's name."""
    return statistics.with_name(statistics.stem.replace("vecnormalize_", "") + ".zip") == model


def _namesakes(statistics: Path) -> set[Path]:
    """The zips beside the file that share the most words and numbers with its name, if any."""

    def words(file: Path) -> set[str]:
        return set(re.findall(r"[^\W\d_]+|\d+", file.stem.lower()))

    own, zips = words(statistics), statistics.parent.glob("*.zip")
    # `ppo_env.pkl` is closer to `ppo.zip` than to `ppo_best.zip`.
    likeness = {f: (len(words(f) & own), -len(words(f) - own)) for f in zips if words(f) & own}
    return {file for file in likeness if likeness[file] == max(likeness.values())}


def _likeliest(files: Sequence[Path], model: Path) -> Path:
    beside = [file for file in files if file.parent == model.parent] or files
    named = [file for file in beside if model in _namesakes(file)]
    alike = named or [file for file in beside if not _namesakes(file)] or beside
    if len(alike) > 1:
        raise InputError(
            f"{model} has several files of statistics beside it: "
            f"{', '.join(file.name for file in alike)}. Name its own with --vecnormalize."
        )
    return alike[0]
