"""Makes the random numbers of torch and NumPy from their generators' uniform ones."""

import math

import numpy as np

from agentctl.agents.engines.fast.compiler.kernel import kernel
from agentctl.agents.engines.fast.compiler.language import Floats, Ints, call_row, sqrt
from agentctl.agents.engines.fast.kernels.elementary import log, sine_of_turns

# torch makes normal numbers in blocks of this size, if a tensor has that many.
NORMAL_BLOCK = 16


@kernel("(n,m) (n,m)")
def box_muller(normals: Floats, uniforms: Floats) -> None:
    """Turns uniform numbers into normal ones, by the Box-Muller transform.

    In each whole block, the first half gives the radii and the second the angles.
    """
    half = NORMAL_BLOCK // 2
    for i in range(normals.shape[0]):
        for block in range(0, normals.shape[1] - NORMAL_BLOCK + 1, NORMAL_BLOCK):
            for j in range(block, block + half):
                radius = sqrt(-2 * log(1.0 - uniforms[i, j]))
                # torch rounds the angle to a float32, which is most of its error.
                turns = np.float32(math.tau) * uniforms[i, j + half] / math.tau
                normals[i, j] = radius * sine_of_turns(turns + 0.25)
                normals[i, j + half] = radius * sine_of_turns(turns)


@kernel("(n) (1)")
def append_integers(out: Ints, limit: Ints, generator: int, is_first: bool) -> None:
    """Draws as `np.random.randint(0, limit)` does, as the last digit in that base of each number.

    `generator` is the address of two words: NumPy's function for 32 random bits, and its state.
    """
    mask = 0
    while mask < limit[0] - 1:
        mask = mask << 1 | 1
    for i in range(len(out)):
        digit = limit[0] if mask else 0
        while mask and digit >= limit[0]:
            digit = call_row(generator, 0) & mask
        out[i] = digit if is_first else out[i] * limit[0] + digit
