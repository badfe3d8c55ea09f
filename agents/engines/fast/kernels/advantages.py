"""Generalised advantage estimation (Schulman et al., 2016)."""

import math

from agentctl.agents.engines.fast.compiler.kernel import kernel
from agentctl.agents.engines.fast.compiler.language import Doubles, Floats, Numbers, helper, sqrt
from agentctl.agents.engines.fast.kernels.elementary import exp
from agentctl.agents.errors import Diverged


def _held_nan() -> Diverged:
    return Diverged("the env's observations or rewards held NaN.")


@kernel("(steps,envs) " * 5 + "(envs)", _held_nan)
def compute_gae(
    advantages: Floats,
    returns: Floats,
    rewards: Floats,
    dones: Numbers,
    values: Floats,
    last_values: Floats,
    gamma: float,
    gae_lambda: float,
) -> bool:
    has_nan = False
    for env in range(rewards.shape[1]):
        advantage, next_value = 0.0, last_values[env]
        for step in range(rewards.shape[0] - 1, -1, -1):
            bootstrap = 0.0 if dones[step, env] else gamma * (next_value + gae_lambda * advantage)
            next_value = values[step, env]
            advantage = rewards[step, env] + bootstrap - next_value
            advantages[step, env], returns[step, env] = advantage, advantage + next_value
            has_nan |= math.isnan(advantage)
    return has_nan


@kernel("(steps,envs) " * 5 + "(envs) (steps,envs) (steps,envs)", _held_nan)
def compute_vtrace(
    advantages: Floats,
    returns: Floats,
    rewards: Floats,
    dones: Numbers,
    values: Floats,
    last_values: Floats,
    log_probs: Floats,
    sampled_log_probs: Floats,
    gamma: float,
    gae_lambda: float,
) -> bool:
    """Writes advantages and returns for an older policy, by V-trace (Espeholt et al., 2018).

    Each step counts by how much likelier the present policy makes its action, but at most fully.
    """
    has_nan = False
    for env in range(rewards.shape[1]):
        advantage, next_value = 0.0, last_values[env]
        for step in range(rewards.shape[0] - 1, -1, -1):
            bootstrap = 0.0 if dones[step, env] else gamma * (next_value + gae_lambda * advantage)
            next_value = values[step, env]
            ratio = min(exp(log_probs[step, env] - sampled_log_probs[step, env]), 1.0)
            advantage = ratio * (rewards[step, env] + bootstrap - next_value)
            advantages[step, env], returns[step, env] = advantage, advantage + next_value
            has_nan |= math.isnan(advantage)
    return has_nan


@helper
def _mean_and_squares(values: Floats, less: Floats, weight: float) -> tuple[float, float]:
    """The mean of values - weight * less, and the sum of the squared distances from it."""
    mean = squares = 0.0
    for i in range(len(values)):
        mean += values[i] - weight * less[i]
    mean /= len(values)
    for i in range(len(values)):
        distance = values[i] - weight * less[i] - mean
        squares += distance * distance
    return mean, squares


@kernel("(n)")
def normalize_advantages(advantages: Floats) -> None:
    if len(advantages) > 1:
        mean, squares = _mean_and_squares(advantages, advantages, 0.0)
        scale = 1 / (sqrt(squares / (len(advantages) - 1)) + 1e-8)
        for i in range(len(advantages)):
            advantages[i] = (advantages[i] - mean) * scale


@kernel("(1) (n) (n)")
def explained_variance(out: Doubles, values: Floats, returns: Floats) -> None:
    whole = _mean_and_squares(returns, values, 0.0)[1]
    out[0] = 1 - _mean_and_squares(returns, values, 1.0)[1] / whole if whole else math.nan
