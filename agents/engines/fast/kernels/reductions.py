"""Sums and maxima over some axes of an array, and look-ups by index. Rows are addresses here."""

import math
from collections.abc import Callable
from typing import Any

from agentctl.agents.engines.fast.compiler import language as ops
from agentctl.agents.engines.fast.compiler.kernel import Kernel, kernel
from agentctl.agents.engines.fast.compiler.language import LANES, Ints, Vector, helper, read, write
from agentctl.agents.engines.fast.kernels.pointwise import maximum


def _reduction(name: str, neutral: float, combine: Callable[..., Vector]) -> Kernel[Any]:
    def reduce(rows: Ints, offsets: Ints, strides: Ints, width: int) -> None:
        """Reduces the source's numbers at `offsets` into each row of the result.

        `rows` has each row's address in the result and in the source.

        The vectors run along an axis that is kept, so that no layout changes a sum's order.
        """
        step = strides[1]
        for i in range(len(rows)):
            for j in range(0, width, LANES):
                found, first = ops.splat(neutral), rows[i, 1] + j * step
                for k in range(len(offsets)):
                    found = combine(found, read(first + offsets[k], step, width - j))
                write(found, rows[i, 0] + j * strides[0], strides[0], width - j)

    reduce.__name__ = name
    return kernel("(n,2) (k) (2)")(reduce)


SUM = _reduction("sum", 0.0, helper(lambda a, b: a + b))
MAX = _reduction("max", -math.inf, maximum)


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
