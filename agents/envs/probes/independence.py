"""Checks that episodes on several copies of an env are the ones that one copy would play.

That holds if a reset leaves nothing of earlier episodes, and if the copies share nothing. Both are
looked at after every episode, since an env may well remember only its rare successes, unless its
code is sure to forget.
"""

import math
import pickle
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from io import BytesIO
from types import CellType, FunctionType, ModuleType
from typing import Any

import gymnasium as gym
import numpy as np

from agentctl.agents.envs.factory import layers_of
from agentctl.agents.envs.monitors import Env, EpisodeMonitor
from agentctl.agents.envs.probes.random_play import close_unheard
from agentctl.agents.envs.state.module_state import hold
from agentctl.agents.envs.state.plain_state import ENV_DESCRIPTIONS
from agentctl.agents.envs.state.random_state import global_generator_marks
from agentctl.agents.envs.state.streams import streams_in
from agentctl.agents.user_code import audit
from agentctl.agents.user_code.reach import CONTAINERS, SCALARS, Reach

# An env that holds more is not copied, which would multiply its memory.
MAX_STATE_BYTES = 4 * 2**20
# The reset and its comparison take as long as a hundred cheap steps.
CONFIRMED_RESETS = 8
# PettingZoo sets it in an env's first episode, and takes it back to None in each.
_OF_DEAD_AGENTS = "_skip_agent_selection"
# Each attribute as bytes, by its layer and its name. None if it cannot be read, or is too large.
State = dict[tuple[int, str], bytes | None]


class NotIndependent(Exception):
    """The copies are not known to play as one would."""


class FirstState:
    """What an env's layers and the user's modules hold after a reset with some seed."""

    def __init__(self, layers: list[Any], observation: Any, reach: Reach) -> None:
        self._reach = reach
        self._state, self._observation = _state_of(layers, reach), as_bytes(observation)
        self._modules = [hold(variable, reach) for variable in reach.variables()]
        self._is_unread: dict[tuple[int, str], bool] = {}

    def is_reached_by(self, layers: list[Any], observation: Any) -> bool:
        """Whether a copy that has just been reset with that seed holds the same."""
        state = _state_of(layers, self._reach)
        for index, name in {*state, *self._state}:
            if state.get((index, name), b"") != self._state.get((index, name), b""):
                if (index, name) not in self._is_unread:
                    self._is_unread[index, name] = is_only_written(layers[index], name, self._reach)
                if not self._is_unread[index, name]:
                    return False
        unreadable = [
            vars(layers[index])[name] for (index, name), part in state.items() if not part
        ]
        # Nothing tells how far a file or a generator has been read.
        if streams_in([unreadable, [v.get() for v in self._reach.all_variables()]], self._reach):
            return False
        is_same = as_bytes(observation) == self._observation
        return is_same and not any(held.has_changed() for held in self._modules)


def is_only_written(layer: Any, name: str, reach: Reach) -> bool:
    """Whether an attribute is a log or a count, on which no episode depends."""
    # A library's class may read what its subclass only writes.
    is_plain = all(
        reach.is_own(base) or base in gym.Wrapper.__mro__ for base in type(layer).__mro__
    )
    is_data = isinstance(vars(layer).get(name), (*CONTAINERS, *SCALARS, np.ndarray, np.generic))
    return is_plain and is_data and reach.only_writes(name)


