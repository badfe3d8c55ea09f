"""Makes the stand-in of a real frame or series. Compiled steps call this after Python has run."""

import operator
import sys
import weakref
from functools import cache
from typing import Any

import numpy as np

from agentctl.agents.envs.tracing.library.frames.labels import Axis, Names, Part, Span
from agentctl.agents.envs.tracing.library.frames.primitives import OBJECTS, UNKNOWN, Schema
from agentctl.agents.envs.tracing.library.frames.series import Library, Numbers, Objects
from agentctl.agents.envs.tracing.library.frames.tables import Frame, Source

# A longer series whose labels are text is rather a column than a row.
MAX_NAMES = 1024
# By the id of a frame or a series: the parts that it was made of, and its stand-in.
_known: dict[int, tuple[list[Any], Part]] = {}


def is_pandas(value: object) -> bool:
    pandas = sys.modules.get("pandas")
    return pandas is not None and type(value) in (pandas.DataFrame, pandas.Series)


def stand_in(data: Any) -> Part:
    """Returns the stand-in of a frame or a series as it is now."""
    manager = data._mgr
    # To hold a block itself would make pandas copy it at the next write.
    parts = list(manager.axes)
    for block in manager.blocks:
        parts += block.values, block.mgr_locs
    known = _known.get(id(data))
    if known and len(parts) == len(known[0]) and all(map(operator.is_, parts, known[0])):
        return known[1]
    made = _frame(data) if data.ndim == 2 else _series(data)
    if not known:
        weakref.finalize(data, _known.pop, id(data), None)
    _known[id(data)] = parts, made
    return made


def _series(series: Any) -> Part:
    library, values = _library(), series._values
    if (code := _code(values)) == UNKNOWN:
        raise NotImplementedError("reads a series that has one of pandas's own dtypes")
    if code == OBJECTS:
        return Objects(values, _span(series.index))
    labels: Part = _span(series.index)
    if len(series) <= MAX_NAMES and series.index.inferred_type == "string":
        names = _names(series, series.index)
        schema = _shared(Schema(names, code * len(names), (0,) * len(names), True))
        labels = Names(schema, range(len(names)))
    return Numbers(library, _view(values, library), labels, False)


def _frame(frame: Any) -> Frame:
    manager, library, names = frame._mgr, _library(), _names(frame, frame.columns)
    arrays = list(map(manager.iget_values, range(len(names))))
    codes = "".join(map(_code, arrays))
    numbers = {
        at: _view(arrays[at], library)
        for at, code in enumerate(codes)
        if code not in (OBJECTS, UNKNOWN)
    }
    is_by_column = all(values.flags.c_contiguous for values in numbers.values())
    schema = _shared(Schema(names, codes, tuple(manager.blknos.tolist()), is_by_column))
    matrix = None
    if len(manager.blocks) == 1 and numbers:
        if (manager.blklocs != np.arange(len(names))).any():
            raise NotImplementedError("uses a frame whose one block has another order")
        matrix = _view(manager.blocks[0].values.T, library)
    source = Source(library, schema, dict(enumerate(arrays)) | numbers)
    return Frame(source, _span(frame.index), Names(schema, range(len(names))), matrix)


def _library() -> Library:
    probe = sys.modules["pandas"].Series([0.0]).values
    return Library(probe.flags.writeable, "bottleneck" in sys.modules)


def _names(data: Any, index: Any) -> tuple[Any, ...]:
    names = tuple(index.tolist())
    is_plain = index.inferred_type in ("string", "integer") and {*map(type, names)} <= {str, int}
    if not (names and is_plain and index.is_unique and vars(data).keys().isdisjoint(names)):
        raise NotImplementedError("uses a frame whose columns have no plain and distinct names")
    return names


@cache
def _shared(schema: Schema) -> Schema:
    return schema


def _code(values: Any) -> str:
    dtype = values.dtype
    if type(values) is np.ndarray and dtype.isnative and dtype.char in "?bBhHiIlLfdO":
        return str(dtype.char)
    is_text = isinstance(dtype, sys.modules["pandas"].StringDtype)
    is_time = type(values).__name__ in ("DatetimeArray", "TimedeltaArray")
    return OBJECTS if is_text or is_time else UNKNOWN


def _view(values: np.ndarray, library: Library) -> np.ndarray:
    view = values.view()
    if not library._s_is_writeable:
        view.flags.writeable = False
    return view


def _span(index: Any) -> Span:
    first, has_integers = None, index.dtype == np.int64
    if has_integers and len(index) and index.is_monotonic_increasing and index.is_unique:
        first = int(index[0]) if int(index[-1]) - int(index[0]) == len(index) - 1 else None
    is_by_position = has_integers or type(index) is sys.modules["pandas"].DatetimeIndex
    return Span(Axis(index, first, is_by_position), 0, len(index))
