"""A keeper brings back what attributes share, and the state in envs, functions and classes."""

import functools
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest
from stable_baselines3.common.env_util import make_vec_env

from agentctl.agents.envs.state.plain_state import from_json, to_json
from agentctl.agents.envs.state.state_keeper import StateKeeper


def resumed(make, change, meanwhile=lambda owner: None, lost=()):
    """A new owner, which goes through `meanwhile` and then loads one that went through `change`."""
    old, new = make(), make()
    saving, loading = StateKeeper(old), StateKeeper(new)
    change(old)
    saved = from_json(to_json(saving.save()))
    meanwhile(new)
    assert loading.load(saved) == [f"{loading.name}.{name}" for name in lost]
    assert saving.unsaved(saved) == []
    return new


def setting(**values):
    return lambda owner: vars(owner).update(values)


def test_what_an_owner_was_made_with_is_filled_for_all_who_hold_it():
    held = []

    def make():
        held[:] = {"episodes": 0}, np.zeros(2)
        return SimpleNamespace(stats=held[0], vec=held[1], pos=held[1][:1])

    def change(owner):
        owner.stats["episodes"] = 3
        owner.pos += 1

    new = resumed(make, change)
    new.pos += 1
    assert held[0] == {"episodes": 3} and held[1].tolist() == [2, 0]


def test_what_came_to_be_shared_is_shared_again():
    vec, items = np.arange(4.0), [1]
    new = resumed(SimpleNamespace, setting(vec=vec, odd=vec[1::2], a=items, b={"in": items}))
    new.odd += 10
    assert new.vec.tolist() == [0, 11, 2, 13] and new.a is new.b["in"]


@pytest.mark.parametrize("value", [0.0, 1.0])
def test_what_was_apart_is_parted(value):
    def make():
        start = np.zeros(1)
        return SimpleNamespace(a=start, b=start)

    new = resumed(make, setting(b=np.array([value])))
    new.a += 5
    assert (new.a[0], new.b[0]) == (5, value)


def test_a_constant_that_an_attribute_points_at_is_not_written_to():
    goals = [np.zeros(1), np.ones(1)]
    new = resumed(lambda: SimpleNamespace(goal=goals[0]), setting(goal=goals[1]))
    assert (new.goal[0], goals[0][0]) == (1, 0)


def test_a_read_only_array_is_replaced():
    def make():
        return SimpleNamespace(row=np.zeros(1))

    new = resumed(make, lambda old: old.row.fill(1), lambda new: new.row.setflags(write=False))
    assert new.row[0] == 1


def test_an_inner_env_and_a_methods_generator_go_on():
    def make():
        noise, envs = np.random.default_rng(0).normal, make_vec_env("CartPole-v1", seed=1)
        return SimpleNamespace(env=gym.make("FrozenLake-v1"), envs=envs, noise=noise)

    def play(owner):
        return owner.env.step(1)[0], owner.envs.reset().tolist(), owner.noise()

    def start(owner):
        owner.env.reset(seed=1)
        play(owner)

    start(unbroken := make())
    assert play(resumed(make, start)) == play(unbroken)


@pytest.mark.parametrize(
    "constant",
    [lambda x: lambda: x, lambda x: lambda x=x: x, lambda x: functools.partial(float, x)],
)
def test_a_function_gets_the_values_it_was_made_with(constant):
    first = constant(1.0)
    new = resumed(lambda: SimpleNamespace(rate=first), setting(rate=constant(0.1)))
    assert (new.rate(), first()) == (0.1, 1.0)


def test_another_lambda_of_the_same_name_is_named():
    first, second = (lambda: 1), (lambda: 2)
    resumed(lambda: SimpleNamespace(rate=first), setting(rate=second), lost=["rate"])


def test_a_count_on_the_class_comes_back():
    def make():
        return type("Counting", (), {"episodes": 0})()

    assert resumed(make, lambda old: setattr(type(old), "episodes", 7)).episodes == 7
