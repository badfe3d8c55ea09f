"""`predict` on kernels and the quicker DummyVecEnv, held to SB3's own."""

import gc
import weakref

import gymnasium as gym
import meddling
import numpy as np
import pytest
import torch
from gymnasium import spaces
from sb3_contrib import MaskablePPO
from stable_baselines3 import DQN, PPO, SAC, TD3
from stable_baselines3.common.vec_env import DummyVecEnv

from agentctl.agents.engines.accelerated.predict import predict
from agentctl.agents.engines.accelerated.vec_env import step_wait

BOX = spaces.Box(-2, 3, (2,))
CHOICES = spaces.MultiDiscrete([2, 3])


class Spaces(gym.Env):
    def __init__(self, observation_space, action_space):
        self.observation_space, self.action_space = observation_space, action_space


def model_of(kind, observed=BOX, actions=BOX):
    policy = "MultiInputPolicy" if isinstance(observed, spaces.Dict) else "MlpPolicy"
    small = {"buffer_size": 1} if kind in (DQN, SAC, TD3) else {}
    observed.seed(0)
    return kind(policy, Spaces(observed, actions), seed=0, policy_kwargs={"net_arch": [8]}, **small)


def both(policy, observation, deterministic=True, **masks):
    """Returns our actions and SB3's, and whether ours were left to SB3."""
    calls, original = [], type(policy).predict

    def counted(*arguments, **more):
        calls.append(1)
        return original(*arguments, **more)

    torch.manual_seed(1)
    ours = predict(counted, policy, observation, None, None, deterministic, **masks)[0]
    torch.manual_seed(1)
    return ours, policy.predict(observation, deterministic=deterministic, **masks)[0], bool(calls)


@pytest.mark.parametrize(
    ("kind", "observed", "actions"),
    [
        (PPO, BOX, BOX),
        (PPO, spaces.Discrete(4), spaces.Discrete(3)),
        (PPO, CHOICES, CHOICES),
        (PPO, spaces.Dict(a=BOX, b=spaces.Discrete(3)), spaces.MultiBinary(3)),
        (PPO, spaces.Box(0, 1, (2, 2), np.float64), spaces.Box(-1, 1, (2, 1), np.float64)),
        (MaskablePPO, BOX, CHOICES),
        (DQN, BOX, spaces.Discrete(3)),
        (SAC, BOX, BOX),
        (TD3, BOX, BOX),
    ],
)
def test_predict_gives_sb3s_actions_from_the_same_random_numbers(kind, observed, actions):
    policy = model_of(kind, observed, actions).policy
    batch = gym.vector.utils.batch_space(observed, 5)
    for observation, rows in [(observed.sample(), 1), (batch.sample(), 5)]:
        masks = {"action_masks": np.tile([0, 1, 1, 0, 1], rows)} if kind is MaskablePPO else {}
        for deterministic in (True, False):
            ours, theirs, was_left = both(policy, observation, deterministic, **masks)
            assert not was_left
            np.testing.assert_allclose(ours, theirs, atol=1e-6, strict=True)


@pytest.mark.parametrize(
    "change",
    [meddling.scale_data, meddling.through_a_vector, meddling.hook_a_layer, meddling.patch_a_layer],
)
def test_predict_follows_a_change_of_the_policy(change):
    model, observation = model_of(PPO), np.ones(2)
    model.policy.optimizer.param_groups[0]["params"][-2] = model.policy.action_net.weight
    before = predict(None, model.policy, observation, deterministic=True)[0]
    change(model)
    ours, theirs, _ = both(model.policy, observation)
    assert not np.allclose(ours, before, rtol=1e-3)
    np.testing.assert_allclose(ours, theirs, atol=1e-7)


def test_predict_follows_a_write_through_a_view():
    policy = model_of(PPO).policy
    view = policy.state_dict()["action_net.bias"]
    for value in (1, 2):
        view.fill_(value)
        actions = predict(None, policy, np.zeros(2), deterministic=True)[0]
        assert actions.tolist() == [value, value]


@pytest.mark.parametrize(
    ("observation", "error"),
    [(np.ones(3), "Unexpected observation shape"), (np.full(2, np.nan), "satisfy the constraint")],
)
@pytest.mark.parametrize("actions", [BOX, spaces.Discrete(2)])
def test_a_wrong_observation_gets_sb3s_error(observation, error, actions):
    policy = model_of(PPO, actions=actions).policy
    with pytest.raises(ValueError, match=error):
        predict(type(policy).predict, policy, observation, deterministic=True)


def test_predict_keeps_no_policy_alive():
    policy = model_of(SAC).policy
    predict(None, policy, np.ones(2))
    policy = weakref.ref(policy)
    gc.collect()
    assert policy() is None


def test_the_quicker_step_gives_copies_of_the_same():
    class Reusing(gym.Wrapper):
        def step(self, action):
            *results, _ = self.env.step(action)
            self.info = vars(self).setdefault("info", {"steps": []})
            self.info["steps"].append(1)
            return *results, self.info

    makers = [lambda: Reusing(gym.make("CartPole-v1", max_episode_steps=3))]
    makers += [lambda: gym.make("CartPole-v1")]
    results = []
    for step in (DummyVecEnv.step_wait, lambda envs: step_wait(None, envs)):
        envs = DummyVecEnv(makers)
        envs.seed(0)
        envs.reset()
        envs.step_async(np.ones(2, int))
        results.append([step(envs) for _ in range(12)])
    np.testing.assert_equal(*results)
