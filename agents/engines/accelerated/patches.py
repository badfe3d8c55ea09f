"""Finds code of the user's own in place of code that the fast engine repeats.

A function tells where it was written by its globals, which `functools.wraps` does not change.
"""

import inspect
import sys
from collections.abc import Collection, Iterable
from functools import partial, partialmethod
from typing import Any

import torch
from torch import distributions
from torch.nn import functional

from agentctl.agents.engines.fast.kernels import gaussian
from agentctl.agents.specs.algorithms import PACKAGES

_LIBRARIES = frozenset(
    {*PACKAGES, "torch", "numpy", "gymnasium", "agentctl", *sys.stdlib_module_names}
)
_LIBRARIES -= {"unittest"}
# SB3 looks these up in torch's modules at each call.
_TORCH_FUNCTIONS = (
    (functional, "mse_loss"),
    (functional, "smooth_l1_loss"),
    (torch.nn.utils, "clip_grad_norm_"),
)
# Libraries patch other methods of torch's classes, which no result depends on.
_TORCH_METHODS = frozenset(
    {"__call__", "forward", "step", "zero_grad", "sample", "rsample", "log_prob", "entropy"}
)
_DISTRIBUTIONS = (distributions.Categorical, distributions.Bernoulli, distributions.Normal)
_CONSTANTS = ("LOG_STD_MIN", "LOG_STD_MAX")


def patched_part(parts: Iterable[Any]) -> str | None:
    """Returns the name of a replaced method of these objects, or of something that they call."""
    parts = list(parts)
    for part in parts:
        for name, member in vars(part).items():
            if hasattr(type(part), name) and callable(member) and _package(member) != "agentctl":
                return f"{type(part).__name__}.{name}"
    classes = dict.fromkeys(base for part in parts for base in type(part).__mro__)
    for kind in (*classes, *_DISTRIBUTIONS):
        # Its code is recorded, and not repeated.
        if issubclass(kind, torch.nn.Module) and is_users(kind):
            continue
        is_torchs = kind.__module__.startswith("torch.")
        for name in vars(kind).keys() & _TORCH_METHODS if is_torchs else vars(kind):
            if _package(vars(kind)[name]) not in _LIBRARIES:
                return f"{kind.__name__}.{name}"
    return _patched_global(classes)


def patched_method(model: Any, names: Collection[str]) -> str | None:
    """Returns which of these methods a subclass or a patch has replaced, or what they call."""
    for name in names:
        if {_package(getattr(owner, name)) for owner in (model, type(model))} - _LIBRARIES:
            return f"{type(model).__name__}.{name}"
    for module, name in _TORCH_FUNCTIONS:
        function = getattr(module, name)
        if _package(function) != "torch" or function.__name__ != name:
            return f"{module.__name__}.{name}"
    return _patched_global(type(model).__mro__)


def is_users(kind: type) -> bool:
    """Returns whether a class is from elsewhere than the libraries that the fast engine knows."""
    return _package(kind) not in _LIBRARIES


def _patched_global(classes: Iterable[type]) -> str | None:
    """Returns a replaced function, class or constant of the SB3 modules that have the classes."""
    for path in dict.fromkeys(kind.__module__ for kind in classes):
        for name, member in vars(sys.modules[path]).items() if _is_loaded_sb3(path) else ():
            is_other_constant = name in _CONSTANTS and member != getattr(gaussian, name)
            if is_other_constant or _package(member) not in _LIBRARIES:
                return f"{path}.{name}"
    return None


def _is_loaded_sb3(path: str) -> bool:
    return path.startswith(PACKAGES) and path in sys.modules


def _package(member: Any) -> str:
    """Returns the top-level package in which a function or class was written."""
    if isinstance(member, property):
        return _package(member.fget)
    if isinstance(member, partial | partialmethod):
        return _package(member.func)
    if inspect.ismethod(member) or isinstance(member, staticmethod | classmethod):
        return _package(member.__func__)
    if inspect.isfunction(member):
        module = member.__globals__.get("__name__", "")
    elif callable(member):
        module = (member if isinstance(member, type) else type(member)).__module__
    else:
        module = "builtins"
    return str(module).partition(".")[0]
