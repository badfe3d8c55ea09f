"""The steps of an LSTM along sequences of any lengths, which follow each other in the rows.

A row of `gates` has four blocks of units, in torch's order: input, forget, candidate and output.
All sequences take their next step together, so that the weights are read once for them.
"""

from agentctl.agents.engines.fast.compiler.kernel import kernel
from agentctl.agents.engines.fast.compiler.language import (
    FLOAT_BYTES,
    LANES,
    Floats,
    Ints,
    Vector,
    fma,
    helper,
    read,
    write,
)
from agentctl.agents.engines.fast.kernels.contractions import add_products
from agentctl.agents.engines.fast.kernels.elementary import vector_tanh
from agentctl.agents.engines.fast.kernels.pointwise import vector_sigmoid

# The columns of `rows`, which has each row's address in these arrays. The last are gradients.
GATES, LAST_HIDDEN, LAST_CELL, HIDDEN, CELL, AT_GATES, AT_HIDDEN, AT_CELL = range(8)


@kernel("(n) (ends) (n,1)")
def schedule(order: Ints, ends: Ints, begins: Floats) -> None:
    """Lists the rows by their step within their sequence. Step t has those up to `ends[t + 1]`."""
    count, step = 0, 0
    for i in range(len(order)):
        if not i or begins[i, 0]:
            order[count] = i
            count += 1
    ends[0] = 0
    while ends[step] < count:
        ends[step + 1] = count
        for place in range(ends[step], ends[step + 1]):
            following = order[place] + 1
            if following < len(order) and not begins[following, 0]:
                order[count] = following
                count += 1
        step += 1


@helper
def _get(address: int, first: int, size: int) -> Vector:
    return read(address + first * FLOAT_BYTES, FLOAT_BYTES, size - first)


@helper
def _put(vector: Vector, address: int, first: int, size: int) -> None:
    write(vector, address + first * FLOAT_BYTES, FLOAT_BYTES, size - first)


@kernel("(n,8) (n) (ends) (2,n) (size) (size,1)")
def lstm_forward(
    rows: Ints, order: Ints, ends: Ints, room: Ints, depths: Ints, weights: Ints
) -> None:
    """Runs one LSTM layer over sequences, step by step.

    `gates` comes with the inputs' share, and a sequence's first row with its last state.

    `weights` has the address of each hidden unit's row of weights.
    """
    size, step, block = len(depths), 0, len(depths) * FLOAT_BYTES
    while ends[step] < len(order):
        now = order[ends[step] : ends[step + 1]]
        for place in range(len(now)):
            i = now[place]
            room[0, place], room[1, place] = rows[i, GATES], rows[i, LAST_HIDDEN]
            for j in range(0, size if step else 0, LANES):
                _put(_get(rows[i - 1, HIDDEN], j, size), rows[i, LAST_HIDDEN], j, size)
                _put(_get(rows[i - 1, CELL], j, size), rows[i, LAST_CELL], j, size)
        add_products(
            0, 0, 0, room[0, : len(now)], room[1, : len(now)], depths, weights[:, 0], 4 * size
        )
        for i in now:
            at = rows[i, GATES]
            for j in range(0, size, LANES):
                enters = vector_sigmoid(_get(at, j, size))
                stays = vector_sigmoid(_get(at + block, j, size))
                candidate = vector_tanh(_get(at + 2 * block, j, size))
                shows = vector_sigmoid(_get(at + 3 * block, j, size))
                cell = fma(stays, _get(rows[i, LAST_CELL], j, size), enters * candidate)
                _put(enters, at, j, size)
                _put(stays, at + block, j, size)
                _put(candidate, at + 2 * block, j, size)
                _put(shows, at + 3 * block, j, size)
                _put(cell, rows[i, CELL], j, size)
                _put(shows * vector_tanh(cell), rows[i, HIDDEN], j, size)
        step += 1


@kernel("(n,8) (n) (ends) (2,n) (units) (units,1)")
def lstm_backward(
    rows: Ints, order: Ints, ends: Ints, room: Ints, depths: Ints, weights: Ints
) -> None:
    """Fills in the gradients at the gates' sums. Those at the cells have to come as zeros.

    `weights` has the address of each gate unit's row of weights.
    """
    size, steps = len(depths) // 4, 0
    block = size * FLOAT_BYTES
    while ends[steps] < len(order):
        steps += 1
    for step in range(steps - 1, -1, -1):
        now = order[ends[step] : ends[step + 1]]
        for place in range(len(now)):
            i = now[place]
            at, out = rows[i, GATES], rows[i, AT_GATES]
            for j in range(0, size, LANES):
                enters, stays = _get(at, j, size), _get(at + block, j, size)
                candidate, shows = _get(at + 2 * block, j, size), _get(at + 3 * block, j, size)
                shown, grad = (
                    vector_tanh(_get(rows[i, CELL], j, size)),
                    _get(rows[i, AT_HIDDEN], j, size),
                )
                at_cell = fma(grad * shows, 1.0 - shown * shown, _get(rows[i, AT_CELL], j, size))
                before = _get(rows[i, LAST_CELL], j, size)
                _put(at_cell * candidate * enters * (1.0 - enters), out, j, size)
                _put(at_cell * before * stays * (1.0 - stays), out + block, j, size)
                _put(at_cell * enters * (1.0 - candidate * candidate), out + 2 * block, j, size)
                _put(grad * shown * shows * (1.0 - shows), out + 3 * block, j, size)
                if step:
                    _put(at_cell * stays, rows[i - 1, AT_CELL], j, size)
            if step:
                room[0, place], room[1, place] = rows[i - 1, AT_HIDDEN], out
        if step:
            add_products(
                0, 0, 0, room[0, : len(now)], room[1, : len(now)], depths, weights[:, 0], size
            )
