"""What the stand-ins are built on. The tracer takes their meaning from `calls.py`."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

# The codes of a column of text or dates, and of one with any other dtype that is no number's.
OBJECTS, UNKNOWN = "O", "x"
Columns = Sequence[int]


def loose(array: np.ndarray) -> np.ndarray:
    """Marks a copy for which pandas may have a view, with the same order of axes."""
    return array


def sealed(array: np.ndarray) -> np.ndarray:
    """Returns a copy that cannot be written."""
    array = array.copy()
    array.flags.writeable = False
    return array


def object_at(values: Any, position: int) -> Any:
    """Returns an item of an index, or of a column of text or dates."""
    return values[position]


def reduced(values: np.ndarray, name: str, options: dict[str, Any]) -> Any:
    """Returns what a method of pandas's own series gives."""
    return getattr(sys.modules["pandas"].Series(values, copy=False), name)(**options)


def takes_row_first(is_by_label: bool, is_slice: bool) -> bool:
    """Returns whether some cells of a row get the whole row's dtype in this version of pandas."""
    frame = sys.modules["pandas"].DataFrame({"a": [1], "b": [2], "c": [0.5]})
    if is_by_label:
        return bool(frame.loc[0, slice("a", "b") if is_slice else ["a", "b"]].dtype.kind == "f")
    return bool(frame.iloc[0, slice(2) if is_slice else [0, 1]].dtype.kind == "f")


@dataclass(frozen=True)
class Schema:
    """All that a path insists on about a frame's columns. Equal schemas are one object.

    Its methods are asked while tracing. `among` has the numbers of the columns in question.
    """

    names: tuple[Any, ...]
    # For each column, its dtype's character, and which of pandas's arrays holds it.
    codes: str
    blocks: tuple[int, ...]
    # Whether each column's numbers are next to each other in memory.
    is_by_column: bool

    def names_of(self, among: Columns) -> tuple[str, ...]:
        if not all(type(name) is str for name in self.names):
            raise NotImplementedError("reads the names of columns that are numbered")
        return tuple(self.names[column] for column in among)

    def place(self, among: Columns, name: Any) -> int:
        """Returns the position of the column with a name."""
        names = [self.names[column] for column in among]
        if type(name) not in (str, int) or name not in names:
            raise NotImplementedError(f"looks for a column {name!r} that is not there")
        return names.index(name)

    def attribute(self, among: Columns, name: str) -> int:
        """Returns the position of the column that an attribute stands for."""
        pandas = sys.modules["pandas"]
        is_taken = hasattr(pandas.DataFrame, name) or hasattr(pandas.Series, name)
        if is_taken or name.startswith("_") or name not in self.names:
            raise NotImplementedError(f"uses {name} of pandas")
        return self.place(among, name)

    def places(self, among: Columns, key: Any, is_by_label: bool) -> Any:
        """Returns the positions for a tuple of keys, or a slice of positions for a slice."""
        if type(key) is not slice:
            find = self.place if is_by_label else _position
            places = tuple(find(among, each) for each in key)
        elif key.step is not None:
            raise NotImplementedError("slices columns with a step")
        elif is_by_label:
            start = 0 if key.start is None else self.place(among, key.start)
            stop = len(among) if key.stop is None else self.place(among, key.stop) + 1
            places = tuple(range(start, stop))
        else:
            places = tuple(range(len(among)))[key]
        if not places or len(set(places)) < len(places):
            raise NotImplementedError("selects no column, or one twice")
        return slice(places[0], places[-1] + 1) if type(key) is slice else places

    def others(self, among: Columns, names: tuple[Any, ...]) -> tuple[int, ...]:
        """Returns the positions of the columns that do not have these names."""
        dropped = self.places(among, names, True)
        if len(dropped) == len(among):
            raise NotImplementedError("drops every column")
        return tuple(place for place in range(len(among)) if place not in dropped)

    def part(self, among: Columns, places: Any) -> tuple[int, ...]:
        return tuple(among[places] if type(places) is slice else (among[at] for at in places))

    def holds_numbers(self, column: int) -> bool:
        if self.codes[column] == UNKNOWN:
            raise NotImplementedError("reads a column that has one of pandas's own dtypes")
        return self.codes[column] != OBJECTS

    def row_type(self, among: Columns) -> Any:
        """Returns the dtype that pandas gives a row, or None if the row holds objects."""
        codes = [self.codes[column] for column in among if self.holds_numbers(column)]
        if not codes:
            raise NotImplementedError("reads a row without numbers")
        has_objects = len(codes) < len(among) or 0 < codes.count("?") < len(codes)
        return None if has_objects else np.result_type(*codes)

    def is_spread(self, among: Columns) -> bool:
        """Returns whether pandas has to copy the columns to have them in one array."""
        return len({self.blocks[column] for column in among}) > 1


def _position(among: Columns, key: Any) -> int:
    if type(key) is not int:
        raise NotImplementedError("selects columns by something else than integers")
    return range(len(among))[key]
