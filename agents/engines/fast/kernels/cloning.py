"""The parts of the offline algorithms' losses that no other algorithm has."""

from agentctl.agents.engines.fast.compiler.kernel import kernel
from agentctl.agents.engines.fast.compiler.language import Doubles, Floats, sqrt
from agentctl.agents.engines.fast.kernels.elementary import exp
from agentctl.agents.engines.fast.kernels.logged import note


@kernel("(n) (n,1) (n,1)")
def advantage_weights(
    weights: Floats, returns: Floats, values: Floats, beta: float, max_weight: float
) -> None:
    """exp(beta * advantage / the batch's root mean square advantage), up to `max_weight`."""
    squares = 0.0
    for i in range(len(weights)):
        advantage = float(returns[i, 0]) - values[i, 0]
        squares += advantage * advantage
    scale = beta / (sqrt(squares / len(weights)) + 1e-8)
    for i in range(len(weights)):
        weights[i] = min(exp(scale * (returns[i, 0] - values[i, 0])), max_weight)


@kernel("(m) (m)")
def raise_to(values: Floats, floors: Floats) -> None:
    for j in range(len(values)):
        values[j] = floors[j] if values[j] < floors[j] else values[j]


@kernel("(n,m) (4) (n,m) (n,m) (n,1)")
def add_cloning_loss(
    grads: Floats, loss: Doubles, actions: Floats, logged: Floats, values: Floats, alpha: float
) -> None:
    """Adds the gradient of mean((actions - logged)²) to `grads`, as TD3+BC does.

    The critic's part, which is in `grads` already, is first scaled by alpha / mean |value|.
    """
    size, width = actions.shape
    magnitude = squares = 0.0
    for i in range(size):
        magnitude += abs(values[i, 0])
    scale = alpha / (magnitude / size + 1e-8)
    for i in range(size):
        for j in range(width):
            distance = actions[i, j] - logged[i, j]
            grads[i, j] = scale * grads[i, j] + distance * (2 / (size * width))
            squares += distance * distance
    note(loss, squares / (size * width))
