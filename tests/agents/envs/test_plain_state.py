"""Values come back from their plain form as they were, and no class is made from a name."""

import random
from collections import Counter, defaultdict, deque
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from agentctl.agents.envs.state.plain_state import (
    NotPlain,
    capture,
    from_json,
    put_back,
    to_json,
)
from agentctl.agents.envs.state.state_keeper import StateKeeper


def through_json(value, current=None):
    return put_back(from_json(to_json(capture(value))), current)


@pytest.mark.parametrize(
    "value",
    [
        [None, True, 2**80, 0.1, float("nan"), -float("inf"), "text", b"\x00"],
        {(1, 2): {3}, "nested": {"empty": ()}},
        deque([np.float32(0.1), np.bool_(True)], maxlen=2),
        np.zeros((0, 3), np.uint8),
        np.array(1.5),
        torch.ones(2, 1),
    ],
)
def test_a_value_keeps_its_types(value):
    assert repr(through_json(value)) == repr(value)


def test_an_array_keeps_its_order_in_memory():
    image = np.arange(24).reshape(2, 3, 4).transpose(2, 0, 1)
    restored = through_json(image)
    assert np.array_equal(restored, image) and restored.strides == image.strides


@pytest.mark.parametrize("make", [np.random.default_rng, np.random.RandomState, random.Random])
def test_a_generator_is_set_in_place_or_made(make):
    generator, shared = make(1), make(2)
    generator.random()
    assert through_json(generator, shared) is shared
    assert through_json(generator).random() == shared.random() == generator.random()


@pytest.mark.parametrize(
    "tree",
    [
        {"object": "Popen", "attributes": {}},
        {"reference": "system"},
        {"generator": {"dict": [["bit_generator", "seed"]]}},
    ],
)
def test_nothing_is_made_from_a_name(tree):
    with pytest.raises(NotPlain):
        put_back(tree)


def test_a_keeper_restores_what_changed_and_leaves_settings_to_the_code():
    def make(bonus):
        return SimpleNamespace(bonus=bonus, visits=defaultdict(int), seen=Counter(), feed=iter([]))

    old, new = make(10), make(100)
    keeper = StateKeeper(old)
    old.visits[3] += 1
    saved = from_json(to_json(keeper.save()))
    assert StateKeeper(new).load(saved) == []
    assert (new.bonus, new.visits[3], new.visits[4]) == (100, 1, 0)
    assert keeper.unsaved(saved) == ["feed"]
