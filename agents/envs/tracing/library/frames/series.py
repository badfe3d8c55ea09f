"""Stand-ins for series: a column or a row of numbers, and those that hold text or dates."""

from typing import Any

import numpy as np

from agentctl.agents.envs.tracing.boxing import StandIn
from agentctl.agents.envs.tracing.library.frames.labels import Part, is_several, whole
from agentctl.agents.envs.tracing.library.frames.primitives import loose, object_at, reduced, sealed


class Indexer(Part):
    """A stand-in for pandas' `loc`, `iloc`, `at` or `iat`. The last two only take one cell."""

    def __init__(self, part: Any, is_by_label: bool, is_for_cells: bool) -> None:
        self._s_part, self._s_is_by_label, self._s_is_for_cells = part, is_by_label, is_for_cells

    def __getitem__(self, key: Any) -> Any:
        if self._s_is_for_cells:
            return self._s_part._s_cell(key, self._s_is_by_label)
        return self._s_part._s_select(key, self._s_is_by_label)


class Labelled(Part):
    """What frames and series share. `_s_labels` are those of `index`."""

    _s_labels: Any

    def __len__(self) -> int:
        return len(self._s_labels)

    @property
    def index(self) -> Any:
        return self._s_labels

    @property
    def empty(self) -> bool:
        return len(self) == 0

    @property
    def loc(self) -> Indexer:
        return Indexer(self, True, False)

    @property
    def iloc(self) -> Indexer:
        return Indexer(self, False, False)

    @property
    def at(self) -> Indexer:
        return Indexer(self, True, True)

    @property
    def iat(self) -> Indexer:
        return Indexer(self, False, True)


class Library(StandIn):
    """How pandas is set up: whether `values` can be written, and whether Bottleneck reduces."""

    def __init__(self, is_writeable: bool, has_bottleneck: bool) -> None:
        self._s_is_writeable, self._s_has_bottleneck = is_writeable, has_bottleneck


class Series(Labelled):
    """A column or a row, for which a subclass gives `_s_at` and `_s_take`."""

    # For a row, its frame's labels and its position there.
    _s_row: Any = None

    def __getitem__(self, key: Any) -> Any:
        return self._s_select(key, self._s_labels._s_is_by_label(key))

    def __getattr__(self, name: str) -> Any:
        return self._s_at(self._s_labels._s_attribute(name))

    @property
    def shape(self) -> tuple[int]:
        return (len(self),)

    @property
    def size(self) -> int:
        return len(self)

    @property
    def name(self) -> Any:
        if self._s_row is None:
            raise NotImplementedError("uses name of pandas")
        return self._s_row[0][self._s_row[1]]

    def drop(self, labels: Any) -> Any:
        return self._s_take(self._s_labels._s_others(labels))

    def _s_cell(self, key: Any, is_by_label: bool) -> Any:
        return self._s_at(self._s_labels._s_place(key, is_by_label))

    def _s_select(self, key: Any, is_by_label: bool) -> Any:
        if is_several(key):
            return self._s_take(self._s_labels._s_places(key, is_by_label))
        return self._s_cell(key, is_by_label)


def _arithmetic(op: Any, *, is_reflected: bool = False) -> Any:
    def method(self: "Numbers", other: Any) -> "Numbers":
        mine, theirs = self._s_doubles(), self._s_operand(other)
        return self._s_with(op(theirs, mine) if is_reflected else op(mine, theirs))

    return method


