"""All that compiled steps assume about the insides of CPython and NumPy, with a test of it."""

import ctypes
import os
import sys
import sysconfig
from collections import deque
from functools import cache
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np

WORD = 8
# The offsets of fields. NUMBER is where a float or a NumPy scalar has its value.
REFERENCES, TYPE, NUMBER, SIZE, LIST_ITEMS, CELL_CONTENT = 0, 8, 16, 16, 24, 16
TUPLE_ITEMS = tuple.__basicsize__
ARRAY_DATA, ARRAY_NDIM, ARRAY_SHAPE, ARRAY_STRIDES = 16, 24, 32, 40
ARRAY_BASE, ARRAY_DTYPE, ARRAY_FLAGS = 48, 56, 64
# Two bytes: a dtype's character and its byte order.
DTYPE_CODE = 25
ALIGNED, WRITEABLE = 0x100, 0x400
# Division by zero, overflow and invalid operations, in NumPy's numbering.
FLOAT_ERRORS, UNDERFLOW = 1 | 2 | 8, 4

_NUMPY_FUNCTIONS = {
    "PyArray_NewFromDescr": ("_ARRAY_API", 94),
    "PyArray_SetBaseObject": ("_ARRAY_API", 282),
    "PyUFunc_getfperr": ("_UFUNC_API", 28),
}
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class Loop(NamedTuple):
    """The inner loop that NumPy itself runs for a ufunc. `capsule` keeps the addresses valid."""

    function: int
    context: int
    auxiliary: int
    capsule: object


def word_at(address: int) -> int:
    return ctypes.c_int64.from_address(address).value


def data_of(array: np.ndarray) -> int:
    """Returns the address of an array's first element."""
    return word_at(id(array) + ARRAY_DATA)


def dtype_code(dtype: np.dtype[Any]) -> int:
    return ctypes.c_int16.from_address(id(dtype) + DTYPE_CODE).value


@cache
def address_of(name: str) -> int:
    """Returns the address of a C function of Python, the C library or NumPy."""
    if name in _NUMPY_FUNCTIONS:
        table, index = _NUMPY_FUNCTIONS[name]
        capsule = getattr(import_module("numpy._core._multiarray_umath"), table)
        return word_at(_capsule_pointer(capsule, None) + WORD * index)
    library: Any = ctypes.pythonapi
    if name.startswith("random_"):
        library = ctypes.CDLL(import_module("numpy.random._generator").__file__)
    return ctypes.cast(getattr(library, name), ctypes.c_void_p).value or 0


@cache
def loop_of(ufunc: Any, dtypes: tuple[np.dtype[Any], ...]) -> Loop:
    """Returns the loop for inputs of those dtypes, through NumPy's interface for compilers."""
    _, capsule = ufunc._resolve_dtypes_and_context((*dtypes, None))
    ufunc._get_strided_loop(capsule)
    # The name has the layout's version, so another layout raises.
    fields = _capsule_pointer(capsule, b"numpy_1.24_ufunc_call_info")
    return Loop(word_at(fields), word_at(fields + WORD), word_at(fields + 2 * WORD), capsule)


@cache
def obstacle() -> str | None:
    """Returns why no env can be compiled on this system, if that is so."""
    is_usual = sys.implementation.name == "cpython" and object.__basicsize__ == 2 * WORD
    if not is_usual or os.name != "posix" or sysconfig.get_config_var("Py_GIL_DISABLED"):
        return "compiling needs a 64-bit CPython with the GIL, on Linux or macOS"
    try:
        import_module("llvmlite.binding")
    except (ImportError, OSError):
        return "compiling needs llvmlite, which comes with Numba (pip install numba)"
    try:
        is_known = all(word_at(address) == value for address, value in _known_words())
        is_known = is_known and _has_known_functions()
    except (ArithmeticError, AttributeError, ImportError, OSError, TypeError, ValueError):
        is_known = False
    return None if is_known else "the insides of this Python or NumPy are not as expected"


def _known_words() -> Any:
    """Yields addresses with the words that they must hold, each once those before have held."""
    item, array = object(), np.zeros((3, 5))
    numbers, row, queue = [2.0, np.float64(2.0)], [item], deque([1, 2, 3])
    pair, cell = (row, item), (lambda: item).__closure__[0]  # type: ignore[index]
    yield from ((id(number) + NUMBER, 1 << 62) for number in numbers)
    yield from ((id(each) + SIZE, len(each)) for each in (row, queue, pair))
    yield id(row) + TYPE, id(list)
    yield word_at(id(row) + LIST_ITEMS), id(item)
    yield id(pair) + TUPLE_ITEMS + WORD, id(item)
    yield id(cell) + CELL_CONTENT, id(item)
    yield id(array) + ARRAY_DATA, array.ctypes.data
    yield id(array) + ARRAY_DTYPE, id(array.dtype)
    yield id(view := array[1:]) + ARRAY_BASE, id(array)
    yield id(view) + REFERENCES, 1
    yield word_at(id(array) + ARRAY_SHAPE) + WORD, 5
    yield word_at(id(array) + ARRAY_STRIDES), 5 * WORD


def _has_known_functions() -> bool:
    array = np.zeros((3, 5))
    ndim, flags = (ctypes.c_int.from_address(id(array) + at) for at in (ARRAY_NDIM, ARRAY_FLAGS))
    code = dtype_code(array.dtype).to_bytes(2, sys.byteorder)
    names = (*_NUMPY_FUNCTIONS, "_PyType_Lookup", "PyObject_Vectorcall", "pow", "powf")
    return (
        (ndim.value, flags.value, code) == (2, array.flags.num, b"d=")
        and np.__version__.startswith("2.")
        and all(map(address_of, names))
        and bool(loop_of(np.add, (array.dtype,) * 2).function)
    )
