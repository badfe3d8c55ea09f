"""Generalised advantage estimation."""

import math

import numpy as np


def compute_gae(
    rewards: np.ndarray,
    dones: np.ndarray,
    values: np.ndarray,
    last_values: np.ndarray,
    gamma: float,
    gae_lambda: float,
) -> np.ndarray:
    """Each step's advantage by GAE (Schulman et al., 2016), in the order of `values`.

    `rewards` and `dones` have a row per step and a column per env. `values` is flat: all of the
    first env's, then the second's. Each step needs the next, so plain floats beat arrays.
    """
    advantages = []
    remaining = values.tolist()
    per_env = zip(rewards.T.tolist(), dones.T.tolist(), last_values.tolist(), strict=True)
    for env_rewards, env_dones, next_value in reversed(list(per_env)):
        advantage = 0.0
        for reward, done in zip(reversed(env_rewards), reversed(env_dones), strict=True):
            value = remaining.pop()
            bootstrap = 0.0 if done else gamma * (next_value + gae_lambda * advantage)
            advantage, next_value = reward + bootstrap - value, value
            advantages.append(advantage)
    return np.array(advantages[::-1], np.float32)


def normalize_advantages(advantages: np.ndarray) -> np.ndarray:
    size = len(advantages)
    if size == 1:
        return advantages
    centred: np.ndarray = advantages - np.add.reduce(advantages) / size
    centred /= math.sqrt(centred.dot(centred) / (size - 1)) + 1e-8
    return centred
