"""Products, norms and solutions of small arrays, through the loops that NumPy has for them."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.linalg import _umath_linalg

from agentctl.agents.envs.tracing import arrays, ufuncs
from agentctl.agents.envs.tracing.real_calls import call_real
from agentctl.agents.envs.tracing.scalars import FLOAT
from agentctl.agents.envs.tracing.trace import Trace, Unsupported
from agentctl.agents.envs.tracing.ufuncs import to_array
from agentctl.agents.envs.tracing.values import Array


def _floats(t: Trace, *values: Any) -> list[Array]:
    """Returns vectors and matrices in their common dtype, which has to be a float's."""
    given = [to_array(t, value) for value in values]
    dtype = np.result_type(*(array.real for array in given))
    for array in given:
        real = array.real
        # A copy in another dtype has NumPy's own layout, on which a product's order depends.
        is_known = real.ndim == 1 or (real.ndim == 2 and real.dtype == dtype)
        is_any_length = array.length is not None and not t.is_fixed(array.length) and array.base
        if dtype.kind != "f" or not (is_known and real.size) or array.is_loose or is_any_length:
            raise Unsupported("multiplies arrays of this kind")
    for array in given:
        arrays.shape_of(t, array)
    return [to_array(t, array, dtype) for array in given]


def matmul(t: Trace, left: Any, right: Any) -> Any:
    a, b = _floats(t, left, right)
    real = np.matmul(a.real, b.real)
    result = arrays.new_array(t, np.asarray(real))
    a = arrays.view(t, a, a.real[None]) if a.real.ndim == 1 else a
    b = arrays.view(t, b, b.real[:, None]) if b.real.ndim == 1 else b
    (rows, inner), columns = a.real.shape, b.real.shape[1]
    whole = arrays.view(t, result, result.real.reshape(rows, columns))
    return ufuncs.run_whole(t, np.matmul, [a, b, whole], real, [rows, inner, columns])


def _dot(t: Trace, left: Any, right: Any, /) -> Any:
    a, b = _floats(t, left, right)
    # Only for these do `dot` and `matmul` come to the same routine.
    if any(x.real.strides != (x.real.itemsize,) or x.real.size < 2 for x in (a, b)):
        raise Unsupported("multiplies arrays of this kind")
    return matmul(t, a, b)


def _norm(t: Trace, value: Any) -> Any:
    array = to_array(t, value)
    if array.real.ndim != 1:
        raise Unsupported("takes the norm of a matrix")
    array = to_array(t, array, array.real.dtype if array.real.dtype.kind == "f" else float)
    is_dense = array.real.strides == (array.real.itemsize,)
    row = array if is_dense else arrays.cast(t, array, array.real.dtype)
    try:
        square = _dot(t, row, row)
    except Unsupported:
        square = call_real(t, np.ndarray.dot, (row, row))
    return ufuncs.apply(t, np.sqrt, square)


def _solve(t: Trace, matrix: Any, vector: Any, /) -> Any:
    """A singular matrix raises the processor's flag, which leaves the step to Python."""
    a, b = _floats(t, matrix, vector)
    if (a.real.ndim, b.real.ndim, a.real.dtype) != (2, 1, FLOAT):
        raise Unsupported("solves equations of this kind")
    result = arrays.new_array(t, real := np.linalg.solve(a.real, b.real))
    return ufuncs.run_whole(t, _umath_linalg.solve1, [a, b, result], real, [len(real)])


def _cross(t: Trace, left: Any, right: Any, /) -> Array:
    vectors = _floats(t, left, right)
    if any(vector.real.shape != (3,) for vector in vectors):
        raise Unsupported("takes this cross product")
    a, b = ([*arrays.elements(t, vector)] for vector in vectors)

    def part(i: int, j: int) -> Any:
        terms = (ufuncs.apply(t, np.multiply, a[m], b[n]) for m, n in ((i, j), (j, i)))
        return ufuncs.apply(t, np.subtract, *terms)

    return to_array(t, (part(1, 2), part(2, 0), part(0, 1)))


FAST: dict[Any, Callable[..., Any]] = {
    np.dot: _dot,
    np.cross: _cross,
    np.linalg.norm: _norm,
    np.linalg.solve: _solve,
}
