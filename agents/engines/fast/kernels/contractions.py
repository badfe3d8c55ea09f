"""Matrix products whose operands may lie anywhere, which makes them convolutions too.

The left side's number at row i and depth k is at `lefts[i] + depths[k]`, so a convolution needs no
copy of its patches. As in matrices.py, each result is one chain of multiply-adds in a fixed order.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

from agentctl.agents.engines.fast.compiler import language as ops
from agentctl.agents.engines.fast.compiler.kernel import Kernel, kernel
from agentctl.agents.engines.fast.compiler.language import (
    FLOAT_BYTES,
    LANES,
    WIDE_LANES,
    Ints,
    Vector,
    fma,
    helper,
    read,
    read_number,
    read_wide,
    write,
    write_whole,
)

# With AVX2, six rows of one vector fill the registers. With AVX-512, six of a wide one do.
TILE_ROWS = 6
# A panel of the right side stays in L1, and a block of the left one in L2.
PANEL_FLOATS, BLOCK_ROWS = 4096, 64 * TILE_ROWS
# Few rows read the right side where it is, so many of its rows at a time.
STREAMS = 8
# The columns of `groups`, which has the addresses of each product of a batch.
OUT, LEFT, RIGHT = range(3)
_SHAPES = "(g,3) (n) (n) (k) (k)"


@cache
def tiled_product(reader: Callable[[int], Vector]) -> Kernel[Any]:
    """Returns the kernel for many rows. With a wide `reader`, the result must be whole vectors.

    It starts each sum from `bias`, an address, or from what the result holds if that is 0.
    """
    lanes = ops.READS[reader]
    depth_block, panel_step = PANEL_FLOATS // lanes, lanes * FLOAT_BYTES
    get, put = (read, write) if lanes == LANES else (_read_wide, _write_wide)

    def multiply(
        groups: Ints,
        outs: Ints,
        lefts: Ints,
        depths: Ints,
        rights: Ints,
        width: int,
        right_step: int,
        bias: int,
        panel: int,
    ) -> None:
        last, unit = len(outs) - 1, FLOAT_BYTES
        for g in range(len(groups)):
            out, left, right = groups[g, OUT], groups[g, LEFT], groups[g, RIGHT]
            for top in range(0, len(outs), BLOCK_ROWS):
                for first in range(0, len(depths), depth_block):
                    block = depths[first : first + depth_block]
                    for j in range(0, width, lanes):
                        count, at = width - j, out + j * unit
                        _pack(
                            panel, panel_step, right + j * right_step, right_step, count,
                            rights[first : first + depth_block],
                        )  # fmt: skip
                        for i in range(top, min(top + BLOCK_ROWS, len(outs)), TILE_ROWS):
                            # A tile that reaches past the end does the last row several times.
                            i1, i2, i3 = min(i + 1, last), min(i + 2, last), min(i + 3, last)
                            i4, i5 = min(i + 4, last), min(i + 5, last)
                            if first or not bias:
                                s0, s1 = (
                                    get(at + outs[i], unit, count),
                                    get(at + outs[i1], unit, count),
                                )
                                s2, s3 = (
                                    get(at + outs[i2], unit, count),
                                    get(at + outs[i3], unit, count),
                                )
                                s4, s5 = (
                                    get(at + outs[i4], unit, count),
                                    get(at + outs[i5], unit, count),
                                )
                            else:
                                s0 = s1 = s2 = s3 = s4 = s5 = get(bias + j * unit, unit, count)
                            a0, a1, a2 = left + lefts[i], left + lefts[i1], left + lefts[i2]
                            a3, a4, a5 = left + lefts[i3], left + lefts[i4], left + lefts[i5]
                            for k in range(len(block)):
                                b, depth = reader(panel + k * panel_step), block[k]
                                s0 = fma(read_number(a0 + depth), b, s0)
                                s1 = fma(read_number(a1 + depth), b, s1)
                                s2 = fma(read_number(a2 + depth), b, s2)
                                s3 = fma(read_number(a3 + depth), b, s3)
                                s4 = fma(read_number(a4 + depth), b, s4)
                                s5 = fma(read_number(a5 + depth), b, s5)
                            put(s0, at + outs[i], unit, count)
                            put(s1, at + outs[i1], unit, count)
                            put(s2, at + outs[i2], unit, count)
                            put(s3, at + outs[i3], unit, count)
                            put(s4, at + outs[i4], unit, count)
                            put(s5, at + outs[i5], unit, count)

    multiply.__name__ = f"tiled_product_{lanes}"
    return kernel(_SHAPES)(multiply)


@helper
def _read_wide(address: int, stride: int, count: int) -> Vector:
    return read_wide(address)


@helper
def _write_wide(vector: Vector, address: int, stride: int, count: int) -> None:
    write_whole(vector, address)


@helper
def _pack(panel: int, panel_step: int, right: int, step: int, count: int, rows: Ints) -> None:
    """Copies some columns of the right side's rows, so that they follow each other."""
    for j in range(0, panel_step // FLOAT_BYTES, LANES):
        for k in range(len(rows)):
            vector = read(right + rows[k] + j * step, step, count - j)
            write_whole(vector, panel + k * panel_step + j * FLOAT_BYTES)


@helper
def add_products(
    out: int, left: int, right: int, outs: Ints, lefts: Ints, depths: Ints, rights: Ints, width: int
) -> None:
    """Adds the product to a few rows. The right side's rows must be contiguous."""
    wide, unit = width - width % WIDE_LANES, FLOAT_BYTES
    for first in range(0, len(depths) if wide else 0, STREAMS):
        own_depths, own_rights = depths[first : first + STREAMS], rights[first : first + STREAMS]
        for j in range(0, wide * unit, WIDE_LANES * unit):
            for i in range(len(outs)):
                sums, a = read_wide(out + outs[i] + j), left + lefts[i]
                for k in range(len(own_depths)):
                    b = read_wide(right + own_rights[k] + j)
                    sums = fma(read_number(a + own_depths[k]), b, sums)
                write_whole(sums, out + outs[i] + j)
    for j in range(wide, width, LANES):
        for i in range(len(outs)):
            at, a = out + outs[i] + j * unit, left + lefts[i]
            rest = read(at, unit, width - j)
            for k in range(len(depths)):
                columns = read(right + rights[k] + j * unit, unit, width - j)
                rest = fma(read_number(a + depths[k]), columns, rest)
            write(rest, at, unit, width - j)


@kernel(_SHAPES)
def streamed_product(
    groups: Ints, outs: Ints, lefts: Ints, depths: Ints, rights: Ints, width: int, bias: int
) -> None:
    """Computes the product that `tiled_product` does, to the bit, and sooner for a few rows."""
    for g in range(len(groups)):
        out, unit = groups[g, OUT], FLOAT_BYTES
        for i in range(len(outs) if bias else 0):
            for j in range(0, width, LANES):
                start = read(bias + j * unit, unit, width - j)
                write(start, out + outs[i] + j * unit, unit, width - j)
        add_products(out, groups[g, LEFT], groups[g, RIGHT], outs, lefts, depths, rights, width)
