"""Matrix products whose every number is one chain of fused multiply-adds, in a fixed order.

So neither the processor's vector width, nor the number of rows or threads, changes a bit.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from agentctl.agents.engines.fast.compiler import language as ops
from agentctl.agents.engines.fast.compiler.kernel import Kernel, kernel
from agentctl.agents.engines.fast.compiler.language import (
    LANES,
    WIDE_LANES,
    Doubles,
    Floats,
    Ints,
    Padded,
    Vector,
    fma,
    load,
    sqrt,
    store,
    zeros,
)
from agentctl.agents.engines.fast.compiler.target import target
from agentctl.agents.engines.fast.compiler.threads import scratch

TILE_ROWS = 4
# A dense product reads its right side once for each tile, so a panel of that has to fit L2.
MAX_PANEL_FLOATS = 2**16
# A sum over more rows than this, as a weight's gradient in a large batch, goes by blocks.
MAX_DEPTH, DEPTH_BLOCK = 512, 64
# The rows of a block of the sparse product's right side: a bit for each fits in an integer.
BLOCK_ROWS = 64


def product(out: Padded, a: Floats, b: Padded, bias: Padded | None = None) -> None:
    """out = a @ b + bias."""
    width = out.shape[1]
    bias = zeros(width) if bias is None else bias
    # Only AVX-512 has the registers for a whole tile of wide vectors.
    is_wide = target().has("avx512f") or len(out) < TILE_ROWS
    split = width - width % WIDE_LANES if is_wide else 0
    panel = max(MAX_PANEL_FLOATS // max(len(b), 1) // WIDE_LANES, 1) * WIDE_LANES
    for loader, first, end in (ops.load_wide, 0, split), (load, split, width):
        for start in range(first, end, panel):
            columns = slice(start, min(start + panel, end))
            is_deep = loader is load and len(b) > MAX_DEPTH and not len(out) % TILE_ROWS
            multiply = _deep_product if is_deep else _dense_kernel(loader)
            multiply(out[:, columns], a, b[:, columns], bias[columns])


def sparse_product(out: Padded, a: Padded, b: Padded, bias: Padded | None = None) -> None:
    """Computes `product` to the bit, and sooner if half of `a` is zero, as after a ReLU."""
    width, done = out.shape[1], 0
    bias = zeros(width) if bias is None else bias
    for loader in _sparse_loaders():
        lanes = ops.LOADS[loader]
        first, done = done, done + (width - done) // lanes * lanes
        pieces = [slice(first, done)] if done > first else []
        # Most of a vector is left. Doing some columns twice costs less than the dense product.
        if lanes == WIDE_LANES and done and width - done > lanes // 2:
            pieces.append(slice(width - lanes, width))
            done = width
        room = scratch("block", BLOCK_ROWS * lanes), np.zeros(len(a), np.int64)
        for columns in pieces:
            _sparse_kernel(loader)(out[:, columns], a, b[:, columns], bias[columns], *room)
    product(out[:, done:], a, b[:, done:], bias[done:])


def compile_for_any_size(*, is_sparse: bool) -> None:
    """Compiles every kernel for products, so that a network of other sizes compiles nothing."""
    sparse = map(_sparse_kernel, _sparse_loaders() if is_sparse else ())
    dense = _dense_kernel(load), _dense_kernel(ops.load_wide), _deep_product
    for needed in (*dense, transpose, *sparse):
        needed.compile()


def _sparse_loaders() -> list[Callable[..., Vector]]:
    return [ops.load_widest, ops.load_wide] if target().has("avx512f") else [ops.load_wide]


@cache
def _dense_kernel(loader: Callable[..., Vector]) -> Kernel[Any]:
    lanes = ops.LOADS[loader]

    def multiply(out: Padded, a: Floats, b: Padded, bias: Padded) -> None:
        rows, depth = a.shape
        tiled = rows - rows % TILE_ROWS
        for i in range(0, tiled, TILE_ROWS):
            for j in range(0, out.shape[1], lanes):
                # The sums of a tile stay in registers.
                sum0 = sum1 = sum2 = sum3 = loader(bias, j)
                for k in range(depth):
                    right = loader(b, k, j)
                    sum0, sum1 = fma(a[i, k], right, sum0), fma(a[i + 1, k], right, sum1)
                    sum2, sum3 = fma(a[i + 2, k], right, sum2), fma(a[i + 3, k], right, sum3)
                store(sum0, out, i, j)
                store(sum1, out, i + 1, j)
                store(sum2, out, i + 2, j)
                store(sum3, out, i + 3, j)
        for i in range(tiled, rows):
            for j in range(0, out.shape[1], lanes):
                sum0 = loader(bias, j)
                for k in range(depth):
                    sum0 = fma(a[i, k], loader(b, k, j), sum0)
                store(sum0, out, i, j)

    multiply.__name__ = f"product_{lanes}"
    return kernel("(n,m) (n,k) (k,m) (m)")(multiply)


@kernel("(n,m) (n,k) (k,m) (m)")
def _deep_product(out: Padded, a: Floats, b: Padded, bias: Padded) -> None:
    """The dense product of whole tiles, by blocks of its depth that stay in L1."""
    for i in range(len(out)):
        for j in range(0, out.shape[1], LANES):
            store(load(bias, j), out, i, j)
    for first in range(0, len(b), DEPTH_BLOCK):
        left, block = a[:, first : first + DEPTH_BLOCK], b[first : first + DEPTH_BLOCK]
        for i in range(0, len(out), TILE_ROWS):
            for j in range(0, out.shape[1], LANES):
                sum0, sum1 = load(out, i, j), load(out, i + 1, j)
                sum2, sum3 = load(out, i + 2, j), load(out, i + 3, j)
                for k in range(len(block)):
                    right = load(block, k, j)
                    sum0, sum1 = fma(left[i, k], right, sum0), fma(left[i + 1, k], right, sum1)
                    sum2, sum3 = fma(left[i + 2, k], right, sum2), fma(left[i + 3, k], right, sum3)
                store(sum0, out, i, j)
                store(sum1, out, i + 1, j)
                store(sum2, out, i + 2, j)
                store(sum3, out, i + 3, j)


@cache
def _sparse_kernel(loader: Callable[..., Vector]) -> Kernel[Any]:
    lanes = ops.LOADS[loader]

    def multiply(
        out: Padded, a: Padded, b: Padded, bias: Padded, block: Padded, bits: Ints
    ) -> None:
        """Multiplies `a` and `b`, and skips the zeros of `a`.

        Skipping zeros takes a load for each multiplication, so `b` is copied to L1 by blocks.
        """
        for first in range(0, a.shape[1], BLOCK_ROWS):
            count = min(BLOCK_ROWS, a.shape[1] - first)
            for i in range(len(a)):
                nonzero = 0
                for k in range(0, count, LANES):
                    nonzero |= ops.nonzero_bits(load(a, i, first + k)) << k
                bits[i] = nonzero
            for j in range(0, out.shape[1], lanes):
                for k in range(count):
                    store(loader(b, first + k, j), block, k * lanes)
                for i in range(len(a)):
                    sums, nonzero = loader(out, i, j) if first else loader(bias, j), bits[i]
                    while nonzero:
                        k = ops.lowest_bit(nonzero)
                        sums = fma(a[i, np.uint64(first + k)], loader(block, k * lanes), sums)
                        nonzero &= nonzero - 1
                    store(sums, out, i, j)

    multiply.__name__ = f"sparse_product_{lanes}"
    return kernel(f"(n,m) (n,k) (k,m) (m) ({BLOCK_ROWS * lanes}) (n)")(multiply)


@kernel("(n,m) (n,k) (m,k) (m)")
def product_by_rows(out: Floats, a: Padded, b: Padded, bias: Floats) -> None:
    """out = a @ b.T + bias. It wastes no lanes where `out` has only a few columns."""
    for i in range(out.shape[0]):
        for j in range(out.shape[1]):
            sums = ops.splat(0.0)
            for k in range(0, a.shape[1], LANES):
                sums = fma(load(a, i, k), load(b, j, k), sums)
            out[i, j] = ops.total(sums) + bias[j]


@kernel("(m) (n,m)")
def sum_rows(out: Floats, source: Floats) -> None:
    for j in range(source.shape[1]):
        column = 0.0
        for i in range(source.shape[0]):
            column += source[i, j]
        out[j] = column


@kernel("(m,n) (n,m)")
def transpose(out: Padded, source: Padded) -> None:
    for i in range(0, source.shape[0], LANES):
        for j in range(0, source.shape[1], LANES):
            ops.transpose_tile(out, source, i, j)


@kernel("(n,m) (n,m) (n,m) (n,m)")
def multiply_add(out: Padded, a: Padded, b: Padded, scale: float, c: Padded) -> None:
    """out = a * b * scale + c, number by number."""
    for i in range(out.shape[0]):
        for j in range(0, out.shape[1], LANES):
            store(fma(load(a, i, j) * load(b, i, j), scale, load(c, i, j)), out, i, j)


@kernel("(n,m)")
def orthonormalize(rows: Doubles, done: int) -> None:
    """Gram-Schmidt for the rows after the first `done`. LAPACK's QR rounds by the processor."""
    count, width = rows.shape
    for earlier in range(count):
        if earlier >= done:
            squares = 0.0
            for j in range(width):
                squares += rows[earlier, j] * rows[earlier, j]
            for j in range(width):
                rows[earlier, j] /= sqrt(squares)
        # Four rows at once, since each addition of a sum has to wait for the one before.
        for i in range(max(done, earlier + 1), count, 4):
            i1, i2, i3 = min(i + 1, count - 1), min(i + 2, count - 1), min(i + 3, count - 1)
            sum0 = sum1 = sum2 = sum3 = 0.0
            for j in range(width):
                unit = rows[earlier, j]
                sum0, sum1 = sum0 + rows[i, j] * unit, sum1 + rows[i1, j] * unit
                sum2, sum3 = sum2 + rows[i2, j] * unit, sum3 + rows[i3, j] * unit
            for j in range(width):
                unit = rows[earlier, j]
                # Where the last row stands for several, it is read before it is written.
                left = rows[i, j] - sum0 * unit, rows[i1, j] - sum1 * unit
                right = rows[i2, j] - sum2 * unit, rows[i3, j] - sum3 * unit
                rows[i, j], rows[i1, j], rows[i2, j], rows[i3, j] = *left, *right
