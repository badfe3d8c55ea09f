"""The connector `normalize`, with each rounding as NumPy has it in `connectors/scaling.py`."""

from agentctl.agents.engines.fast.compiler.kernel import kernel
from agentctl.agents.engines.fast.compiler.language import Doubles, Floats, Numbers, sqrt


@kernel("(n,m) (n,m) (n) (2) (m) (m) (1)")
def learn_and_standardize(
    out: Floats,
    values: Numbers,
    is_skipped: Numbers,
    zero_and_one: Numbers,
    means: Doubles,
    variances: Doubles,
    count: Doubles,
    clip: float,
    epsilon: float,
) -> None:
    """Adds the rows that are not skipped to running statistics, and standardises all rows.

    `zero_and_one` has the type of `values`, in which NumPy sums a batch, row after row.
    """
    zero, before = zero_and_one[0], count[0]
    rows = zero
    for i in range(len(values)):
        rows += zero if is_skipped[i] else zero_and_one[1]
    total = count[0] = before + rows
    for j in range(values.shape[1]):
        mean = spread = zero
        for i in range(len(values)):
            mean += zero if is_skipped[i] else values[i, j]
        mean /= rows
        for i in range(len(values)):
            deviation = zero if is_skipped[i] else values[i, j] - mean
            spread += deviation * deviation
        delta = mean - means[j]
        squares = variances[j] * before + spread / rows * rows
        means[j] += delta * rows / total
        variances[j] = (squares + delta * delta * before * rows / total) / total
        scale = sqrt(variances[j] + epsilon)
        for i in range(len(values)):
            value = (values[i, j] - means[j]) / scale
            out[i, j] = -clip if value < -clip else clip if value > clip else value
