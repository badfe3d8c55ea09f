"""Captures Python values as plain data, and puts them back, with no pickle.

Plain are numbers, text, arrays, tensors, random generators, containers of those, and objects whose
attributes are all plain. Nothing here imports or constructs a class that the data names: an object
is only ever filled in, where the live program already has one.
"""

import base64
import functools
import json
import logging
import math
import random
import types
from collections import OrderedDict, deque
from collections.abc import Collection, Mapping
from enum import Enum
from pathlib import PurePath
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from stable_baselines3.common.vec_env import VecEnv

from agentctl.agents.errors import describe

# JSON's values and bytes. A dict in it says what it stands for by its first key.
Tree = Any

MAX_DEPTH = 12
# An attribute beyond these is taken for a data set, and left out.
MAX_ATTRIBUTE_ITEMS = 10_000
MAX_ATTRIBUTE_BYTES = 4 * 2**20

_AS_THEY_ARE = frozenset({type(None), bool, int, str, bytes})
_SEQUENCES: dict[str, Any] = {"tuple": tuple, "set": set, "frozenset": frozenset}
_BIT_GENERATORS = ("PCG64", "PCG64DXSM", "MT19937", "Philox", "SFC64")
# These hold no state, or it is kept elsewhere. Only their names are captured.
_REFERENCES = (
    *(type, types.FunctionType, types.BuiltinFunctionType, types.MethodType, types.ModuleType),
    *(functools.partial, np.ufunc, np.dtype, range, slice, PurePath, logging.Logger),
    *(torch.device, gym.Env, VecEnv),
)
GENERATORS = (np.random.Generator, np.random.RandomState, random.Random)


class NotPlain(Exception):
    """A value cannot be captured, or cannot be put back."""


def capture(value: Any, max_items: float = math.inf, max_bytes: float = math.inf) -> Tree:
    """A copy of the value as plain data. Equal values give equal trees."""
    return _Capture(max_items, max_bytes).tree(value, 0)


def to_json(tree: Tree) -> str:
    return json.dumps(tree, default=lambda data: {"$base64": base64.b64encode(data).decode()})


def from_json(text: str | bytes) -> Tree:
    def with_bytes(found: dict[str, Any]) -> Any:
        return base64.b64decode(found["$base64"]) if "$base64" in found else found

    return json.loads(text, object_hook=with_bytes)


def generator_state(generator: Any) -> Any:
    if isinstance(generator, np.random.Generator):
        return generator.bit_generator.state
    if isinstance(generator, random.Random):
        version, words, gauss = generator.getstate()
        return version, np.array(words, np.uint32), gauss
    return generator.get_state(legacy=False)


def set_generator_state(generator: Any, state: Any) -> None:
    if isinstance(generator, np.random.Generator):
        generator.bit_generator.state = state
    elif isinstance(generator, random.Random):
        generator.setstate((state[0], tuple(state[1].tolist()), state[2]))
    else:
        generator.set_state(state)


class _Capture:
    def __init__(self, items: float, size: float) -> None:
        self._items_left, self._bytes_left = items, size

    def tree(self, value: Any, depth: int) -> Tree:
        self._items_left -= 1
        kind = type(value)
        if self._items_left < 0 or depth > MAX_DEPTH:
            raise NotPlain("it is too large")
        if kind in _AS_THEY_ARE:
            return value
        if kind is float:
            return value if math.isfinite(value) else {"float": repr(value)}
        if kind is np.ndarray:
            return self._array(value)
        if isinstance(value, np.generic):
            return {"scalar": self._array(np.asarray(value))}
        if kind is torch.Tensor:
            return {"tensor": self._array(value.detach().cpu().numpy())}
        depth += 1
        if isinstance(value, dict):
            return {"dict": [[self.tree(part, depth) for part in pair] for pair in value.items()]}
        if kind in (list, deque, set, frozenset) or isinstance(value, tuple):
            items = [self.tree(item, depth) for item in value]
            if kind is deque:
                return {"deque": items, "maxlen": value.maxlen}
            if isinstance(value, tuple):
                return {"tuple" if kind is tuple else "namedtuple": items}
            return items if kind is list else {kind.__name__: items}
        if isinstance(value, GENERATORS):
            return {"generator": self.tree(generator_state(value), depth)}
        if isinstance(value, gym.Space):
            return {"space": [self.tree(part, depth) for part in _random_parts(value)]}
        if isinstance(value, Enum):
            return {"enum": value.name}
        if isinstance(value, _REFERENCES):
            return {"reference": getattr(value, "__qualname__", kind.__qualname__)}
        if _is_pure_python(value):
            attributes = {name: self.tree(part, depth) for name, part in vars(value).items()}
            return {"object": kind.__qualname__, "attributes": attributes}
        raise NotPlain(f"it holds a {kind.__name__}")

    def _array(self, array: np.ndarray) -> Tree:
        self._bytes_left -= array.nbytes
        if self._bytes_left < 0:
            raise NotPlain("it is too large")
        if array.dtype.kind in "OV":
            raise NotPlain("it holds an array of objects")
        # The order in memory is kept, because torch picks its kernels by it, and so its rounding.
        # It also reads the stride of an axis of length 1, such as a grey image's channel.
        axes = list(range(array.ndim))
        unit_strides = [array.strides[axis] for axis in axes if array.shape[axis] == 1]
        if not array.flags.c_contiguous:
            axes.sort(key=lambda axis: -array.strides[axis])
            array = array.transpose(axes)
        layout = {"shape": list(array.shape), "axes": axes, "unit_strides": unit_strides}
        return {"array": array.tobytes(), "dtype": array.dtype.str, **layout}


