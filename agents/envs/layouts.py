"""The parts of a space, and the order in which flattening puts them side by side."""

import math
from collections.abc import Iterator
from typing import Any

from gymnasium import Space, spaces

ARRAY_SPACES = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)


def parts_of(space: Space[Any]) -> dict[Any, Space[Any]]:
    """What a Dict or a Tuple holds, by key or index. Any other space has no parts."""
    if isinstance(space, spaces.Dict):
        return dict(space.spaces)
    return dict(enumerate(space)) if isinstance(space, spaces.Tuple) else {}


def leaves(space: Space[Any], path: str = "") -> Iterator[tuple[str, Space[Any]]]:
    """Each space that has no parts, with the keys that lead to it, as in `arm.angle`."""
    if not (parts := parts_of(space)):
        yield path, space
    for key, part in parts.items():
        is_named = isinstance(space, spaces.Dict)
        yield from leaves(part, f"{path}.{key}".removeprefix(".") if is_named else path)


def holds_only_arrays(space: Space[Any]) -> bool:
    return all(isinstance(leaf, ARRAY_SPACES) for _, leaf in leaves(space))


def size(space: Space[Any]) -> int:
    """Returns how many numbers a member of the space has."""
    return sum(math.prod(leaf.shape or ()) for _, leaf in leaves(space))


def is_flattenable(space: Space[Any]) -> bool:
    try:
        return isinstance(spaces.flatten_space(space), spaces.Box)
    except NotImplementedError:
        return False


def filtering_wrapper(space: Space[Any]) -> str | None:
    """The flag that keeps only the parts that are arrays, if there are any."""
    keys = [key for key, part in parts_of(space).items() if holds_only_arrays(part)]
    return f'--wrapper "FilterObservation(filter_keys={keys})"' if keys else None


def layout(space: Space[Any]) -> list[str]:
    """A name for each leaf, in order. Those of a Tuple are told apart by kind and size."""
    return [path or _kind_and_size(leaf) for path, leaf in leaves(space)]


def reordering(before: list[str], now: list[str]) -> str | None:
    """Says so if two layouts have the same parts in another order."""
    if before == now or sorted(before) != sorted(now):
        return None
    return f"the model saw {', '.join(before)} in that order, and here they are {', '.join(now)}"


def _kind_and_size(space: Space[Any]) -> str:
    size = [int(space.n)] if isinstance(space, spaces.Discrete) else list(space.shape or ())
    return f"{type(space).__name__}{size}"


def has_whole_numbers(space: Space[Any]) -> bool:
    """Whether any part of a space is a Box of integers or flags."""
    return any(isinstance(leaf, spaces.Box) and leaf.dtype.kind != "f" for _, leaf in leaves(space))
