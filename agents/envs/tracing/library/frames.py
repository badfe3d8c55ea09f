"""Stand-ins for pandas's frames and series, which read their columns' own memory.

The tracer follows these classes as it follows an env's own. What they lack stays in Python. Their
attributes have a prefix, since any other name may be that of a column.
"""

import sys
import weakref
from typing import Any

import numpy as np

from agentctl.agents.envs.tracing.boxing import StandIn

# By the id of a frame or a series: the parts that it was made of, and its stand-in.
_known: dict[int, tuple[list[Any], "_Part"]] = {}


def is_pandas(value: object) -> bool:
    pandas = sys.modules.get("pandas")
    return pandas is not None and type(value) in (pandas.DataFrame, pandas.Series)


def loose(array: np.ndarray) -> np.ndarray:
    """Tells the tracer that pandas may lay these values out otherwise."""
    return array


def stand_in(data: Any) -> "_Part":
    """Returns the stand-in of a frame or a series as it is now. Compiled steps call this too."""
    manager = data._mgr
    parts = [*manager.axes, *manager.blocks, *[block.values for block in manager.blocks]]
    known = _known.get(id(data))
    if known and len(parts) == len(known[0]) and all(map(_is_same, parts, known[0])):
        return known[1]
    if not known:
        weakref.finalize(data, _known.pop, id(data), None)
    _known[id(data)] = parts, _frame(data) if data.ndim == 2 else _series(data)
    return _known[id(data)][1]


def _is_same(a: object, b: object) -> bool:
    return a is b


def _first_label(index: Any) -> int | None:
    """Returns the first of the labels if they are consecutive integers."""
    if not len(index) or index.dtype != np.int64:
        return None
    is_range = (index.to_numpy() == np.arange(index[0], index[0] + len(index))).all()
    return int(index[0]) if is_range else None


def _numbers(series: Any) -> np.ndarray | None:
    is_numeric = isinstance(series.dtype, np.dtype) and series.dtype.kind in "fiub"
    return series.to_numpy() if is_numeric else None


def _series(series: Any) -> "Column":
    return Column(_numbers(series), _first_label(series.index))


def _frame(frame: Any) -> "Frame":
    names = tuple(frame.columns)
    if not all(type(name) is str for name in names) or len(set(names)) < len(names):
        raise NotImplementedError("uses a frame whose columns have no distinct names")
    columns = {name: _numbers(frame[name]) for name in names}
    is_numeric = all(column is not None for column in columns.values())
    is_one_block = is_numeric and len(frame._mgr.blocks) == 1
    # A block that has its columns in another order is copied.
    matrix = frame.to_numpy() if is_one_block else None
    if matrix is not None and not np.may_share_memory(matrix, frame._mgr.blocks[0].values):
        matrix = None
    taken = {*dir(type(frame)), *dir(sys.modules["pandas"].Series)}
    source = Source(columns, {name: name not in taken for name in names})
    return Frame(source, names, _first_label(frame.index), 0, len(frame), matrix, False)


class Source(StandIn):
    """A frame's columns of numbers by name, and whether each name also works as an attribute."""

    def __init__(self, columns: dict[str, Any], attributes: dict[str, bool]) -> None:
        self.columns, self.attributes = columns, attributes

    def column(self, name: Any) -> np.ndarray:
        if (values := self.columns[name]) is None:
            raise NotImplementedError("reads a column of text or dates")
        return values  # type: ignore[no-any-return]

    def common_type(self, names: tuple[str, ...]) -> Any:
        """Returns the dtype that pandas gives a row, or None if the row holds objects."""
        columns = [self.columns[name] for name in names]
        if any(column is None for column in columns):
            return None
        dtypes = [column.dtype for column in columns]
        bools = sum(dtype.kind == "b" for dtype in dtypes)
        return None if 0 < bools < len(dtypes) else np.result_type(*dtypes)

    def check_attribute(self, name: str, names: tuple[str, ...]) -> None:
        if name not in names or not self.attributes[name]:
            raise NotImplementedError(f"uses {name} of pandas")


