"""What kernels are written with: the types of their arguments, and operations on vectors.

The functions here have no Python body. `intrinsics.py` gives each its machine code.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any, TypeVar

import numpy as np

# The floats in a vector, on every processor. LLVM spreads them over the registers that it has.
LANES = 16
WIDE_LANES, WIDEST_LANES = 64, 128
CACHE_LINE = 64
FLOAT_BYTES = 4


@dataclass(frozen=True)
class ArrayType:
    """What a kernel demands of an array. A `dtype` of None takes any, and compiles for each."""

    dtype: str | None
    is_padded: bool = False


Floats = Annotated[np.ndarray, ArrayType("float32")]
Doubles = Annotated[np.ndarray, ArrayType("float64")]
Ints = Annotated[np.ndarray, ArrayType("int64")]
Bytes = Annotated[np.ndarray, ArrayType("uint8")]
Numbers = Annotated[np.ndarray, ArrayType(None)]
# Its last axis is contiguous, and a multiple of LANES long. Only these can be read as vectors.
Padded = Annotated[np.ndarray, ArrayType("float32", is_padded=True)]
# Has + - * /, comparisons and abs. A number beside it counts as a float32 in each lane.
Vector = Any

FunctionT = TypeVar("FunctionT", bound=Callable[..., Any])
HELPERS: list[Callable[..., Any]] = []


def helper(function: FunctionT) -> FunctionT:
    """Lets kernels call the function."""
    HELPERS.append(function)
    return function


def padded(width: int) -> int:
    return -(-width // LANES) * LANES


def zeros(*shape: int) -> np.ndarray:
    """A float32 array that starts on a cache line. NumPy's own may not, and are half as fast."""
    size = math.prod(shape)
    room = np.zeros(size + CACHE_LINE, np.float32)
    start = -room.ctypes.data % CACHE_LINE // room.itemsize
    return room[start : start + size].reshape(shape)


def load(array: Padded, *index: int) -> Vector:
    """The LANES floats that start at `index`."""


def load_wide(array: Padded, *index: int) -> Vector:
    """The WIDE_LANES floats that start at `index`."""


def load_widest(array: Padded, *index: int) -> Vector:
    """The WIDEST_LANES floats that start at `index`."""


LOADS = {load: LANES, load_wide: WIDE_LANES, load_widest: WIDEST_LANES}


def store(vector: Vector, array: Padded, *index: int) -> None:
    """Writes the vector from `index` on."""


def read(address: int, stride: int, count: int) -> Vector:
    """Up to LANES floats that lie `stride` bytes apart. Lanes past `count` hold any of them."""


def read_whole(address: int) -> Vector:
    """The LANES floats from an address on."""


def read_wide(address: int) -> Vector:
    """The WIDE_LANES floats from an address on."""


READS: dict[Callable[[int], Vector], int] = {read_whole: LANES, read_wide: WIDE_LANES}


def read_number(address: int) -> Any:
    """The float at an address."""


def write(vector: Vector, address: int, stride: int, count: int) -> None:
    """Writes the first `count` lanes, or all, `stride` bytes apart."""


def write_whole(value: Vector, address: int) -> None:
    """Writes a whole vector, or a number as one float."""


def splat(number: float) -> Vector:
    """The number in each of LANES lanes."""


def fma(a: Vector, b: Vector, c: Vector) -> Vector:
    """a * b + c, rounded once, even on a processor without such an instruction."""


def where(condition: Vector, a: Vector, b: Vector) -> Vector:
    """`a` in the lanes where a comparison holds, and `b` in the others."""


def sqrt(vector: Vector) -> Vector:
    """The square root of each lane, or of a double. `math.sqrt` would call the C library."""


def power_of_two(exponents: Vector) -> Vector:
    """2 to the power of each lane, a whole number from -126 to 127."""


def total(vector: Vector) -> Any:
    """The sum of the lanes, always in the same order."""


def nonzero_bits(vector: Vector) -> Any:
    """An integer with a bit set for each lane that is not zero."""


def lowest_bit(bits: int) -> Any:
    """The position of the lowest bit that is set."""


def transpose_tile(out: Padded, source: Padded, row: int, column: int) -> None:
    """Copies LANES × LANES floats from `source[row, column]` on, mirrored, into `out`."""


def call_row(table: int, row: int) -> Any:
    """Runs a row of a table of calls, given by its address, and returns the kernel's status."""


def atomic_load(array: Ints, index: int) -> Any:
    """Reads a number that another thread may write."""


def atomic_add(array: Ints, index: int, amount: int) -> None:
    """Adds to a number that another thread may read or write."""


def compare_and_swap(array: Ints, index: int, expected: int, new: int) -> Any:
    """Writes `new` if the number is still `expected`, and returns whether it was."""


def pause() -> None:
    """Tells the processor that this thread is waiting for another."""
