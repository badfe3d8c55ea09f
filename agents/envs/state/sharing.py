"""Finds which of an owner's plain attributes share an object or memory, and makes them so again.

A captured value says nothing of identity, yet a change through one name shows through the other.
"""

import copy
import types
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
import torch

from agentctl.agents.envs.state.generators import GENERATORS
from agentctl.agents.envs.state.plain_state import (
    FUNCTIONS,
    has_parts,
    is_reference,
    parts_of,
)

_CONTAINERS = (dict, list, deque)
_LEAVES = (np.ndarray, torch.Tensor, set, *GENERATORS)
_SCALARS = frozenset({type(None), bool, int, float, str, bytes})


class Place(NamedTuple):
    """Where a mutable value is held. `holder` is None for the attribute itself."""

    attribute: str
    holder: Any
    key: Any
    value: Any


class Sharing:
    """The mutable values under some plain attributes, by path, as they are now.

    `links` gives for a path the first path of the same object. For a view, it gives the path of
    the array, and the offset and strides in it.
    """

    def __init__(
        self, attributes: Mapping[str, Any], set_attribute: Callable[[str, Any], None] | None = None
    ) -> None:
        self.places: dict[str, Place] = {}
        self.links: dict[str, list[Any]] = {}
        self._set_attribute = set_attribute
        self._paths: dict[int, str] = {}
        # The order of attributes depends on an env's history, and the paths must not.
        for name in sorted(attributes):
            if type(value := attributes[name]) not in _SCALARS:
                self._visit(name, Place(name, None, name, value))
        self._link_views()

    def replaced(self, first: Mapping[str, Place]) -> list[str]:
        """The paths of `first` that hold another object by now."""
        return [
            path
            for path, place in first.items()
            if path not in self.places or self.places[path].value is not place.value
        ]

    def fillable(self, first: Mapping[str, Place], replaced: Collection[str]) -> set[int]:
        """The ids of what to set in place, since others may hold it.

        That is what both runs have had from the start, and the cells that closures share.
        """
        paths = first.keys() - replaced - set(self.replaced(first))
        paths |= {path for path in self.links if type(self.places[path].value) is types.CellType}
        return {id(self.places[path].value) for path in paths}

    def part(self, links: Mapping[str, list[Any]]) -> None:
        """Gives a copy to each place that shares something now, but not so in `links`."""
        for path, link in self.links.items():
            if links.get(path) != link and type(self.places[path].value) is not types.CellType:
                self._set(path, _copied(self.places[path].value))

    def join(self, links: Mapping[str, list[Any]]) -> None:
        """Makes the places of `links` share what they did. Views come first there."""
        for path, link in links.items():
            if self.links.get(path) == link and len(link) > 1:
                continue
            if path not in self.places or link[0] not in self.places:
                continue
            own, shared = self.places[path].value, self.places[link[0]].value
            with suppress(TypeError, ValueError, AttributeError):
                if len(link) > 1:
                    shared = np.ndarray(own.shape, own.dtype, shared, link[1], link[2:])
                if shared is not own:
                    self._set(path, shared)

    def unlike(self, links: Mapping[str, list[Any]]) -> list[str]:
        """The attributes that do not share as `links` says."""
        paths = [path for path in self.places if self.links.get(path) != links.get(path)]
        return [self.places[path].attribute for path in paths]

    def _set(self, path: str, value: Any) -> None:
        """What a tuple or a function holds stays, and `unlike` then names it."""
        _, holder, key, _ = place = self.places[path]
        if holder is None and self._set_attribute:
            self._set_attribute(key, value)
        elif isinstance(holder, _CONTAINERS):
            holder[key] = value
        elif isinstance(holder, types.CellType):
            holder.cell_contents = value
        elif isinstance(holder, (tuple, *FUNCTIONS)):
            return
        else:
            vars(holder)[key] = value
        self.places[path] = place._replace(value=value)

    def _visit(self, path: str, place: Place, functions: tuple[int, ...] = ()) -> None:
        value = place.value
        if isinstance(value, gym.Space) or is_reference(value) or id(value) in functions:
            return
        if isinstance(value, FUNCTIONS):
            functions = (*functions, id(value))
        elif isinstance(value, (*_CONTAINERS, *_LEAVES)) or has_parts(value):
            self.places[path] = place
            if (first := self._paths.setdefault(id(value), path)) != path:
                self.links[path] = [first]
                return
        for key, part in _children(value):
            if type(part) not in _SCALARS:
                self._visit(f"{path}/{key!r}", Place(place.attribute, value, key, part), functions)

    def _link_views(self) -> None:
        by_memory = defaultdict(list)
        for path in self._paths.values():
            if isinstance(array := self.places[path].value, np.ndarray):
                base: Any = array
                while getattr(base, "base", None) is not None:
                    base = base.base
                by_memory[id(base)].append((path, array))
        views = {}
        for arrays in by_memory.values():
            whole_path, whole = max(arrays, key=lambda pair: pair[1].nbytes)
            for path, array in arrays:
                if array is not whole and np.shares_memory(array, whole):
                    offset = array.ctypes.data - whole.ctypes.data
                    views[path] = [whole_path, offset, *array.strides]
        self.links = views | self.links


def _children(value: Any) -> Iterable[tuple[Any, Any]]:
    if isinstance(value, dict):
        return value.items()
    if isinstance(value, list | tuple | deque):
        return enumerate(value)
    if isinstance(value, _LEAVES) or not has_parts(value):
        return ()
    return sorted(parts_of(value).items())


def _copied(value: Any) -> Any:
    """A copy that shares nothing mutable. Spaces, functions and references stay the same ones."""
    memo: dict[int, Any] = {}
    seen, left = set(), [value]
    while left:
        if id(part := left.pop()) in seen:
            continue
        seen.add(id(part))
        if isinstance(part, (gym.Space, *FUNCTIONS)) or is_reference(part):
            memo[id(part)] = part
        else:
            left += [child for _, child in _children(part)]
    return copy.deepcopy(value, memo)
