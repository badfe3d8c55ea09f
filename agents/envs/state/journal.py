"""Brings a new env to where another one was, in the middle of an episode.

A simulator's state is out of reach, so its episode is played again: from the generators and the
scalar attributes as they were at the last real reset, with the actions since. What is within reach
is then set directly. That covers an env that counts episodes, or draws from a global generator.
"""

import functools
import hashlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import groupby, islice
from time import monotonic
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from agentctl.agents.envs import layouts
from agentctl.agents.envs.factory import layers_of, make_env, own_layers
from agentctl.agents.envs.monitors import Env, EpisodeMonitor
from agentctl.agents.envs.state.generators import generator_state, is_seedable, set_generator_state
from agentctl.agents.envs.state.plain_state import (
    ENV_DESCRIPTIONS,
    NotPlain,
    Tree,
    capture,
    mark_as_kept,
    put_back,
)
from agentctl.agents.envs.state.random_state import (
    global_generator_states,
    set_global_generator_states,
)
from agentctl.agents.envs.state.saved_modules import load_modules, save_modules
from agentctl.agents.envs.state.state_keeper import StateKeeper
from agentctl.agents.envs.values import copied, stacked, unstacked
from agentctl.agents.errors import describe
from agentctl.agents.specs.recipes import EnvRecipe

# An episode beyond any of these is not replayed.
MAX_STEPS = 100_000
MAX_ACTION_BYTES = 16 * 2**20
MAX_REPLAY_SECONDS = 300.0

ANOTHER_WAY = "a replayed episode went another way"
_OTHER_CODE = "the env's code has changed"

_SCALARS = (type(None), bool, int, float, str, np.number, np.bool_)
# Descriptions of an env, and a monitor's clock.
_IGNORED = (*ENV_DESCRIPTIONS, "_began")


class Restored(NamedTuple):
    """How an env came back: by `replay`, by `state`, or not at all, for the reason in `problem`."""

    method: str | None
    problem: str = ""
    # The attributes that were neither set nor compared.
    unchecked: tuple[str, ...] = ()
    # Those that are known not to be as they were, though the episode goes on.
    lost: tuple[str, ...] = ()


@dataclass(slots=True)
class _Start:
    """The env just before a real reset. Each list has an entry per layer."""

    seed: int | None
    attributes: list[dict[str, Any]]
    generators: list[tuple[int, str, Any]]
    offered: dict[int, dict[str, Any]]
    # What was set from outside since: before which step, on which layer, and the new values.
    changes: list[tuple[int, int, dict[str, Any]]] = field(default_factory=list)
    is_replayable: bool = True


