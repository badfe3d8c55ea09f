"""Advantage estimation, against a case worked by hand and against SB3's RolloutBuffer."""

import numpy as np
import pytest
import torch
from gymnasium import spaces
from stable_baselines3.common.buffers import RolloutBuffer

from agentctl.agents.engines.fast.kernels.advantages import compute_gae, normalize_advantages


def advantages_of(rewards, dones, values, last_values, gamma, gae_lambda):
    """In SB3's order: all of the first env's, then the next's."""
    advantages, returns = np.zeros((2, *rewards.shape), np.float32)
    compute_gae(advantages, returns, rewards, dones, values, last_values, gamma, gae_lambda)
    np.testing.assert_allclose(returns, advantages + values, atol=1e-5)
    return advantages.T.ravel()


def normalized(numbers):
    advantages = np.array(numbers, np.float32)
    normalize_advantages(advantages)
    return advantages


def test_an_advantage_reaches_to_the_end_of_its_episode_and_no_further():
    rewards = np.array([[1, 0], [2, 0], [3, 8]], np.float32)
    dones = np.array([[False, False], [True, False], [False, True]])
    values = np.array([[4, 0], [1, 0], [2, 0]], np.float32)
    found = advantages_of(rewards, dones, values, np.array([6, 99], np.float32), 0.5, 0.5)
    # First env, backwards: 3 + 6/2 - 2 = 4; then 2 - 1 = 1; then (1 + 1/2 - 4) + 1/4 = -2.25.
    # The second ends on its last step, so the 99 is of another episode: 8, then a quarter each.
    assert found.tolist() == [-2.25, 1, 4, 0.5, 2, 8]
    assert found.dtype == np.float32


@pytest.mark.parametrize(("gamma", "gae_lambda"), [(0.99, 0.95), (1, 1), (0.9, 0), (0, 0.5)])
@pytest.mark.parametrize(("n_steps", "n_envs"), [(1, 1), (1, 4), (50, 1), (50, 3)])
@pytest.mark.parametrize("chance_to_end", [0, 0.2, 1])
def test_advantages_are_those_of_sb3(gamma, gae_lambda, n_steps, n_envs, chance_to_end):
    generator = np.random.default_rng(0)
    rewards, values = generator.standard_normal((2, n_steps, n_envs), np.float32)
    last_values = generator.standard_normal(n_envs, np.float32)
    dones = generator.random((n_steps, n_envs)) < chance_to_end

    space = spaces.Discrete(2)
    buffer = RolloutBuffer(n_steps, space, space, "cpu", gae_lambda, gamma, n_envs)
    buffer.rewards[:], buffer.values[:], buffer.episode_starts[1:] = rewards, values, dones[:-1]
    buffer.compute_returns_and_advantage(torch.from_numpy(last_values), dones[-1])

    found = advantages_of(rewards, dones, values, last_values, gamma, gae_lambda)
    np.testing.assert_allclose(found, buffer.swap_and_flatten(buffer.advantages)[:, 0], atol=1e-5)


@pytest.mark.parametrize("numbers", [[1, -2, 7, 0.5], [3, 3]])
def test_advantages_are_normalized_as_in_sb3(numbers):
    advantages = torch.tensor(numbers, dtype=torch.float32)
    found = normalized(numbers)
    expected = (advantages - advantages.mean()) / (advantages.std() + 1e-8)
    np.testing.assert_allclose(found, expected.numpy(), atol=1e-6)


def test_a_lone_advantage_is_not_normalized():
    assert normalized([3]).tolist() == [3]
