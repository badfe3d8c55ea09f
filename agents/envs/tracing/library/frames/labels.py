"""The labels of rows and of columns. They find positions, and stand for `index` and `columns`."""

from typing import Any

import numpy as np

from agentctl.agents.envs.tracing.boxing import StandIn
from agentctl.agents.envs.tracing.library.frames.primitives import Columns, Schema, object_at


class Part(StandIn):
    """A stand-in that refuses what Python would otherwise do in its own way."""

    def __getattr__(self, name: str) -> Any:
        raise NotImplementedError(f"uses {name} of pandas")

    def __bool__(self) -> bool:
        raise NotImplementedError("asks whether a pandas object is true")

    def __eq__(self, other: object) -> bool:
        raise NotImplementedError("compares a pandas object")

    def __hash__(self) -> int:
        raise NotImplementedError("uses a pandas object as a key")

    def __contains__(self, item: object) -> bool:
        raise NotImplementedError("searches a pandas object")

    def __iter__(self) -> Any:
        raise NotImplementedError("goes through a pandas object")

    def __setitem__(self, key: Any, value: Any) -> None:
        raise NotImplementedError("changes a pandas object")

    def __iadd__(self, other: Any) -> Any:
        raise NotImplementedError("changes a pandas object")

    __isub__ = __imul__ = __itruediv__ = __iadd__


def is_several(key: Any) -> bool:
    return isinstance(key, (slice, list))


def whole(key: Any) -> int:
    if type(key) is bool or not isinstance(key, (int, np.integer)):
        raise NotImplementedError("selects from a pandas object by something else than integers")
    return int(key)


def _position(key: Any, count: int) -> int:
    place = whole(key)
    return _checked(place + count if place < 0 else place, count)


def _checked(place: int, count: int) -> int:
    if (place < 0) | (place >= count):
        raise NotImplementedError("looks for a row or a column that is not there")
    return place


class Axis(StandIn):
    """An index. It has a `first` label if its labels are consecutive integers."""

    def __init__(self, index: Any, first: int | None, is_sliced_by_position: bool) -> None:
        self._s_index, self._s_first = index, first
        self._s_is_sliced_by_position = is_sliced_by_position


class Span(Part):
    """The labels of `count` rows, of which the first has the position `start` on the axis."""

    def __init__(self, axis: Axis, start: int, count: int) -> None:
        self._s_axis, self._s_start, self._s_count = axis, start, count

    def __len__(self) -> int:
        return self._s_count

    def __getitem__(self, key: Any) -> Any:
        return object_at(self._s_axis._s_index, self._s_start + _position(key, self._s_count))

    def _s_offset(self, label: Any) -> int:
        if (first := self._s_axis._s_first) is None:
            raise NotImplementedError("looks up rows by labels that are no consecutive integers")
        return whole(label) - first - self._s_start

    def _s_place(self, key: Any, is_by_label: bool) -> int:
        if is_by_label:
            return _checked(self._s_offset(key), self._s_count)
        return _position(key, self._s_count)

    def _s_places(self, key: Any, is_by_label: bool) -> Any:
        if not isinstance(key, slice) or key.step is not None:
            raise NotImplementedError("selects rows with a list or a step")
        start, stop = 0, self._s_count
        if key.start is not None:
            start = self._s_bound(key.start, is_by_label, 0)
        if key.stop is not None:
            stop = self._s_bound(key.stop, is_by_label, 1)
        return slice(start, max(start, stop))

    def _s_bound(self, key: Any, is_by_label: bool, beyond: int) -> int:
        place = self._s_offset(key) + beyond if is_by_label else whole(key)
        if not is_by_label:
            place = place + self._s_count if place < 0 else place
        return min(max(place, 0), self._s_count)

    def _s_part(self, places: Any) -> "Span":
        return Span(self._s_axis, self._s_start + places.start, places.stop - places.start)

    def _s_is_by_label(self, key: Any) -> bool:
        """Returns whether plain brackets take the key for a label."""
        if isinstance(key, slice) and not self._s_axis._s_is_sliced_by_position:
            raise NotImplementedError("slices rows without loc or iloc")
        return not isinstance(key, slice)

    def _s_attribute(self, name: str) -> int:
        raise NotImplementedError(f"uses {name} of pandas")

    def _s_others(self, names: Any) -> Any:
        raise NotImplementedError("drops rows")

    def _s_key(self) -> tuple[Any, ...]:
        """Returns what is equal only for equal labels."""
        return self._s_axis, self._s_start, self._s_count


class Names(Part):
    """The labels of some columns, which are also those of a row's cells."""

    def __init__(self, schema: Schema, columns: Columns) -> None:
        self._s_schema, self._s_columns = schema, columns

    def __len__(self) -> int:
        return len(self._s_columns)

    def __iter__(self) -> Any:
        return iter(self._s_schema.names_of(self._s_columns))

    def __getitem__(self, key: Any) -> Any:
        return self._s_schema.names_of(self._s_columns)[whole(key)]

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and name in self._s_schema.names_of(self._s_columns)

    def get_loc(self, name: Any) -> int:
        return self._s_schema.place(self._s_columns, name)

    def _s_place(self, key: Any, is_by_label: bool) -> int:
        return self.get_loc(key) if is_by_label else _position(key, len(self))

    def _s_places(self, key: Any, is_by_label: bool) -> Any:
        key = key if isinstance(key, slice) else tuple(key)
        return self._s_schema.places(self._s_columns, key, is_by_label)

    def _s_part(self, places: Any) -> "Names":
        return Names(self._s_schema, self._s_schema.part(self._s_columns, places))

    def _s_is_by_label(self, key: Any) -> bool:
        return not isinstance(key, slice)

    def _s_attribute(self, name: str) -> int:
        return self._s_schema.attribute(self._s_columns, name)

    def _s_others(self, names: Any) -> Any:
        names = tuple(names) if isinstance(names, list) else (names,)
        return self._s_schema.others(self._s_columns, names)

    def _s_key(self) -> tuple[Any, ...]:
        return None, self._s_schema.names_of(self._s_columns), len(self)
