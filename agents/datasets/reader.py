"""Reads a Minari dataset an episode at a time, checks it, and hashes its content.

It goes through Minari's storage, and never makes the env that the dataset names.
"""

import hashlib
import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from gymnasium import Space, spaces

from agentctl.agents.envs import layouts
from agentctl.agents.errors import SpecError, describe, missing_extra

DATA_FOLDER = "data"
METADATA = "metadata.json"
# Our entry in the metadata: the run that wrote the dataset, its env, and the content's hash.
OWN_ENTRY = "agentctl"


class Episode(NamedTuple):
    """A recorded episode, which has one more observation than actions.

    A Dict's or a Tuple's parts are arrays.
    """

    observations: Any
    actions: Any
    rewards: np.ndarray
    is_terminated: bool


class Content(NamedTuple):
    sha256: str
    lengths: list[int]
    # Why nothing can learn from it, as the end of a sentence.
    fault: str | None


def minari_storage(what: str) -> Any:
    """Returns Minari's storage class, or raises that `what` needs the extra."""
    if not all(map(find_spec, ("minari", "h5py", "PIL"))):
        raise missing_extra(what, "offline")
    from minari.dataset.minari_storage import MinariStorage

    return MinariStorage


def open_dataset(folder: Path, name: str) -> "DatasetReader":
    """Returns a reader of the dataset in a folder.

    It is the same one for as long as the files stay as they are, since hashing reads them all.
    """
    files = sorted(file for file in (folder / DATA_FOLDER).rglob("*") if file.is_file())
    stats = map(Path.stat, files)
    return _reader(folder, name, tuple((s.st_size, s.st_mtime_ns, s.st_ino) for s in stats))


@lru_cache(maxsize=64)
def _reader(folder: Path, name: str, version: object) -> "DatasetReader":
    return DatasetReader(folder, name)


@dataclass
class DatasetReader:
    folder: Path
    # What messages call it.
    name: str

    def __post_init__(self) -> None:
        storage, data = minari_storage("A dataset"), self.folder / DATA_FOLDER
        try:
            self.metadata: Mapping[str, Any] = storage.read_raw_metadata(data)
            # Without them, Minari would make the env to find out.
            if not {"observation_space", "action_space"} <= self.metadata.keys():
                raise self.error("does not list its spaces, as those of Minari 0.4 and later do")
            self._storage = storage.read(data)
            self.episode_count = int(self.metadata["total_episodes"])
            self.step_count = int(self.metadata["total_steps"])
        except SpecError:
            raise
        except ImportError as error:
            # Minari reads both Arrow and Parquet with it.
            raise self.error('needs pyarrow to be read: pip install "minari[arrow]"') from error
        except Exception as error:
            raise self._unreadable(error) from error
        self.observation_space, self.dropped_keys = _arrays_of(self._storage.observation_space)
        self.action_space: Space[Any] = self._storage.action_space
        if not all(map(layouts.holds_only_arrays, (self.observation_space, self.action_space))):
            raise self.error("holds observations or actions that are no arrays, such as text")

    def error(self, problem: str) -> SpecError:
        return SpecError(f"The dataset {self.name} {problem}.")

    def episodes(self) -> Iterator[Episode]:
        index = 0
        try:
            for stored in self._storage.get_episodes(range(self.episode_count)):
                rewards = np.asarray(stored["rewards"], np.float64)
                count = rewards.size
                yield Episode(
                    _arrays(self.observation_space, stored["observations"], count + 1),
                    _arrays(self.action_space, stored["actions"], count),
                    rewards.reshape(count),
                    bool(np.any(stored["terminations"][-1:])),
                )
                index += 1
        except Exception as error:
            raise self._unreadable(error, f" at episode {index}") from error

    @cached_property
    def seeds(self) -> list[int]:
        """The seeds with which the episodes were reset, where the dataset has noted them."""
        try:
            found = self._storage.get_episode_metadata(range(self.episode_count))
            return [int(each["seed"]) for each in found if each.get("seed") is not None]
        except Exception as error:
            raise self._unreadable(error) from error

    @cached_property
    def content(self) -> Content:
        """Reads all episodes, and returns their lengths, any fault and a hash.

        The hash is of the numbers, and so survives a copy, another format and new metadata.
        """
        both = self.observation_space, self.action_space
        digest = hashlib.sha256()
        lengths, fault = [], None
        for index, episode in enumerate(self.episodes()):
            lengths.append(len(episode.rewards))
            parts = [
                *_leaves("observations", both[0], episode.observations),
                *_leaves("actions", both[1], episode.actions),
                ("rewards", None, episode.rewards),
            ]
            digest.update(bytes([episode.is_terminated]))
            for path, space, array in parts:
                stored = np.ascontiguousarray(array, array.dtype.newbyteorder("<"))
                digest.update(json.dumps([path, stored.dtype.str, stored.shape]).encode())
                digest.update(stored.data)
                if not fault and (problem := _problem(space, array)):
                    fault = f"has {problem} in the {path} of episode {index}"
        if sum(lengths) != self.step_count:
            fault = f"is half-written: it lists {self.step_count:,} steps, and has {sum(lengths):,}"
        return Content(digest.hexdigest(), lengths, fault if any(lengths) else "is empty")

    def _unreadable(self, error: Exception, where: str = "") -> SpecError:
        cause = describe(error).rstrip(".")
        return self.error(f"is damaged or half-written{where}: {cause}")


def _arrays_of(space: Space[Any]) -> tuple[Space[Any], list[str]]:
    """The space without the keys that no network could take, such as a text, and those keys."""
    parts = dict(space.spaces) if isinstance(space, spaces.Dict) else {}
    kept = [(key, part) for key, part in parts.items() if layouts.holds_only_arrays(part)]
    if not 0 < len(kept) < len(parts):
        return space, []
    return spaces.Dict(kept), [key for key in parts if key not in dict(kept)]


def _arrays(space: Space[Any], stored: Any, count: int) -> Any:
    """Returns `count` stored values as arrays, in the space's own type and order of keys."""
    if isinstance(space, spaces.Dict):
        return {key: _arrays(part, stored[key], count) for key, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(_arrays(*pair, count) for pair in zip(space, stored, strict=True))
    array, shape = np.asarray(stored), (count, *(space.shape or ()))
    if array.size != np.prod(shape) or len(array) != count:
        raise ValueError(f"expected values of the shape {shape}, and found {array.shape}")
    with np.errstate(all="ignore"):
        typed = array.astype(space.dtype, copy=False)
    if typed.dtype.kind != "f" and not np.array_equal(typed, array):
        raise ValueError(f"its space has whole numbers of type {typed.dtype}, and its data others")
    return typed.reshape(shape)


def _leaves(
    path: str, space: Space[Any], values: Any
) -> Iterator[tuple[str, Space[Any] | None, np.ndarray]]:
    parts = layouts.parts_of(space)
    if not parts:
        yield path, space, values
    for key in sorted(parts):
        yield from _leaves(f"{path}[{key!r}]", parts[key], values[key])


def _problem(space: Space[Any] | None, array: np.ndarray) -> str | None:
    if array.dtype.kind == "f":
        # Networks compute in float32.
        is_usable = np.abs(array) <= np.finfo(np.float32).max
        return None if is_usable.all() else "NaN or infinity"
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        count = space.n if isinstance(space, spaces.Discrete) else space.nvec
        is_inside = (array >= space.start) & (array < space.start + count)
        return None if is_inside.all() else f"a value outside {space}"
    return None
