"""Sums and maxima over some axes of an array, and look-ups by index. Rows are addresses here."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from agentctl.agents.engines.fast.compiler import language as ops
from agentctl.agents.engines.fast.compiler.kernel import Kernel, kernel
from agentctl.agents.engines.fast.compiler.language import LANES, Ints, Vector, helper, read, write
from agentctl.agents.engines.fast.kernels.pointwise import maximum


class Reduction(NamedTuple):
    """Kernels whose vectors run `along` an axis that is reduced, or `across` one that is kept.

    `rows` has the addresses of the result and the source, and `offsets` what else is reduced.
    """

    along: Kernel[Any]
    across: Kernel[Any]


def _reduction(
    name: str, neutral: float, combine: Callable[..., Vector], finish: Callable[[Vector], float]
) -> Reduction:
    def along(rows: Ints, offsets: Ints, strides: Ints, width: int) -> None:
        step = strides[1]
        for i in range(len(rows)):
            found = ops.splat(neutral)
            for k in range(len(offsets)):
                for j in range(0, width, LANES):
                    given = read(rows[i, 1] + offsets[k] + j * step, step, width - j)
                    found = combine(found, ops.first_lanes(given, width - j, neutral))
            ops.write_whole(finish(found), rows[i, 0])

    def across(rows: Ints, offsets: Ints, strides: Ints, width: int) -> None:
        step = strides[1]
        for i in range(len(rows)):
            for j in range(0, width, LANES):
                found, first = ops.splat(neutral), rows[i, 1] + j * step
                for k in range(len(offsets)):
                    found = combine(found, read(first + offsets[k], step, width - j))
                write(found, rows[i, 0] + j * strides[0], strides[0], width - j)

    along.__name__, across.__name__ = f"{name}_along", f"{name}_across"
    compile_ = kernel("(n,2) (k) (2)")
    return Reduction(compile_(along), compile_(across))


@helper
def _sum(a: Vector, b: Vector) -> Vector:
    return a + b


@helper
def _highest_lane(vector: Vector) -> Any:
    highest = ops.lane(vector, 0)
    for index in range(1, LANES):
        other = ops.lane(vector, index)
        highest = other if other > highest or other != other else highest
    return highest


SUM = _reduction("sum", 0.0, _sum, ops.total)
MAX = _reduction("max", -math.inf, maximum, _highest_lane)


def _out_of_range() -> IndexError:
    return IndexError(
        "The network has looked up an index that is out of range, as in an embedding."
    )


@kernel("(n,3) (3)", _out_of_range)
def look_up(rows: Ints, strides: Ints, width: int, size: int, lowest: int, adds: bool) -> bool:
    """Copies a table's entries into rows, or if it `adds`, adds the rows to those entries.

    `rows` has the addresses of a row, of the table's first entry and of the index. `strides` are
    those within a row and within an entry, and that between entries.
    """
    own_step, step = strides[0], strides[1]
    for i in range(len(rows)):
        index = ops.read_number(rows[i, 2])
        if not lowest <= index < size:
            return True
        own, entry = rows[i, 0], rows[i, 1] + (int(index) + size * (index < 0)) * strides[2]
        for j in range(0, width, LANES):
            found = read(entry + j * step, step, width - j)
            if adds:
                found = found + read(own + j * own_step, own_step, width - j)
                write(found, entry + j * step, step, width - j)
            else:
                write(found, own + j * own_step, own_step, width - j)
    return False