class BaseJournal(ABC):
    """What an env's episode began with and the actions since, for one agent or for several.

    A subclass calls `_follow` for each new env, sets `_start` at each real reset, and adds to
    `_actions` until they are more than `_max_steps`.
    """

    _code: str | None
    _start: _Start | None
    _actions: list[Any]

    @abstractmethod
    def _packed(self) -> Tree:
        """Returns `_actions` as plain data."""

    @abstractmethod
    def _unpacked(self, packed: Tree) -> Iterable[Any]:
        """Returns the actions that `_packed` has saved."""

    @abstractmethod
    def _play_reset(self, seed: int | None) -> None:
        """Resets the env, and notes that."""

    @abstractmethod
    def _play(self, action: Any) -> None:
        """Steps the env, and notes that."""

    @abstractmethod
    def _seen(self) -> Tree:
        """Returns what a replay has to reproduce: the last observation, and the reward so far."""

    def _follow(
        self, layers: Sequence[Any], own: Sequence[Any], ignored: Collection[str], action_size: int
    ) -> None:
        """Takes an env before its first reset. Its `own` layers are those that are no monitor."""
        for layer in (self, *layers):
            mark_as_kept(layer)
        self._max_steps = min(MAX_STEPS, MAX_ACTION_BYTES // max(8 * action_size, 1))
        self._keepers = [StateKeeper(layer, ignored, hooks=_ale_hooks(layer)) for layer in layers]
        self._with_hooks = [index for index, keeper in enumerate(self._keepers) if keeper.hooks]
        self._own_layers, self._attributes = own, [vars(layer) for layer in layers]
        self._attribute_count, self._generator_names = 0, list[tuple[int, str]]()
        self._start, self._actions = None, []

    def _note_start(self, seed: int | None) -> _Start:
        """Returns the env as it is now. It runs at every reset, so it only makes copies."""
        attributes = list(map(dict.copy, self._attributes))
        if (count := sum(map(len, attributes))) != self._attribute_count:
            # A generator may be None until the first reset, so look again at the second.
            self._attribute_count = count if self._start else 0
            self._generator_names = [
                (index, name)
                for index, layer in enumerate(attributes)
                for name, value in layer.items()
                if is_seedable(value)
            ]
        generators = [
            (index, name, generator_state(generator))
            for index, name in self._generator_names
            if is_seedable(generator := attributes[index].get(name))
        ]
        offered = {}
        # Before its first reset, an env may have no state to give.
        if self._with_hooks and self._start:
            offered = {index: self._keepers[index].offered_state() for index in self._with_hooks}
        return _Start(seed, attributes, generators, offered)

    def _noting_changes(self, change: Callable[[], Any]) -> Any:
        before = list(map(dict.copy, self._attributes))
        result = change()
        if self._start and max(len(self._actions), len(self._start.changes)) <= self._max_steps:
            for index, (old, new) in enumerate(zip(before, self._attributes, strict=True)):
                changed = {k: v for k, v in new.items() if k not in old or old[k] is not v}
                if scalars := _scalars(changed):
                    self._start.changes.append((len(self._actions), index, scalars))
        return result

    def _saved_start(self) -> dict[str, Any]:
        start = self._start
        assert start
        layers = zip(self._keepers, start.attributes, strict=True)
        return {
            "seed": start.seed,
            "scalars": [keeper.changed(_scalars(attributes)) for keeper, attributes in layers],
            "generators": capture(start.generators),
            "offered": list(start.offered.items()),
            "changes": list(start.changes),
        }

    def _save(self) -> dict[str, Any]:
        assert self._start
        is_short = len(self._actions) <= self._max_steps and self._start.is_replayable
        return {
            "code": self._code,
            "start": self._saved_start(),
            "actions": self._packed() if is_short else None,
            "seen": self._seen(),
            "layers": [keeper.save() for keeper in self._keepers],
        }

    def _restore(self, saved: Mapping[str, Any]) -> Restored:
        """Goes on from what `_save` returned, after a first reset."""
        layers = list(zip(self._keepers, saved["layers"], strict=True))
        problem = self._replay(saved)
        own = [(keeper, layer) for keeper, layer in layers if keeper.owner in self._own_layers]
        if saved["code"] != self._code and (
            problem or any(keeper.differing(layer["attributes"]) for keeper, layer in own)
        ):
            return Restored(None, _OTHER_CODE)
        lost = [name for keeper, layer in layers for name in keeper.load(layer)]
        unsaved = [(keeper, name) for keeper, layer in own for name in keeper.unsaved(layer)]
        if problem and (lost or unsaved):
            errors = [layer["error"] for _, layer in layers if "error" in layer]
            first = lost[0] if lost else f"{unsaved[0][0].name}.{unsaved[0][1]}"
            hint = f"{first} cannot be saved without state() and load_state()"
            return Restored(None, f"{problem}, and {errors[0] if errors else hint}")
        assert self._start
        # After a replay that went another way, the journal holds the wrong episode.
        self._start.is_replayable = not problem
        unchecked = []
        for keeper, name in unsaved:
            value = vars(keeper.owner).get(name)
            # What the replayed reset made anew can hold nothing of earlier episodes.
            if value is not self._start.attributes[self._keepers.index(keeper)].get(name):
                continue
            if type(value).__name__ == "b2World":
                lost.append(f"{keeper.name}.{name}, in which Box2D keeps traces of past episodes")
            else:
                unchecked.append(f"{keeper.name}.{name}")
        return Restored("state" if problem else "replay", "", tuple(unchecked), tuple(lost))

    def _go_to_start(self, start: Mapping[str, Any]) -> None:
        for index, offered in start["offered"]:
            if "state" in offered:
                self._keepers[index].hooks.load_state(put_back(offered["state"]))
        for keeper, scalars in zip(self._keepers, start["scalars"], strict=True):
            # The first reset has made what was None, and a later reset may rely on that.
            initial = {k: v for k, v in keeper.initial_scalars().items() if v is not None}
            keeper.set_attributes(initial | scalars)
        for index, name, state in put_back(start["generators"]):
            if is_seedable(generator := self._attributes[index].get(name)):
                set_generator_state(generator, state)

    def _replay(self, saved: Mapping[str, Any]) -> str:
        """Plays the saved episode again. Returns what went wrong, if anything did."""
        packed, start = saved["actions"], saved["start"]
        actions = [*islice(self._unpacked(packed), self._max_steps + 1)] if packed else []
        if packed is None or len(actions) > self._max_steps:
            return "an episode was too long to replay"
        self._go_to_start(start)
        self._play_reset(start["seed"])
        deadline, changes = monotonic() + MAX_REPLAY_SECONDS, list(reversed(start["changes"]))
        for step, action in enumerate([*actions, None]):
            while changes and changes[-1][0] == step:
                _, index, scalars = changes.pop()
                self._noting_changes(
                    functools.partial(self._keepers[index].set_attributes, scalars)
                )
            if monotonic() > deadline:
                return "an episode took too long to replay"
            if action is not None:
                self._play(action)
        return "" if self._seen() == saved["seen"] else ANOTHER_WAY


class Journal(BaseJournal, gym.Wrapper[Any, Any, Any, Any]):
    """The journal of a Gymnasium env in training, which is its outermost wrapper."""

    # What the last step or reset returned.
    _result: Any

    def __init__(self, recipe: EnvRecipe, info: tuple[str, ...], *, is_in_worker: bool) -> None:
        self._make_env = functools.partial(
            make_env, recipe, functools.partial(EpisodeMonitor, info=info)
        )
        super().__init__(self._make_env())
        self._code, self._is_in_worker = recipe.code, is_in_worker
        self._has_scalar_actions = isinstance(self.action_space, gym.spaces.Discrete)
        self._has_mixed_actions = bool(layouts.parts_of(self.action_space))
        self._adopt_env()

    def step(self, action: Any) -> Any:
        actions = self._actions
        if len(actions) <= self._max_steps:
            if self._has_scalar_actions:
                actions.append(action)
            else:
                actions.append(copied(action) if self._has_mixed_actions else np.array(action))
        result = self._result = self.env.step(action)
        return result

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        start = self._note_start(seed)
        self._result = self.env.reset(seed=seed, options=options)
        # Otherwise only a life was lost, and the episode goes on.
        if not self._monitor.length:
            self._start, self._actions = start, []
        return self._result

    def get_wrapper_attr(self, name: str) -> Any:
        """Looks past the monitors, whose `length` would hide that of CartPole's pole."""
        return getattr(self if hasattr(self, name) else self._owner_of(name), name)

    def set_wrapper_attr(self, name: str, value: Any, *, force: bool = True) -> bool:
        owner = self._owner_of(name)
        if is_set := force or hasattr(owner, name):
            setattr(owner, name, value)
        return is_set

    def call_and_note(self, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Calls a method for a callback, and notes the scalar attributes that this changes."""
        return self._noting_changes(lambda: self.get_wrapper_attr(name)(*args, **kwargs))

    def save_journal(self) -> dict[str, Any]:
        """Returns all that `restore_journal` needs, as plain data."""
        return self._save() | {
            "spaces": capture([self.action_space, self.observation_space]),
            "global_generators": global_generator_states() if self._is_in_worker else None,
            "modules": save_modules() if self._is_in_worker else None,
        }

    def restore_journal(self, saved: Mapping[str, Any], *, may_go_on: bool) -> Restored:
        """Goes on from `saved`, after a first reset. If that fails, the env needs another reset."""
        is_same_code = False
        try:
            is_same_code = saved["code"] == self._code
            restored = self._restore_all(saved) if may_go_on else Restored(None)
        except Exception as error:
            restored = Restored(None, f"restoring the env failed with {describe(error)}")
        if restored.method:
            return restored
        # Half a restoration may have left anything behind.
        self.env.close()
        self.env = self._make_env()
        self._adopt_env()
        if not is_same_code:
            return Restored(None, _OTHER_CODE)
        with suppress(Exception):
            # So that a curriculum stays at its stage.
            self.reset(seed=0)
            self._go_to_start(saved["start"])
        return restored

    def _adopt_env(self) -> None:
        assert isinstance(self.env, EpisodeMonitor)
        self._monitor = self.env
        layers, own = layers_of(self.env), own_layers(self.env)
        self._follow(layers, own, _IGNORED, layouts.size(self.action_space))
        self._result = (None,)

    def _restore_all(self, saved: Mapping[str, Any]) -> Restored:
        """Restores the env, and then its spaces and what a worker holds beside it."""
        if not (restored := self._restore(saved)).method:
            return restored
        put_back(saved["spaces"], [self.action_space, self.observation_space])
        if self._is_in_worker and saved["global_generators"]:
            set_global_generator_states(saved["global_generators"])
        if self._is_in_worker and (modules := saved.get("modules")):
            return restored._replace(
                unchecked=(*modules["opaque"], *restored.unchecked),
                lost=(*restored.lost, *load_modules(modules)),
            )
        return restored

    def _packed(self) -> Tree:
        if self._has_mixed_actions:
            return [capture(stacked(self.action_space, self._actions))] if self._actions else []
        by_type = groupby(self._actions, lambda action: getattr(action, "dtype", None))
        return [capture(np.array(list(run))) for _, run in by_type]

    def _unpacked(self, packed: Tree) -> Iterable[Any]:
        return (row for run in packed for row in unstacked(put_back(run)))

    def _play_reset(self, seed: int | None) -> None:
        self.reset(seed=seed)

    def _play(self, action: Any) -> None:
        if any(self.step(action)[2:4]):
            self.reset()

    def _owner_of(self, name: str) -> Env:
        """Returns the outermost layer that has the attribute, or else the env itself."""
        layer: Env
        for layer in self._own_layers:
            if hasattr(layer, name):
                break
        return layer

    def _seen(self) -> Tree:
        try:
            observation = repr(capture(self._result[0])).encode()
        except NotPlain:
            observation = b""
        reward = capture(self._monitor.raw_monitor.episode_reward)
        return [hashlib.sha256(observation).hexdigest(), reward, self._monitor.length]


class _AleState:
    """Saves and loads the state of an Atari emulator, whose resets leave some behind."""

    def __init__(self, env: Any) -> None:
        self._env = env

    def state(self) -> bytes:
        return bytes(self._env.clone_state(include_rng=True).serialize())

    def load_state(self, state: bytes) -> None:
        self._env.restore_state(type(self._env.clone_state())(state))


def _ale_hooks(layer: Env) -> _AleState | None:
    return _AleState(layer) if type(layer).__module__.startswith("ale_py.") else None


def _scalars(attributes: Mapping[str, Any]) -> dict[str, Tree]:
    found = {}
    for name, value in attributes.items():
        if isinstance(value, _SCALARS):
            with suppress(NotPlain):
                found[name] = capture(value)
    return found