class _Part(StandIn):
    def __getattr__(self, name: str) -> Any:
        raise NotImplementedError(f"uses {name} of pandas")

    def __bool__(self) -> bool:
        raise NotImplementedError("asks whether a pandas object is true")

    def __eq__(self, other: object) -> bool:
        raise NotImplementedError("compares a pandas object")

    __hash__ = None  # type: ignore[assignment]

    def _sum_of(self, values: np.ndarray) -> Any:
        if values.dtype != np.float64 or (total := values.sum()) != total:
            raise NotImplementedError("sums a column that has NaN, or is not of float64")
        return total

    def to_numpy(self, dtype: Any = None) -> Any:
        return self.values if dtype is None else np.asarray(self.values, dtype)

    def __array__(self) -> Any:
        return self.values

    @property
    def iloc(self) -> "Indexer":
        return Indexer(self, False)

    @property
    def loc(self) -> "Indexer":
        return Indexer(self, True)

    iat, at = iloc, loc


class Indexer(StandIn):
    def __init__(self, part: Any, is_by_label: bool) -> None:
        self.part, self.is_by_label = part, is_by_label

    def __getitem__(self, key: Any) -> Any:
        return self.part._s_select(key, self.is_by_label)


def _rows(key: Any, first: int | None, count: int, is_by_label: bool) -> Any:
    """Returns the position of a row, or the positions of the first and past the last of some."""
    if is_by_label and first is None:
        raise NotImplementedError("looks up rows by labels that are no consecutive integers")
    if isinstance(key, slice):
        if key.step is not None:
            raise NotImplementedError("slices rows with a step")
        start = 0 if key.start is None else _whole(key.start) - (first if is_by_label else 0)  # type: ignore[operator]
        stop = count if key.stop is None else _whole(key.stop) - (first - 1 if is_by_label else 0)  # type: ignore[operator]
        if not is_by_label:
            start = start + count if start < 0 else start
            stop = stop + count if stop < 0 else stop
        start = min(max(start, 0), count)
        return start, max(min(stop, count), start)
    row = _whole(key) - (first if is_by_label else 0)  # type: ignore[operator]
    row = row + count if row < 0 and not is_by_label else row
    if not 0 <= row < count:
        raise NotImplementedError("raises for a row that is not there")
    return row


def _whole(key: Any) -> int:
    if type(key) is bool or not isinstance(key, int | np.integer):
        raise NotImplementedError("selects rows by something else than integers")
    return int(key)


class Column(_Part):
    def __init__(self, values: Any, first: int | None) -> None:
        self._s_values, self._s_first = values, first

    @property
    def values(self) -> Any:
        if self._s_values is None:
            raise NotImplementedError("reads a column of text or dates")
        return self._s_values

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, key: Any) -> Any:
        return self._s_select(key, not isinstance(key, slice))

    def sum(self) -> Any:
        return self._sum_of(self.values)

    def mean(self) -> Any:
        return self._sum_of(self.values) / len(self.values)

    def _s_select(self, key: Any, is_by_label: bool) -> Any:
        first = self._s_first
        rows = _rows(key, first, len(self.values), is_by_label)
        if not isinstance(key, slice):
            return self.values[rows]
        return Column(self.values[rows[0] : rows[1]], None if first is None else first + rows[0])


