"""The connectors of `connectors/scaling.py`, with each rounding as NumPy has it there."""

from agentctl.agents.engines.fast.compiler.kernel import kernel
from agentctl.agents.engines.fast.compiler.language import Doubles, Floats, Numbers, sqrt
from agentctl.agents.engines.fast.kernels.sums import pairwise_sum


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


@kernel("(n,m) (n,m) (m) (m)")
def standardize(
    out: Floats, values: Numbers, means: Doubles, deviations: Doubles, clip: float
) -> None:
    """Standardises each column by given statistics, and clips it."""
    for i in range(values.shape[0]):
        for j in range(values.shape[1]):
            value = (values[i, j] - means[j]) / deviations[j]
            out[i, j] = -clip if value < -clip else clip if value > clip else value


@kernel("(n) (n) (n) (n) (n) (2) (1)")
def learn_and_scale_rewards(
    rewards: Floats,
    env_rewards: Floats,
    returns: Doubles,
    dones: Numbers,
    room: Doubles,
    moments: Doubles,
    count: Doubles,
    gamma: float,
    clip: float,
    epsilon: float,
) -> None:
    """Scales rewards in place, and keeps the env's own. `moments` has the mean and the variance."""
    rows, before = len(rewards), count[0]
    total = count[0] = before + rows
    for i in range(rows):
        env_rewards[i] = rewards[i]
        returns[i] = room[i] = returns[i] * gamma + rewards[i]
    mean = pairwise_sum(room) / rows
    for i in range(rows):
        room[i] = (returns[i] - mean) * (returns[i] - mean)
    delta = mean - moments[0]
    squares = moments[1] * before + pairwise_sum(room) / rows * rows
    moments[0] += delta * rows / total
    moments[1] = (squares + delta * delta * before * rows / total) / total
    scale = sqrt(moments[1] + epsilon)
    for i in range(rows):
        value = rewards[i] / scale
        rewards[i] = -clip if value < -clip else clip if value > clip else value
        returns[i], dones[i] = 0.0 if dones[i] else returns[i], False
