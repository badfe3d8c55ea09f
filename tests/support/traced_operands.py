"""Seeded operands for traced operations, each of a kind that a short text names.

`float`, `int` and `bool` are Python's, `index` is a small int, and `f4` and so on are NumPy's.
`f4[3,n]` is an array, where n is any length, and a last letter lays it out in Fortran's order, with
Steps or Reversed. `float[3]` is a list. Generators go by their class, as `Generator:PCG64`.
"""

import math
import random
import re
from typing import Any

import numpy as np

FLOATS = ["f8", "f4"]
INTEGERS = ["i8", "i4", "i2", "i1", "u4", "u2", "u1"]
DTYPES = [*FLOATS, *INTEGERS, "b1"]
NUMBERS = ["float", "int", "bool", *DTYPES]

_SIZES = [0.0, 0.5, 1.0, 1.5, 2.0, 2.5, 3.0, 0.1, 127.5, 255.5, 256.0, 1e-40, 1e-50, 5e-324, 1e-200]
_SIZES += [2.0**24 + 1, 2.0**31, 2.0**32, 2.0**53, 2.0**63, 3.4e38, 1e39, 1e200, 1.7e308, math.inf]
_EDGE_FLOATS = [sign * size for size in _SIZES for sign in (1, -1)] + [math.nan] * 3
_EDGE_INTEGERS = [0, 0, 0, 1, -1, 2, -2, 3, -3, 63, 64] + [
    sign * 2**bits + step
    for bits in (7, 8, 15, 16, 24, 31, 32, 53, 62, 63, 64)
    for sign in (1, -1)
    for step in (-1, 0, 1)
]
# Rounded to a double first, it is rounded to another float32 than directly.
_EDGE_INTEGERS.append(2**60 + 2**36 + 1)
_ARRAY = re.compile(r"(\w+)\[([\dn,]*)\]([FSR]?)")
# Operands are ordinary, of any sign and size, full of ties between zeros, or at the edges.
ORDINARY, WIDE, ZEROS, EDGES = MOODS = range(4)


def arrays(dtypes: list[str], *shapes: str) -> list[str]:
    return [dtype + shape for dtype in dtypes for shape in shapes]


def operand(kind: str, rng: random.Random, mood: int) -> Any:
    if found := _ARRAY.fullmatch(kind):
        return _array(*found.groups(), rng, mood)
    if kind == "Random":
        return random.Random(rng.getrandbits(32))
    if ":" in kind:
        outer, bits = (getattr(np.random, name) for name in kind.split(":"))
        return outer(bits(rng.getrandbits(32)))
    number = _number(kind, rng, mood)
    return _cast(number, kind)[()] if kind in DTYPES else number


def _number(kind: str, rng: random.Random, mood: int) -> Any:
    if kind == "index":
        return rng.randint(1, 2) if mood == ORDINARY else rng.randint(-7, 7)
    if kind[0] == "b":
        return rng.random() < (0.8 if mood == ORDINARY else 0.5)
    if kind[0] == "f":
        if mood in (ORDINARY, WIDE):
            return (
                rng.uniform(0.1, 3) if mood == ORDINARY else rng.gauss() * 10 ** rng.randint(-2, 3)
            )
        return rng.choice([0.0, -0.0, 0.0, -0.0, 1.0, -1.0] if mood == ZEROS else _EDGE_FLOATS)
    if mood == ORDINARY:
        return rng.randint(1, 4)
    number = rng.choice(_EDGE_INTEGERS) if mood == EDGES else rng.randint(-1, 1)
    number = rng.randint(-100, 100) if mood == WIDE else number
    if kind == "int":
        return number
    limits = np.iinfo(kind)
    return min(max(number, limits.min), limits.max)


def _cast(numbers: Any, dtype: str) -> np.ndarray:
    with np.errstate(all="ignore"):
        return np.array(numbers, dtype)


def _array(kind: str, sizes: str, layout: str, rng: random.Random, mood: int) -> Any:
    length = 5 if mood == ORDINARY else rng.choice([0, 1, 1, 2, 5, 5, 9, 40, 150])
    shape = [length if size == "n" else int(size) for size in sizes.split(",") if size]
    whole = [2 * size + 1 for size in shape] if layout == "S" else shape
    # Edges everywhere would leave nearly every step to Python.
    share = 2 / (math.prod(shape) + 1) if mood == EDGES else 1
    numbers = [
        _number(kind, rng, mood if rng.random() < share else ORDINARY)
        for _ in range(math.prod(whole))
    ]
    if kind not in DTYPES:
        return numbers
    array = _cast(numbers, kind).reshape(whole)
    array = array.copy("F" if layout == "F" else "C")
    if layout == "S":
        return array[(slice(1, None, 2),) * array.ndim]
    return array[::-1] if layout == "R" else array
