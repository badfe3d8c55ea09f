"""Captures Python values as plain data, and puts them back, with no pickle.

Plain are numbers, text, arrays, tensors, random generators, containers of those, and objects and
functions that hold only what is plain. Nothing here imports or constructs a class that the data
names: an object is only ever filled in, where the live program already has one.
"""

import base64
import functools
import hashlib
import json
import logging
import math
import random
import types
import weakref
from collections import deque
from collections.abc import Collection, Mapping
from contextlib import suppress
from enum import Enum
from pathlib import PurePath
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from stable_baselines3.common.vec_env import VecEnv

from agentctl.agents.envs.state.generators import (
    GENERATORS,
    generator_state,
    is_seedable,
    set_generator_state,
)

# JSON's values and bytes. A dict in it says what it stands for by its first key.
Tree = Any

MAX_DEPTH = 16
# These describe an env, and are no part of its state.
ENV_DESCRIPTIONS = ("spec", "_cached_spec", "_saved_kwargs", "metadata", "render_mode")

_AS_THEY_ARE = frozenset({type(None), bool, int, str, bytes})
_SEQUENCES: dict[str, Any] = {"tuple": tuple, "set": set, "frozenset": frozenset}
_BIT_GENERATORS = ("PCG64", "PCG64DXSM", "MT19937", "Philox", "SFC64")
# These hold no state, or none that is looked at. Only their names are captured.
_REFERENCES = (
    *(type, types.ModuleType, np.ufunc, np.dtype, range, slice, PurePath, logging.Logger),
    *(torch.device, types.MethodDescriptorType),
)
_METHODS = (types.MethodType, types.BuiltinMethodType)
FUNCTIONS = (types.FunctionType, functools.partial, *_METHODS)
_kept_elsewhere = weakref.WeakValueDictionary[int, Any]()


class NotPlain(Exception):
    """A value cannot be captured, or cannot be put back."""


def capture(value: Any, max_items: float = math.inf, max_bytes: float = math.inf) -> Tree:
    """A copy of the value as plain data. Equal values give equal trees."""
    return _Capture(max_items, max_bytes).tree(value, 0)


def mark_as_kept(value: Any) -> None:
    """Says that its state is saved on its own, so that whatever holds it captures only a name."""
    with suppress(TypeError):
        _kept_elsewhere[id(value)] = value
    if isinstance(value, VecEnv) and "venv" in vars(value):
        mark_as_kept(vars(value)["venv"])


def is_reference(value: Any) -> bool:
    return isinstance(value, _REFERENCES) or id(value) in _kept_elsewhere


def parts_of(value: Any) -> dict[str, Any]:
    """What a function or an object holds, by name."""
    if isinstance(value, _METHODS):
        return {"self": value.__self__}
    if isinstance(value, functools.partial):
        return {"func": value.func, "args": value.args, "keywords": value.keywords}
    if isinstance(value, types.FunctionType):
        cells = zip(value.__code__.co_freevars, value.__closure__ or (), strict=True)
        return {"__defaults__": value.__defaults__, "__kwdefaults__": value.__kwdefaults__} | dict(
            cells
        )
    if isinstance(value, types.CellType):
        with suppress(ValueError):
            return {"cell_contents": value.cell_contents}
        return {}
    if isinstance(value, gym.Env | VecEnv):
        return {name: part for name, part in vars(value).items() if name not in ENV_DESCRIPTIONS}
    return dict(vars(value))


def _name_of(value: Any) -> str:
    """Returns the name of a function or a class, or of another value's class.

    A function's name has a digest of its code, since all lambdas of a scope share a name.
    """
    is_named = isinstance(value, (*FUNCTIONS, *_REFERENCES)) and hasattr(value, "__qualname__")
    name: str = (value if is_named else type(value)).__qualname__
    if isinstance(value, types.FunctionType) and "<" in name:
        code = value.__code__
        constants = [item for item in code.co_consts if isinstance(item, int | float | str)]
        name += hashlib.sha256(repr((code.co_code, code.co_names, constants)).encode()).hexdigest()
    return name


def to_json(tree: Tree) -> str:
    return json.dumps(tree, default=lambda data: {"$base64": base64.b64encode(data).decode()})


def from_json(text: str | bytes) -> Tree:
    def with_bytes(found: dict[str, Any]) -> Any:
        return base64.b64decode(found["$base64"]) if "$base64" in found else found

    return json.loads(text, object_hook=with_bytes)


class _Capture:
    def __init__(self, items: float, size: float) -> None:
        self._items_left, self._bytes_left = items, size
        self._enclosing: set[int] = set()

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
            if not is_seedable(value):
                raise NotPlain("it draws from the operating system")
            return {"generator": self.tree(generator_state(value), depth)}
        if isinstance(value, gym.Space):
            return {"space": [self.tree(part, depth) for part in _random_parts(value)]}
        if isinstance(value, Enum):
            return {"enum": value.name}
        if is_reference(value):
            return {"reference": _name_of(value)}
        if id(value) in self._enclosing:
            return {"enclosing": _name_of(value)}
        if has_parts(value):
            self._enclosing.add(id(value))
            attributes = {name: self.tree(part, depth) for name, part in parts_of(value).items()}
            self._enclosing.remove(id(value))
            return {"object": _name_of(value), "attributes": attributes}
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


