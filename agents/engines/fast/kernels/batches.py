"""Moves rows between buffers and batches, and turns observations into a network's inputs.

A batch is the rows whose numbers stand in `order`, from `order[start[0]]` on. Those numbers and
discrete observations may come from a file or an env, so each is checked before it is used.
"""

import math

from agentctl.agents.engines.fast.compiler.kernel import kernel
from agentctl.agents.engines.fast.compiler.language import Bytes, Floats, Ints, Numbers, helper


def _no_such_row() -> IndexError:
    return IndexError("A batch names a row that its buffer does not have.")


def _outside_space() -> ValueError:
    return ValueError("The env gave a discrete observation that is not in its observation space.")


@helper
def _are_rows(order: Ints, start: int, count: int, limit: int) -> bool:
    if start < 0 or start + count > len(order):
        return False
    is_inside = True
    for i in range(count):
        is_inside &= (order[start + i] >= 0) & (order[start + i] < limit)
    return is_inside


@kernel("(n,m) (rows,m) (ordered) (1)", _no_such_row)
def gather(batch: Numbers, buffer: Numbers, order: Ints, start: Ints) -> bool:
    first = start[0]
    if not _are_rows(order, first, len(batch), len(buffer)):
        return True
    for i in range(batch.shape[0]):
        row = order[first + i]
        for j in range(batch.shape[1]):
            batch[i, j] = buffer[row, j]
    return False


@kernel("(rows,m) (n,m) (1)", _no_such_row)
def put_rows(buffer: Numbers, batch: Numbers, start: Ints) -> bool:
    """Writes the batch into the buffer's rows from `start[0]` on."""
    first = start[0]
    if first < 0 or first + len(batch) > len(buffer):
        return True
    for i in range(batch.shape[0]):
        for j in range(batch.shape[1]):
            buffer[first + i, j] = batch[i, j]
    return False


@kernel("(n,m) (n,m)")
def copy(out: Floats, source: Floats) -> None:
    for i in range(out.shape[0]):
        for j in range(out.shape[1]):
            out[i, j] = source[i, j]


@kernel("(n,m) (n)")
def is_step_not_finite(observations: Floats, rewards: Floats) -> bool:
    is_finite = True
    for i in range(observations.shape[0]):
        is_finite &= abs(rewards[i]) < math.inf
        for j in range(observations.shape[1]):
            is_finite &= abs(observations[i, j]) < math.inf
    return not is_finite


@kernel("(n,m) (n,m) (m) (m)")
def clip_columns(out: Numbers, source: Floats, low: Numbers, high: Numbers) -> None:
    for i in range(out.shape[0]):
        for j in range(out.shape[1]):
            value = source[i, j]
            out[i, j] = low[j] if value < low[j] else high[j] if value > high[j] else value


@kernel("(1) (n) (slots)")
def count_distinct(count: Ints, rows: Ints, table: Ints) -> None:
    """Counts the different numbers in `rows`.

    `table` is room for a hash table. Its length is a power of two, above that of `rows`.
    """
    count[0], mask = 0, len(table) - 1
    for slot in range(len(table)):
        table[slot] = -1
    for row in rows:
        slot = row & mask
        while table[slot] != row and table[slot] != -1:
            slot = (slot + 1) & mask
        count[0] += table[slot] != row
        table[slot] = row


@kernel("(n) (n,m)")
def argmax(out: Numbers, values: Floats) -> None:
    for i in range(len(values)):
        best = 0
        for j in range(values.shape[1]):
            best = j if values[i, j] > values[i, best] else best
        out[i] = best


@kernel("(n,width) (n,m) (m)", _outside_space)
def encode(inputs: Floats, observations: Floats, classes: Ints) -> bool:
    """Turns observations into a network's inputs.

    A column with some `classes` becomes one-hot, and a column with 0 is copied.
    """
    for i in range(observations.shape[0]):
        column = 0
        for j in range(len(classes)):
            value, count = observations[i, j], classes[j]
            if count and not 0 <= value < count:
                return True
            for choice in range(count):
                inputs[i, column + choice] = 0
            inputs[i, column + (int(value) if count else 0)] = 1 if count else value
            column += max(count, 1)
    return False


@kernel("(n,m) (n,m) (256)")
def encode_bytes(inputs: Floats, pixels: Bytes, values: Floats) -> None:
    for i in range(inputs.shape[0]):
        for j in range(inputs.shape[1]):
            inputs[i, j] = values[pixels[i, j]]


@kernel("(n,m) (n,m)")
def add(out: Floats, source: Floats) -> None:
    for i in range(out.shape[0]):
        for j in range(out.shape[1]):
            out[i, j] += source[i, j]