def put_back(saved: Tree, current: Any = None) -> Any:
    """The value that `saved` was captured from.

    Generators, spaces and objects are set in place, in `current`, since others may share them.
    """
    if isinstance(saved, list):
        return _items(saved, current)
    if not isinstance(saved, dict):
        return saved
    kind, content = next(iter(saved.items()))
    if kind == "float":
        return float(content)
    if kind == "array":
        return _array(saved)
    if kind == "scalar":
        return put_back(content)[()]
    if kind == "tensor":
        tensor = torch.from_numpy(put_back(content))
        return tensor.to(current.device) if isinstance(current, torch.Tensor) else tensor
    if kind == "dict":
        return _dict(content, current)
    if kind == "deque":
        return deque(_items(content, current), saved["maxlen"])
    if kind in _SEQUENCES:
        return _SEQUENCES[kind](_items(content, current))
    if kind == "namedtuple":
        items = _items(content, current)
        return type(current)(*items) if hasattr(current, "_fields") else tuple(items)
    if kind == "generator":
        state = put_back(content)
        generator = current if isinstance(current, GENERATORS) else _new_generator(state)
        set_generator_state(generator, state)
        return generator
    if kind == "space" and isinstance(current, gym.Space):
        if content[0] is not None:
            put_back(content[0], current.np_random)
        _items(content[1:], _random_parts(current)[1:])
        return current
    if kind == "enum" and isinstance(current, Enum):
        return type(current)[content]
    if kind == "reference" and isinstance(current, _REFERENCES) and capture(current) == saved:
        return current
    if kind == "object" and _is_pure_python(current) and type(current).__qualname__ == content:
        attributes = vars(current)
        for name, part in saved["attributes"].items():
            attributes[name] = put_back(part, attributes.get(name))
        return current
    raise NotPlain(f"there is no such {kind} to fill in")


def _array(saved: Mapping[str, Any]) -> np.ndarray:
    array = np.frombuffer(saved["array"], saved["dtype"]).reshape(saved["shape"]).copy()
    if array.ndim < 2:
        return array
    array, given = array.transpose(np.argsort(saved["axes"])), iter(saved["unit_strides"])
    axes = zip(array.shape, array.strides, strict=True)
    strides = [next(given) if length == 1 else stride for length, stride in axes]
    return np.lib.stride_tricks.as_strided(array, strides=strides)


def _items(saved: list[Tree], current: Any) -> list[Any]:
    present = list(current) if isinstance(current, list | tuple | deque) else []
    present += [None] * (len(saved) - len(present))
    return [put_back(*pair) for pair in zip(saved, present, strict=False)]


def _dict(pairs: list[list[Tree]], current: Any) -> dict[Any, Any]:
    present = current if isinstance(current, dict) else {}
    # A copy keeps the class, and a defaultdict's factory.
    result = present.copy() if type(present) is not OrderedDict else OrderedDict()
    result.clear()
    for saved_key, part in pairs:
        key = put_back(saved_key)
        result[key] = put_back(part, present.get(key))
    return result


def _new_generator(state: Any) -> Any:
    if not isinstance(state, dict):
        return random.Random()
    if state["bit_generator"] not in _BIT_GENERATORS:
        raise NotPlain("its generator is of an unknown kind")
    bits = getattr(np.random, state["bit_generator"])()
    return np.random.RandomState(bits) if "has_gauss" in state else np.random.Generator(bits)


def _random_parts(space: gym.Space[Any]) -> list[Any]:
    """A space's generator, if it has made one yet, and the spaces in it."""
    inner = getattr(space, "spaces", ())
    return [vars(space).get("_np_random"), *(inner.values() if isinstance(inner, dict) else inner)]


