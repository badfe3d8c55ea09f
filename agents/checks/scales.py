"""The sizes of observations, actions and rewards that SB3's networks can learn from.

Both an env's play and a run's records are held to these. Gymnasium's classic-control, Box2D and
MuJoCo envs lie within them.
"""

from agentctl.agents.checks.findings import Fault, Settings, figure, has_connector
from agentctl.agents.specs.algorithms import ALGORITHMS

# Of the mean absolute value of one input. A new tanh layer is flat long before.
MAX_INPUT = 75.0
# Of the deviation of the input that varies most.
MIN_INPUT_SPREAD = 0.02
# Of discounted returns, which the critic has to reach in steps of about its learning rate.
MAX_RETURN, MIN_RETURN = 5_000.0, 0.05
# Of the mean absolute reward of a step, which tells more where episodes are short.
MAX_REWARD = 200.0
# A new Gaussian policy has a deviation of 1, and so explores about this far from 0.
EXPLORED = 2.5
MIN_EXPLORED_SHARE, MIN_ACTION_WIDTH = 0.3, 0.25


def input_fault(evidence: str, settings: Settings, *, can_normalize: bool = True) -> Fault:
    evidence += " A network learns from inputs of about 1."
    if can_normalize and not has_connector(settings, "normalize"):
        return Fault(evidence, "Standardise the observations.", {"connectors": ["normalize"]})
    return Fault(evidence, "Scale the observations in the env.")


def reward_fault(evidence: str, settings: Settings) -> Fault:
    if has_connector(settings, "scale_reward"):
        return Fault(evidence, "Scale the reward in the env.")
    advice = "Scale the rewards that it trains on. The scores stay in the env's own units."
    return Fault(evidence, advice, {"connectors": ["scale_reward"]})


def explored_share(low: float, high: float) -> float:
    """Returns the share of an action's range that a new Gaussian policy tries."""
    return max(min(high, EXPLORED) - max(low, -EXPLORED), 0) / (high - low)


def is_out_of_reach(low: float, high: float) -> bool:
    """Whether a new Gaussian policy misses most of an action's range, or mostly its ends."""
    is_narrow = high - low < MIN_ACTION_WIDTH
    return low < high and (is_narrow or explored_share(low, high) < MIN_EXPLORED_SHARE)


def action_fault(name: str, low: float, high: float, algo: str) -> Fault | None:
    # The off-policy algorithms stretch their actions to the bounds themselves.
    if ALGORITHMS[algo].off_policy or not is_out_of_reach(low, high):
        return None
    result = "so nearly all its actions are clipped to the bounds"
    if high - low >= MIN_ACTION_WIDTH:
        result = f"and so tries {explored_share(low, high):.1%} of that range"
    return Fault(
        f"{name} runs from {figure(low)} to {figure(high)}. A new policy draws its actions around "
        f"0 with a deviation of 1, {result}.",
        "Let the model act from -1 to 1.",
        {"connectors": ["rescale_actions"]},
    )