class Numbers(Series):
    """A series of numbers. Unless it `is_new`, `values` is as pandas would give it, or loose."""

    def __init__(self, library: Library, values: Any, labels: Any, is_new: bool) -> None:
        self._s_library, self._s_values, self._s_labels = library, values, labels
        self._s_is_new = is_new

    @property
    def values(self) -> Any:
        is_sealed = self._s_is_new and not self._s_library._s_is_writeable
        return sealed(self._s_values) if is_sealed else self._s_values

    def to_numpy(self, dtype: Any = None) -> Any:
        is_alike = dtype is None or np.dtype(dtype) == self._s_values.dtype
        return self.values if is_alike else self._s_values.astype(floats(dtype))

    def astype(self, dtype: Any) -> "Numbers":
        values = self._s_values.astype(floats(dtype))
        if values.dtype == self._s_values.dtype:
            # Whether that is a copy depends on the version.
            return Numbers(self._s_library, loose(values), self._s_labels, False)
        return self._s_with(values)

    def tolist(self) -> Any:
        return self._s_values.tolist()

    to_list = tolist

    def __iter__(self) -> Any:
        return iter(self.tolist())

    def sum(self) -> Any:
        return self._s_reduce("sum")

    def mean(self) -> Any:
        return self._s_reduce("mean")

    def min(self) -> Any:
        return self._s_reduce("min")

    def max(self) -> Any:
        return self._s_reduce("max")

    def median(self) -> Any:
        return reduced(self._s_values, "median", {})

    def std(self, *, ddof: int = 1) -> Any:
        return reduced(self._s_values, "std", {"ddof": ddof})

    def var(self, *, ddof: int = 1) -> Any:
        return reduced(self._s_values, "var", {"ddof": ddof})

    def __neg__(self) -> "Numbers":
        return self._s_with(-self._s_doubles())

    def __abs__(self) -> "Numbers":
        return self._s_with(abs(self._s_doubles()))

    abs = __abs__
    __add__, __radd__ = _arithmetic(np.add), _arithmetic(np.add, is_reflected=True)
    __sub__, __rsub__ = _arithmetic(np.subtract), _arithmetic(np.subtract, is_reflected=True)
    __mul__, __rmul__ = _arithmetic(np.multiply), _arithmetic(np.multiply, is_reflected=True)
    __truediv__, __rtruediv__ = _arithmetic(np.divide), _arithmetic(np.divide, is_reflected=True)

    def _s_array(self, dtype: Any, copy: bool) -> Any:
        """Returns `np.array(self, dtype)`, or without `copy` what `np.asarray` does."""
        return np.array(self._s_values, dtype) if copy else self.to_numpy(dtype)

    def _s_at(self, place: int) -> Any:
        return self._s_values[place]

    def _s_take(self, places: Any) -> "Numbers":
        library, labels = self._s_library, self._s_labels._s_part(places)
        if isinstance(places, slice):
            return Numbers(library, self._s_values[places], labels, self._s_is_new)
        values = np.array([self._s_values[place] for place in places])
        # Some versions do not copy where that would change nothing.
        is_new = len(places) < len(self)
        return Numbers(library, values if is_new else loose(values), labels, is_new)

    def _s_with(self, values: Any) -> "Numbers":
        return Numbers(self._s_library, values, self._s_labels, True)

    def _s_doubles(self) -> Any:
        """Returns the values, if they are of a dtype for which pandas computes as NumPy does."""
        if self._s_values.dtype != np.float64 and self._s_values.dtype != np.int64:
            raise NotImplementedError("computes with a series of another dtype than 64 bits")
        return self._s_values

    def _s_operand(self, other: Any) -> Any:
        if isinstance(other, np.generic):
            return other.item()
        if not hasattr(other, "iloc"):
            return other if np.isscalar(other) else _like(self._s_values, other)
        mine, theirs = self._s_labels._s_key(), other._s_labels._s_key()
        if mine[0] is not theirs[0] or mine[1] != theirs[1] or mine[2] != theirs[2]:
            raise NotImplementedError("computes with two series whose labels may differ")
        return other._s_doubles()

    def _s_reduce(self, name: str) -> Any:
        values = self._s_values
        if values.dtype == np.float64 and len(values) > 0 and not self._s_library._s_has_bottleneck:
            found = getattr(values, name)()
            # pandas skips NaN. Which of the two zeros is the extreme depends on the layout.
            if (found == found) & ((found != 0) | (name == "sum") | (name == "mean")):
                return found
        return reduced(values, name, {})


def _like(values: Any, other: Any) -> Any:
    if not isinstance(other, np.ndarray) or other.ndim != 1 or len(other) != len(values):
        raise NotImplementedError("computes with a series and something of another shape")
    return other


def floats(dtype: Any) -> Any:
    """Returns a dtype of floats. For any other, pandas has rules of its own."""
    if dtype is None or (np.dtype(dtype) != np.float64 and np.dtype(dtype) != np.float32):
        raise NotImplementedError("converts a pandas object to something else than floats")
    return np.dtype(dtype)


class Objects(Series):
    """A column of text or dates. `values` is all of it, whatever part the labels are of."""

    def __init__(self, values: Any, labels: Any) -> None:
        self._s_values, self._s_labels = values, labels

    def _s_at(self, place: int) -> Any:
        return object_at(self._s_values, self._s_labels._s_start + place)

    def _s_take(self, places: Any) -> "Objects":
        return Objects(self._s_values, self._s_labels._s_part(places))


class MixedRow(Series):
    """A row that holds objects, in which each number keeps its column's type."""

    def __init__(self, source: Any, row: int, labels: Any) -> None:
        self._s_source, self._s_position, self._s_labels = source, row, labels

    @property
    def values(self) -> "MixedValues":
        return MixedValues(self)

    def to_numpy(self, dtype: Any = None) -> Any:
        return self.values if dtype is None else self._s_array(dtype, True)

    def astype(self, dtype: Any) -> Numbers:
        values = self._s_array(dtype, True)
        return Numbers(self._s_source._s_library, values, self._s_labels, True)

    def tolist(self) -> list[Any]:
        return [self._s_at(place) for place in range(len(self))]

    to_list = tolist

    def __iter__(self) -> Any:
        return iter(self.tolist())

    def _s_array(self, dtype: Any, copy: bool) -> Any:
        return np.array([float(cell) for cell in self.tolist()]).astype(floats(dtype))

    def _s_at(self, place: int) -> Any:
        return self._s_source._s_cell(self._s_position, self._s_labels._s_columns[place])

    def _s_take(self, places: Any) -> "MixedRow":
        return MixedRow(self._s_source, self._s_position, self._s_labels._s_part(places))


class MixedValues(Part):
    """The array of objects that such a row has."""

    def __init__(self, row: MixedRow) -> None:
        self._s_cells = row

    def __len__(self) -> int:
        return len(self._s_cells)

    def __iter__(self) -> Any:
        return iter(self.tolist())

    def __getitem__(self, key: Any) -> Any:
        row = self._s_cells
        return row.iloc[key].values if isinstance(key, slice) else row.iloc[whole(key)]

    def tolist(self) -> list[Any]:
        return self._s_cells.tolist()

    def astype(self, dtype: Any) -> Any:
        return self._s_array(dtype, True)

    def _s_array(self, dtype: Any, copy: bool) -> Any:
        return self._s_cells._s_array(dtype, copy)
