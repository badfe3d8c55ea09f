"""The stand-in for a frame, and for any rows and columns of one."""

from typing import Any

import numpy as np

from agentctl.agents.envs.tracing.boxing import StandIn
from agentctl.agents.envs.tracing.library.frames.labels import Names, Span, is_several
from agentctl.agents.envs.tracing.library.frames.primitives import (
    Schema,
    loose,
    object_at,
    takes_row_first,
)
from agentctl.agents.envs.tracing.library.frames.series import (
    Labelled,
    Library,
    MixedRow,
    Numbers,
    Objects,
    floats,
)


class Source(StandIn):
    """A real frame's columns by their numbers."""

    def __init__(self, library: Library, schema: Schema, columns: dict[int, Any]) -> None:
        self._s_library, self._s_schema, self._s_arrays = library, schema, columns

    def _s_cell(self, row: int, column: int) -> Any:
        values = self._s_arrays[column]
        return values[row] if self._s_schema.holds_numbers(column) else object_at(values, row)


class Frame(Labelled):
    """Some rows of some columns. `matrix` has all rows of them, if pandas takes views of that."""

    def __init__(self, source: Source, rows: Span, names: Names, matrix: Any) -> None:
        self._s_source, self._s_labels, self._s_names, self._s_matrix = source, rows, names, matrix

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, slice):
            return self._s_rows(key, self._s_labels._s_is_by_label(key))
        return self._s_columns(key, True)

    def __getattr__(self, name: str) -> Any:
        return self._s_column(self._s_names._s_attribute(name))

    def __iter__(self) -> Any:
        return iter(self._s_names)

    def __contains__(self, name: object) -> bool:
        return name in self._s_names

    @property
    def columns(self) -> Names:
        return self._s_names

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), len(self._s_names)

    @property
    def values(self) -> Any:
        return self.to_numpy()

    def to_numpy(self, dtype: Any = None) -> Any:
        source, columns = self._s_source, self._s_names._s_columns
        schema, common = source._s_schema, source._s_schema.row_type(columns)
        if common is None:
            raise NotImplementedError("takes the values of a frame that holds objects")
        dtype = common if dtype is None else floats(dtype)
        if self._s_matrix is not None:
            return np.asarray(self._s_within(self._s_matrix), dtype)
        values = np.array([self._s_within(source._s_arrays[at]) for at in columns], dtype).T
        if schema.is_spread(columns):
            return values
        if not schema.is_by_column:
            raise NotImplementedError("takes some columns of a frame that is stored by rows")
        return loose(values) if dtype == common else values

    def drop(self, labels: Any = None, *, axis: Any = 0, columns: Any = None) -> "Frame":
        if (labels is None) == (columns is None) or (columns is None and axis != 1):
            raise NotImplementedError("drops rows")
        return self._s_some(self._s_names._s_others(labels if columns is None else columns))

    def _s_array(self, dtype: Any, copy: bool) -> Any:
        return np.array(self.values, dtype) if copy else np.asarray(self.values, dtype)

    def _s_within(self, values: Any) -> Any:
        start = self._s_labels._s_start
        return values[start : start + len(self)]

    def _s_select(self, key: Any, is_by_label: bool) -> Any:
        if not isinstance(key, tuple):
            return self._s_rows(key, is_by_label)
        rows, columns = key
        is_slice = isinstance(columns, slice)
        if is_slice and columns.start is None and columns.stop is None and columns.step is None:
            return self._s_rows(rows, is_by_label)
        is_one_row = is_several(columns) and not is_several(rows)
        if is_one_row and takes_row_first(is_by_label, is_slice):
            return self._s_rows(rows, is_by_label)._s_select(columns, is_by_label)
        return self._s_columns(columns, is_by_label)._s_select(rows, is_by_label)

    def _s_cell(self, key: Any, is_by_label: bool) -> Any:
        if not isinstance(key, tuple):
            raise NotImplementedError("looks for a cell with one key")
        row, column = key
        return self._s_column(self._s_names._s_place(column, is_by_label))._s_cell(row, is_by_label)

    def _s_columns(self, key: Any, is_by_label: bool) -> Any:
        if is_several(key):
            return self._s_some(self._s_names._s_places(key, is_by_label))
        return self._s_column(self._s_names._s_place(key, is_by_label))

    def _s_some(self, places: Any) -> "Frame":
        return Frame(self._s_source, self._s_labels, self._s_names._s_part(places), None)

    def _s_column(self, place: int) -> Any:
        source, column = self._s_source, self._s_names._s_columns[place]
        if not source._s_schema.holds_numbers(column):
            return Objects(source._s_arrays[column], self._s_labels)
        values = self._s_within(source._s_arrays[column])
        return Numbers(source._s_library, values, self._s_labels, False)

    def _s_rows(self, key: Any, is_by_label: bool) -> Any:
        rows = self._s_labels
        if is_several(key):
            rows = rows._s_part(rows._s_places(key, is_by_label))
            return Frame(self._s_source, rows, self._s_names, self._s_matrix)
        place = rows._s_place(key, is_by_label)
        row = self._s_row(rows._s_start + place)
        row._s_row = rows, place
        return row

    def _s_row(self, row: int) -> Any:
        source, names = self._s_source, self._s_names
        library, schema, columns = source._s_library, source._s_schema, names._s_columns
        if self._s_matrix is not None:
            return Numbers(library, self._s_matrix[row], names, False)
        if (dtype := schema.row_type(columns)) is None:
            return MixedRow(source, row, names)
        values = np.array([source._s_arrays[column][row] for column in columns], dtype)
        is_new = schema.is_spread(columns)
        return Numbers(library, values if is_new else loose(values), names, is_new)
