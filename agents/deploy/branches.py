"""Finds where the user's code reads a number that depends on the observation out of a tensor.

Tracing keeps the number that it saw, so the file would be wrong on inputs that no check has met.
"""

import ast
import linecache
import traceback
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

_READS = {"__bool__", "__float__", "__index__", "__int__", "item", "numpy", "tolist"}
_TESTED_PACKAGES = {"torch", "stable_baselines3", "sb3_contrib"}


def is_users(file: Path) -> bool:
    ours = Path(__file__).resolve().parents[1]
    return not file.resolve().is_relative_to(ours) and _TESTED_PACKAGES.isdisjoint(file.parts)


def lines_reading_values(graph: Callable[..., Any], inputs: Sequence[torch.Tensor]) -> list[str]:
    """Returns each `file:line` at which one pass reads the values of a tensor.

    Checks that can only raise are left out.
    """
    with torch.no_grad(), (watch := _Watch(inputs)):
        graph(*inputs)
    return [f"{Path(file).name}:{line}" for file, line in watch.places if not _is_check(file, line)]


class _Watch(TorchFunctionMode):
    def __init__(self, inputs: Sequence[torch.Tensor]) -> None:
        # By id. Holding the tensors keeps their ids from being used again.
        self._derived = {id(tensor): tensor for tensor in inputs}
        self.places: dict[tuple[str, int], None] = {}

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if any(id(tensor) in self._derived for tensor in _tensors([args, kwargs])):
            self._derived |= {id(tensor): tensor for tensor in _tensors(result)}
            caller = traceback.extract_stack(limit=2)[0]
            if getattr(func, "__name__", "") in _READS and is_users(Path(caller.filename)):
                self.places[caller.filename, caller.lineno or 0] = None
        return result


def _tensors(value: Any) -> list[torch.Tensor]:
    items = value.values() if isinstance(value, dict) else value
    if isinstance(value, dict | list | tuple):
        return [tensor for item in items for tensor in _tensors(item)]
    return [value] if isinstance(value, torch.Tensor) else []


def _is_check(file: str, line: int) -> bool:
    """Whether the line belongs to an `assert`, or to an `if` that only raises."""
    for node in ast.walk(ast.parse("".join(linecache.getlines(file)))):
        match node:
            case ast.Assert() | ast.If(body=[ast.Raise()], orelse=[]):
                if node.lineno <= line <= (node.end_lineno or node.lineno):
                    return True
    return False