class Row(_Part):
    def __init__(self, source: Source, names: Any, row: int, dtype: Any, view: Any) -> None:
        self._s_source, self._s_names, self._s_row = source, names, row
        self._s_dtype, self._s_view = dtype, view

    @property
    def values(self) -> Any:
        if self._s_view is not None:
            return self._s_view()
        if self._s_dtype is None:
            raise NotImplementedError("takes the values of a row that holds objects")
        return np.array([self[name] for name in self._s_names], self._s_dtype)

    def __len__(self) -> int:
        return len(self._s_names)

    def __getattr__(self, name: str) -> Any:
        self._s_source.check_attribute(name, self._s_names)
        return self[name]

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, list):
            return Row(self._s_source, _some(key, self._s_names), self._s_row, self._s_dtype, None)
        value = self._s_source.column(_one(key, self._s_names))[self._s_row]
        return value if self._s_dtype is None else self._s_dtype.type(value)

    def _s_select(self, key: Any, is_by_label: bool) -> Any:
        return self[key if is_by_label else self._s_names[_whole(key)]]


def _one(name: Any, names: tuple[str, ...]) -> str:
    if not isinstance(name, str) or name not in names:
        raise NotImplementedError("selects from a frame by something else than a column's name")
    return name


def _some(chosen: list[Any], names: tuple[str, ...]) -> tuple[str, ...]:
    return tuple([_one(name, names) for name in chosen])


class Frame(_Part):
    """Some rows of some columns. `matrix` has the whole frame's values, if they are one array."""

    def __init__(
        self,
        source: Source,
        names: tuple[str, ...],
        first: int | None,
        start: int,
        stop: int,
        matrix: Any,
        is_subset: bool,
    ) -> None:
        self._s_source, self._s_names, self._s_first = source, names, first
        self._s_start, self._s_stop = start, stop
        self._s_matrix, self._s_is_subset = matrix, is_subset

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), len(self._s_names)

    @property
    def values(self) -> Any:
        start, stop, source = self._s_start, self._s_stop, self._s_source
        if self._s_matrix is not None:
            return self._s_matrix[start:stop]
        if (dtype := source.common_type(self._s_names)) is None:
            raise NotImplementedError("takes the values of a frame that holds objects")
        return loose(np.array([source.column(name)[start:stop] for name in self._s_names], dtype).T)

    def __len__(self) -> int:
        return self._s_stop - self._s_start

    def __getattr__(self, name: str) -> Any:
        self._s_source.check_attribute(name, self._s_names)
        return self[name]

    def __getitem__(self, key: Any) -> Any:
        source, first, start, stop = self._s_source, self._s_first, self._s_start, self._s_stop
        if isinstance(key, slice):
            return self._s_select(key, False)
        if isinstance(key, list):
            return Frame(source, _some(key, self._s_names), first, start, stop, None, True)
        return Column(source.column(_one(key, self._s_names))[start:stop], first)

    def _s_select(self, key: Any, is_by_label: bool) -> Any:
        source, names, first, start = self._s_source, self._s_names, self._s_first, self._s_start
        if isinstance(key, tuple):
            return self._s_cells(key[0], key[1], is_by_label)
        rows, matrix = _rows(key, first, len(self), is_by_label), self._s_matrix
        if isinstance(key, slice):
            first = None if first is None else first + rows[0]
            bounds = start + rows[0], start + rows[1]
            return Frame(source, names, first, *bounds, matrix, self._s_is_subset)
        row, dtype, view = start + rows, source.common_type(names), None
        if matrix is not None:
            view = lambda: matrix[row]  # noqa: E731
        elif self._s_is_subset:
            view = lambda: loose(Row(source, names, row, dtype, None).values)  # noqa: E731
        return Row(source, names, row, dtype, view)

    def _s_cells(self, rows: Any, columns: Any, is_by_label: bool) -> Any:
        if isinstance(columns, slice) and columns == slice(None):
            return self._s_select(rows, is_by_label)
        if not is_by_label:
            columns = self._s_names[_whole(columns)]
        part = self[columns]
        if isinstance(columns, list) and not isinstance(rows, slice):
            source = self._s_source
            # Which of the two a row then has depends on the version of pandas.
            if source.common_type(part._s_names) is not source.common_type(self._s_names):
                raise NotImplementedError("takes some cells of a row of several types")
        return part._s_select(rows, is_by_label)