class SideBySide:
    """Watches copies of an env that play side by side. Each method may raise NotIndependent."""

    def __init__(
        self, make_env: Callable[[], EpisodeMonitor], seed: int, reach: Reach, *, forgets: bool
    ) -> None:
        """Makes a spare copy, on which most envs that remember show it at once.

        If the env's code has shown that it `forgets`, only its first resets are held to that.
        """
        self._resets_left = CONFIRMED_RESETS if forgets else math.inf
        self._seed, self._reach, self._spare = seed, reach, None
        self._modules = [hold(variable, reach) for variable in reach.variables()]
        self.start()
        try:
            with self.watching():
                self._spare = spare = make_env()
                self._first = FirstState(layers_of(spare), spare.reset(seed=seed)[0], reach)
                self.after_episode(spare)
        except BaseException:
            self.close()
            raise

    @staticmethod
    def can_watch(env: Env, reach: Reach) -> bool:
        """Whether all of the env's state can be read, and is small enough to copy."""
        if reach.hidden or reach.logs_as_it_plays():
            return False
        parts = list(_state_of(layers_of(env), reach).values())
        return None not in parts and sum(len(part or b"") for part in parts) <= MAX_STATE_BYTES

    def start(self) -> None:
        """Notes the global generators, from which the copies must not draw."""
        self._generators = global_generator_marks()

    @contextmanager
    def watching(self) -> Iterator[None]:
        """A block in which a copy is stopped before it writes a file or calls a program."""
        try:
            with audit.preventing_effects(self._reach.is_own_module):
                yield
        except audit.Prevented:
            raise NotIndependent from None

    def after_step(self, action: Any) -> None:
        """Plays the first episode's first action on the spare copy, to spare a wasted episode."""
        if self._spare:
            self._spare.step(action)
            self.after_episode(self._spare)
            self.close()

    def after_episode(self, env: EpisodeMonitor) -> None:
        """Resets a copy, to see that it forgets."""
        self._check_shared()
        if self._resets_left <= 0:
            return
        self._resets_left -= 1
        observation, _ = env.reset(seed=self._seed)
        self._check_shared()
        has_forgotten = not env.length and self._first.is_reached_by(layers_of(env), observation)
        if not (has_forgotten and self._is_readable(env)):
            raise NotIndependent

    def close(self) -> None:
        spare, self._spare = self._spare, None
        if spare:
            close_unheard(spare.close, self._reach)

    def _is_readable(self, env: Env) -> bool:
        return env is not self._spare or self.can_watch(env, self._reach)

    def _check_shared(self) -> None:
        has_drawn = global_generator_marks() != self._generators
        if has_drawn or any(held.has_changed() for held in self._modules):
            raise NotIndependent


def _state_of(layers: list[Any], reach: Reach) -> State:
    return {
        (index, name): as_bytes(value, layers)
        for index, layer in enumerate(layers)
        for name, value in _attributes(layer, reach)
    }


def _attributes(layer: Env, reach: Reach) -> Iterator[tuple[str, Any]]:
    """Of a library's layer, only what can outlast a reset: what the user set, and statistics."""
    is_own, is_wrapper = reach.is_own(type(layer)), isinstance(layer, gym.Wrapper)
    for name, value in vars(layer).items():
        if name in (*ENV_DESCRIPTIONS, _OF_DEAD_AGENTS) or (is_wrapper and name == "env"):
            continue
        is_lasting = name.endswith("_rms") if is_wrapper else type(value) in SCALARS
        if is_own or is_lasting or callable(value):
            yield name, value


def as_bytes(value: Any, layers: list[Env] | None = None) -> bytes | None:
    """Returns bytes that are equal for equal values. None for what is unreadable or too large."""
    if type(value) in SCALARS:
        return ascii(value).encode()
    sink = _Sink()
    try:
        _Describer(sink, layers or []).dump(value)
    except Exception:
        return None
    return sink.getvalue()


class _Sink(BytesIO):
    def write(self, data: Any) -> int:
        if self.tell() + memoryview(data).nbytes > MAX_STATE_BYTES:
            raise OverflowError
        return super().write(data.raw() if isinstance(data, pickle.PickleBuffer) else data)


class _Describer(pickle.Pickler):
    """Writes bytes that are equal for equal values. Nothing ever loads them."""

    def __init__(self, sink: _Sink, layers: list[Env]) -> None:
        super().__init__(sink, pickle.HIGHEST_PROTOCOL)
        self._layers = layers

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, gym.Space):
            return list, ((vars(value).get("_np_random"), getattr(value, "spaces", None)),)
        if isinstance(value, gym.Env):
            # Many envs pickle as their constructor's arguments.
            is_layer = any(value is layer for layer in self._layers)
            parts = {k: v for k, v in vars(value).items() if k not in ENV_DESCRIPTIONS}
            return list, (), None if is_layer else parts
        if isinstance(value, FunctionType) and "<" in value.__qualname__:
            return list, (), (value.__qualname__, value.__defaults__, value.__closure__)
        if isinstance(value, CellType):
            return list, (), [value.cell_contents]
        if isinstance(value, ModuleType):
            return str, (value.__name__,)
        if isinstance(value, type) and "<" in value.__qualname__:
            return str, (value.__qualname__,)
        return NotImplemented
