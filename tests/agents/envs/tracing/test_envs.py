"""Envs in users' styles, Gymnasium's own, and its wrappers compile, and equal Python's."""

from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from env_twins import assert_compiles
from gymnasium import wrappers
from styled_envs import ENVS

CLASSIC = [
    *("CartPole-v1", "Pendulum-v1", "MountainCar-v0", "MountainCarContinuous-v0", "Acrobot-v1"),
    *("FrozenLake-v1", "Blackjack-v1"),
]
WRAPPERS = {
    "ClipAction": wrappers.ClipAction,
    "RescaleAction": partial(wrappers.RescaleAction, min_action=-1, max_action=1),
    "ClipReward": partial(wrappers.ClipReward, min_reward=-5, max_reward=0),
    "TransformReward": partial(wrappers.TransformReward, func=lambda reward: reward / 10),
    "NormalizeReward": wrappers.NormalizeReward,
    "NormalizeObservation": wrappers.NormalizeObservation,
    "RescaleObservation": partial(wrappers.RescaleObservation, min_obs=-1, max_obs=1),
    "FlattenObservation": wrappers.FlattenObservation,
    "DtypeObservation": partial(wrappers.DtypeObservation, dtype=np.float64),
    "ReshapeObservation": partial(wrappers.ReshapeObservation, shape=(3, 1)),
    "TimeAwareObservation": wrappers.TimeAwareObservation,
    "FrameStackObservation": partial(wrappers.FrameStackObservation, stack_size=3),
    "DelayObservation": partial(wrappers.DelayObservation, delay=2),
    "RecordEpisodeStatistics": wrappers.RecordEpisodeStatistics,
    "StickyAction": partial(wrappers.StickyAction, repeat_action_probability=0.3),
    "MaxAndSkipObservation": partial(wrappers.MaxAndSkipObservation, skip=3),
}
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.mark.slow
@pytest.mark.parametrize("env", ENVS, ids=lambda env: env.__name__)
def test_an_env_in_a_users_style(env):
    assert_compiles(env, steps=400, share=0.75)


@pytest.mark.parametrize("name", CLASSIC)
def test_an_env_of_gymnasium(name):
    assert_compiles(partial(gym.make, name), share=0.6)


@pytest.mark.parametrize("name", WRAPPERS)
def test_a_wrapper_of_gymnasium(name):
    assert_compiles(lambda: WRAPPERS[name](gym.make("Pendulum-v1")), steps=220, share=0.85)


def test_sb3s_monitor():
    from stable_baselines3.common.monitor import Monitor

    assert_compiles(lambda: Monitor(gym.make("Pendulum-v1")))


class Checked(gym.ObservationWrapper):
    def observation(self, observation):
        if not self.observation_space.contains(observation):
            raise ValueError(observation)
        return observation


def test_an_env_that_asks_its_dict_space_whether_it_contains_the_observation():
    from styled_envs import RoverEnv

    assert_compiles(lambda: Checked(RoverEnv()))


def test_a_dict_that_is_flattened():
    from styled_envs import RoverEnv

    assert_compiles(lambda: wrappers.FlattenObservation(RoverEnv()))