def put_back(saved: Tree, current: Any = None, fillable: Collection[int] = ()) -> Any:
    """The value that `saved` was captured from, which is `current` if that equals it already.

    Generators, spaces and objects are set in place, in `current`, since others may share them.
    So are the containers, arrays and closure cells whose `id` is in `fillable`. Any other may be a
    constant that the program only points at, and is replaced.
    """
    if current is not None and isinstance(saved, list | dict):
        with suppress(NotPlain):
            if is_same(capture(current), saved):
                return current
    value = _made(saved, current, fillable)
    is_filled = id(current) in fillable and value is not current and _fill(current, value)
    return current if is_filled else value


def is_same(first: Tree, second: Tree) -> bool:
    """Whether two trees are equal, where 1, 1.0 and True differ at the top."""
    return type(first) is type(second) and bool(first == second)


def _fill(current: Any, value: Any) -> bool:
    """Gives `current` the content of `value`, if it can take it."""
    if type(current) is not type(value):
        return False
    if isinstance(value, np.ndarray | torch.Tensor):
        if (current.shape, current.dtype) != (value.shape, value.dtype):
            return False
        if isinstance(value, torch.Tensor):
            current.detach().copy_(value)
        elif current.flags.writeable:
            current[...] = value
        # The layout has to be the saved one too.
        return is_same(capture(current), capture(value))
    if isinstance(value, dict):
        current.clear()
        for key, part in value.items():
            current[key] = part
    elif isinstance(value, set):
        current.clear()
        current.update(value)
    elif type(value) is list or (isinstance(value, deque) and value.maxlen == current.maxlen):
        current.clear()
        current.extend(value)
    else:
        return False
    return True


def _made(saved: Tree, current: Any, fillable: Collection[int]) -> Any:
    if isinstance(saved, list):
        return _items(saved, current, fillable)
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
        return _dict(content, current, fillable)
    if kind == "deque":
        return deque(_items(content, current, fillable), saved["maxlen"])
    if kind in _SEQUENCES:
        return _SEQUENCES[kind](_items(content, current, fillable))
    if kind == "namedtuple":
        items = _items(content, current, fillable)
        return type(current)(*items) if hasattr(current, "_fields") else tuple(items)
    if kind == "generator":
        state = put_back(content)
        generator = current if isinstance(current, GENERATORS) else _new_generator(state)
        set_generator_state(generator, state)
        return generator
    if kind == "space" and isinstance(current, gym.Space):
        if content[0] is not None:
            put_back(content[0], current.np_random)
        _items(content[1:], _random_parts(current)[1:], fillable)
        return current
    if kind == "enum" and isinstance(current, Enum):
        return type(current)[content]
    if kind == "enclosing" and _name_of(current) == content:
        return current
    is_fit = has_parts(current) and not is_reference(current)
    if kind == "object" and is_fit and _name_of(current) == content:
        present = parts_of(current)
        parts = {
            name: put_back(part, present.get(name), fillable)
            for name, part in saved["attributes"].items()
        }
        if all(name in present and present[name] is part for name, part in parts.items()):
            return current
        return _with_parts(current, parts, id(current) in fillable)
    raise NotPlain(f"there is no such {kind} to fill in")


def _with_parts(current: Any, parts: dict[str, Any], is_fillable: bool) -> Any:
    """The inverse of `parts_of`. A function keeps the live program's code."""
    if isinstance(current, _METHODS):
        if not hasattr(parts["self"], current.__name__):
            raise NotPlain("there is no such method")
        return getattr(parts["self"], current.__name__)
    if isinstance(current, functools.partial):
        return functools.partial(parts["func"], *parts["args"], **parts["keywords"])
    if isinstance(current, types.FunctionType):
        cells = tuple(parts.pop(name) for name in current.__code__.co_freevars)
        current = types.FunctionType(current.__code__, current.__globals__, closure=cells)
    elif isinstance(current, types.CellType):
        current = current if is_fillable else types.CellType()
    else:
        vars(current).update(parts)
        return current
    for name, part in parts.items():
        setattr(current, name, part)
    return current


def _array(saved: Mapping[str, Any]) -> np.ndarray:
    array = np.frombuffer(saved["array"], saved["dtype"]).reshape(saved["shape"]).copy()
    if array.ndim < 2:
        return array
    array, given = array.transpose(np.argsort(saved["axes"])), iter(saved["unit_strides"])
    axes = zip(array.shape, array.strides, strict=True)
    strides = [next(given) if length == 1 else stride for length, stride in axes]
    return np.lib.stride_tricks.as_strided(array, strides=strides)


def _items(saved: list[Tree], current: Any, fillable: Collection[int]) -> list[Any]:
    present = list(current) if isinstance(current, list | tuple | deque) else []
    present += [None] * (len(saved) - len(present))
    return [put_back(part, old, fillable) for part, old in zip(saved, present, strict=False)]


def _dict(pairs: list[list[Tree]], current: Any, fillable: Collection[int]) -> dict[Any, Any]:
    present = current if isinstance(current, dict) else {}
    # A copy keeps the class, and a defaultdict's factory.
    result = present.copy()
    result.clear()
    for saved_key, part in pairs:
        key = put_back(saved_key)
        result[key] = put_back(part, present.get(key), fillable)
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


def has_parts(value: Any) -> bool:
    """Whether `parts_of` gives all of its state."""
    kind: Any = type(value)
    if kind in (types.SimpleNamespace, types.CellType) or isinstance(value, FUNCTIONS):
        return True
    return _has_plain_instances(kind) and hasattr(value, "__dict__")


@functools.lru_cache(1024)
def _has_plain_instances(kind: Any) -> bool:
    has_slots = any(vars(base).get("__slots__") for base in kind.__mro__)
    return kind.__new__ is object.__new__ and not has_slots