def _is_pure_python(value: Any) -> bool:
    """Whether all of an object's state is in its `__dict__`."""
    kind: Any = type(value)
    if kind is types.SimpleNamespace:
        return True
    has_slots = any(vars(base).get("__slots__") for base in kind.__mro__)
    return kind.__new__ is object.__new__ and hasattr(value, "__dict__") and not has_slots


def offers_state(owner: Any) -> bool:
    """Whether it has `state()` and `load_state()`. In many envs, `state` is an array instead."""
    return all(callable(getattr(type(owner), name, None)) for name in ("state", "load_state"))


class StateKeeper:
    """Saves and loads one object: what its `state()` returns, and its plain attributes.

    Make it right after the object. Attributes that are still as they were then are not saved, so
    settings and constants always come from the code that runs.
    """

    def __init__(
        self,
        owner: Any,
        ignored: Collection[str] = (),
        *,
        max_bytes: int = MAX_ATTRIBUTE_BYTES,
        hooks: Any = None,
    ) -> None:
        """`hooks` is what offers `state()` and `load_state()` on the owner's behalf."""
        self.owner, self.name = owner, type(owner).__name__
        self.hooks: Any = hooks or (owner if offers_state(owner) else None)
        self._ignored, self._max_bytes = frozenset(ignored), max_bytes
        self._opaque: set[str] = set()
        _keep_attributes_fast(owner)
        self._initial = self._attributes()

    def save(self) -> dict[str, Any]:
        """`opaque` names what could not be captured."""
        saved = {"attributes": self.changed(self._attributes()), "opaque": sorted(self._opaque)}
        return saved | self.offered_state()

    def offered_state(self) -> dict[str, Any]:
        """What `state()` returns, or why it failed. That must not cost the run its weights."""
        try:
            return {"state": capture(self.hooks.state())} if self.hooks else {}
        except Exception as error:
            cause = str(error) if isinstance(error, NotPlain) else describe(error)
            return {"error": f"{self.name}.state() could not be saved: {cause}"}

    def changed(self, attributes: Mapping[str, Tree]) -> dict[str, Tree]:
        """Those of some captured attributes that are not as they were at first."""
        return {
            name: tree
            for name, tree in attributes.items()
            if name not in self._ignored
            if name not in self._initial or not _same(self._initial[name], tree)
        }

    def load(self, saved: Mapping[str, Any]) -> list[str]:
        """Takes back what `save` returned. Returns the names of what could not be put back."""
        failed = []
        if "error" in saved or ("state" in saved and not self.hooks):
            failed.append(f"{self.name}.state()")
        elif "state" in saved and self.offered_state().get("state") != saved["state"]:
            self.hooks.load_state(put_back(saved["state"]))
        opaque = saved["opaque"]
        initial = {name: tree for name, tree in self._initial.items() if name not in opaque}
        return failed + self.set_attributes(initial | saved["attributes"])

    def set_attributes(self, wanted: Mapping[str, Tree]) -> list[str]:
        failed, attributes = [], vars(self.owner)
        for name in self.differing(wanted):
            try:
                attributes[name] = put_back(wanted[name], attributes.get(name))
            except NotPlain:
                failed.append(f"{self.name}.{name}")
        return failed

    def differing(self, wanted: Mapping[str, Tree]) -> list[str]:
        present = self._attributes(wanted)
        return [
            name
            for name, tree in wanted.items()
            if name not in self._ignored
            if name not in present or not _same(present[name], tree)
        ]

    def initial_scalars(self) -> dict[str, Tree]:
        return {
            name: tree
            for name, tree in self._initial.items()
            if not isinstance(tree, dict | list) or "scalar" in tree or "float" in tree
        }

    def unsaved(self, saved: Mapping[str, Any]) -> list[str]:
        """The attributes that `saved` lacks, unless the owner's `state()` answers for them."""
        return [] if "state" in saved else list(saved["opaque"])

    def _attributes(self, names: Collection[str] | None = None) -> dict[str, Tree]:
        found = {}
        for name, value in vars(self.owner).items():
            if (
                name in self._ignored
                or name in self._opaque
                or not (names is None or name in names)
            ):
                continue
            try:
                found[name] = capture(value, MAX_ATTRIBUTE_ITEMS, self._max_bytes)
            except NotPlain:
                self._opaque.add(name)
        return found


def _keep_attributes_fast(owner: Any) -> None:
    """Gives the owner's `__dict__` keys of its own, as `popitem` does.

    Once `vars` has seen an object, CPython 3.11 cannot specialise access to attributes whose keys
    are shared with its class. That made a step of CartPole a fifth slower.
    """
    attributes = vars(owner)
    attributes["_agentctl_placeholder"] = None
    attributes.popitem()


def _same(first: Tree, second: Tree) -> bool:
    return type(first) is type(second) and bool(first == second)
