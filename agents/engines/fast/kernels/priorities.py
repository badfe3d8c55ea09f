"""Prioritized replay: a sum tree, importance weights, and TD errors.

Node n of the tree is the sum of nodes 2n and 2n + 1. Node 1 is the root, and the second half of the
array holds the leaves. A sum is always made anew from its two parts, so it gathers no rounding, and
a tree that is rebuilt from its leaves has the same bits.

The stock engine runs the first three functions as plain Python.
"""

from agentctl.agents.engines.fast.compiler.kernel import kernel
from agentctl.agents.engines.fast.compiler.language import Doubles, Floats, Ints
from agentctl.agents.engines.fast.kernels.elementary import exp, log


@kernel("(nodes) (2)")
def sum_span(tree: Doubles, span: Ints) -> None:
    """Renews the sums above the leaves from `span[0]` to `span[1]`, both included."""
    first, last = len(tree) // 2 + span[0], len(tree) // 2 + span[1]
    while first > 1:
        first, last = first >> 1, last >> 1
        for node in range(first, last + 1):
            tree[node] = tree[2 * node] + tree[2 * node + 1]


@kernel("(nodes) (n) (n)")
def set_leaves(tree: Doubles, rows: Ints, values: Doubles) -> None:
    leaves = len(tree) // 2
    for i in range(len(rows)):
        tree[leaves + rows[i]] = values[i]
    # Level by level, so that the processor can wait for many cache misses at once.
    level = 1
    while leaves >> level:
        for i in range(len(rows)):
            node = (leaves + rows[i]) >> level
            tree[node] = tree[2 * node] + tree[2 * node + 1]
        level += 1


@kernel("(n) (nodes) (n) (1)")
def draw_rows(rows: Ints, tree: Doubles, uniforms: Doubles, rejected: Ints) -> None:
    """Draws one leaf from each of n equal parts of the total. It overwrites `uniforms`.

    Rounding can lead past the last leaf with any weight. Such a draw is rejected for that leaf.
    """
    count, leaves = len(rows), len(tree) // 2
    for i in range(count):
        rows[i], uniforms[i] = 1, (i + uniforms[i]) / count * tree[1]
    width = 1
    while width < leaves:
        for i in range(count):
            left = tree[2 * rows[i]]
            goes_right = uniforms[i] >= left
            if goes_right and tree[2 * rows[i] + 1] == 0:
                goes_right, uniforms[i] = False, left * (1 - 2.0**-52)
                rejected[0] += 1
            rows[i] = 2 * rows[i] + goes_right
            uniforms[i] -= left * goes_right
        width *= 2
    for i in range(count):
        rows[i] -= leaves


@kernel("(n) (leaves) (n) (1)")
def importance_weights(weights: Floats, leaves: Doubles, rows: Ints, beta: Doubles) -> None:
    """(N * P(row)) ** -beta, over the batch's largest. N and the total cancel."""
    lowest = leaves[rows[0]]
    for row in rows:
        lowest = min(lowest, leaves[row])
    for i in range(len(rows)):
        weights[i] = exp(beta[0] * log(lowest / leaves[rows[i]]))


@kernel("(n) (n) (1) (1)")
def to_priorities(
    values: Doubles, errors: Floats, highest: Doubles, error_sum: Doubles, alpha: float, eps: float
) -> None:
    for i in range(len(errors)):
        values[i] = exp(alpha * log(errors[i] + eps))
        highest[0] = max(highest[0], values[i])
        error_sum[0] += errors[i]


@kernel("(n) (n,m) (n,1) (n,1)")
def action_errors(errors: Floats, values: Floats, actions: Floats, targets: Floats) -> None:
    """The absolute errors of the values of the actions that were taken."""
    for i in range(len(values)):
        for j in range(values.shape[1]):
            if j == actions[i, 0]:
                errors[i] = abs(values[i, j] - targets[i, 0])


@kernel("(n) (n,m) (n,1)")
def mean_errors(errors: Floats, values: Floats, targets: Floats) -> None:
    """The mean of the critics' absolute errors."""
    for i in range(len(values)):
        total = 0.0
        for j in range(values.shape[1]):
            total += abs(values[i, j] - targets[i, 0])
        errors[i] = total / values.shape[1]


@kernel("(n,m) (n)")
def weigh_rows(grads: Floats, weights: Floats) -> None:
    for i in range(grads.shape[0]):
        for j in range(grads.shape[1]):
            grads[i, j] *= weights[i]
