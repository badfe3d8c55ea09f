"""Plays one env in Python and its twin through the env compiler, and finds where they part."""

import enum
import random
import statistics
import types
from collections import deque
from functools import partial
from time import perf_counter
from typing import NamedTuple
from unittest import mock

import gymnasium as gym
import numpy as np
from gymnasium.utils import seeding

from agentctl.agents.envs.tracing.compiled import CompiledFunction
from agentctl.agents.specs.env_engines import COMPILED, PYTHON, EnvEngineReport

# Clocks, and what describes an env or saves it.
_SKIPPED = {"_began", "t_start", "episode_start_time", "episode_times", "time_queue"}
_SKIPPED |= {"spec", "_cached_spec", "_saved_kwargs", "_keepers", "_make_env", "_start"}
_STATE_EVERY = 97


class Play(NamedTuple):
    """What each step has returned, with the whole state now and then."""

    seen: list
    report: EnvEngineReport
    step_seconds: float


class Twins(NamedTuple):
    python: Play
    compiled: Play
    share: float

    @property
    def are_equal(self):
        return self.python.seen == self.compiled.seen and self.compiled.report.difference is None


def step(env, action):
    return env.step(action)


def play_twins(make, steps, function=step):
    plays = [_play(make, steps, function, engine) for engine in (PYTHON, COMPILED)]
    return Twins(*plays, plays[1].report.compiled_steps / steps)


def assert_compiles(make, steps=300, share=0.9, function=step):
    twins = play_twins(make, steps, function)
    report = twins.compiled.report
    assert report.difference is None
    for compiled, python in zip(twins.compiled.seen, twins.python.seen, strict=True):
        assert compiled == python
    assert twins.share >= share, report.obstacle


def _seeded(make_generator, seed=None):
    return make_generator(0 if seed is None else seed)


def _play(make, steps, function, engine):
    random.seed(0)
    np.random.seed(0)
    # An env may draw from its own generator before any reset has seeded that.
    with (
        mock.patch.object(seeding, "np_random", partial(_seeded, seeding.np_random)),
        mock.patch.object(np.random, "default_rng", partial(_seeded, np.random.default_rng)),
    ):
        env = make()
        env.reset(seed=0)
    env.action_space.seed(0)
    compiled, seen, times = CompiledFunction(function, engine, steps), [], []
    for count in range(steps):
        action = env.action_space.sample()
        began = perf_counter()
        result = compiled.run(env, action)
        times.append(perf_counter() - began)
        seen.append(described(result))
        if not (steps - 1 - count) % _STATE_EVERY:
            seen.append(described([env, random.getstate(), np.random.get_state()]))
        if result[2] or result[3]:
            env.reset()
    return Play(seen, compiled.report(), statistics.median(times))


def described(value, outer=()):
    """Returns plain data that is equal only for values of the same types and bits."""
    kind = type(value)
    if isinstance(value, np.ndarray | np.generic) and value.dtype != object:
        return kind, value.dtype, value.shape, value.tobytes()
    if isinstance(value, bool | int | float | str | bytes | enum.Enum | None):
        return kind, repr(value)
    if id(value) in outer or isinstance(value, gym.Space | types.ModuleType) or callable(value):
        return kind
    outer = (*outer, id(value))
    if isinstance(value, dict):
        return kind, [(described(k), described(v, outer)) for k, v in _kept(value)]
    if isinstance(value, list | tuple | deque | np.ndarray):
        return kind, [described(item, outer) for item in value]
    if isinstance(value, set | frozenset):
        return kind, sorted(repr(described(item, outer)) for item in value)
    if isinstance(value, np.random.Generator | np.random.RandomState):
        return described(value._bit_generator.state)
    if isinstance(value, random.Random):
        return value.getstate()
    if kind.__module__.startswith(("pandas", "datetime")):
        return kind, str(value)
    return kind, described(getattr(value, "__dict__", None), outer)


def _kept(table):
    is_episode = table.keys() >= {"r", "l", "t"}
    skipped = _SKIPPED | {"t"} if is_episode else _SKIPPED
    return [(key, value) for key, value in table.items() if key not in skipped]
