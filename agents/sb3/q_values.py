"""The value of each action, as the policies of DQN and QR-DQN have it."""

from typing import Any


def has_q_values(policy: Any) -> bool:
    return hasattr(policy, "q_net") or hasattr(policy, "quantile_net")


def q_values(policy: Any, observations: Any) -> Any:
    """Returns a tensor with a row for each observation, and a column for each action."""
    if hasattr(policy, "q_net"):
        return policy.q_net(observations)
    return policy.quantile_net(observations).mean(1)
