"""The values that a traced step computes with.

Each has the real value that Python would have, so Python and NumPy themselves decide every type,
dtype and shape. Anything that is not `Traced` is a constant, or a tuple or slice of values.
"""

from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from agentctl.agents.envs.tracing.trace import Node, Trace

MISSING: Any = object()


class Traced:
    """A value that may be another one the next time that the path runs."""


@dataclass(eq=False)
class Number(Traced):
    """A bool, an int, a float or a NumPy scalar."""

    real: Any
    node: Node


class Option(NamedTuple):
    """What a `Mixed` is while a condition holds, and whether that holds now."""

    condition: Node
    value: Any
    is_taken: bool


@dataclass(eq=False)
class Mixed(Traced):
    """A number whose type depends on data, as that of `max(0, x)`. It has an option per type."""

    options: list[Option]


@dataclass(eq=False)
class Array(Traced):
    """An array at an `address`. Its first axis has the node `length`, until a guard settles that.

    One with a `node` is a Python object, and one with a `base` a view. Any other is in the room.
    """

    real: np.ndarray
    address: Node
    length: Node | None = None
    node: Node | None = None
    base: "Array | None" = None
    # Whether it was there before the step, so that a write has to be saved.
    is_old: bool = False
    # Whether Python's may have other strides, on which the order of a sum depends.
    is_loose: bool = False

    @property
    def root(self) -> "Array":
        return self.base or self


@dataclass(eq=False)
class Opaque(Traced):
    """An object of a known type that is only passed on, such as a string or a date."""

    real: Any
    node: Node


@dataclass(eq=False)
class Unread(Traced):
    """An item of a container that needs no guard while it is only moved."""

    real: Any
    pointer: Callable[[], Node]


@dataclass(eq=False)
class Sequence(Traced):
    """A list, a deque or a set. One with a `node` is the object `real`, after the calls in `log`.

    Once its length is settled, `items` has all its values. Until then it is `real` with `appended`
    at its end, less so many items at its start as `dropped` says.
    """

    kind: type
    items: Any = None
    node: Node | None = None
    real: Any = None
    appended: list[Any] = field(default_factory=list)
    dropped: Any = 0
    log: list[tuple[str, tuple[Any, ...]]] = field(default_factory=list)


@dataclass(eq=False)
class Table(Traced):
    """A dict, or the attributes of an object or a module. `changes` lie over those of `real`."""

    kind: type
    changes: dict[Any, Any]
    node: Node | None = None
    real: Any = None
    # The keys that the step has looked for. MISSING stands for any key.
    looked_up: set[Hashable] = field(default_factory=set)
    # The keys of `real`, once the path insists on them.
    real_keys: list[Hashable] | None = None


@dataclass(eq=False)
class Instance(Traced):
    """An object of a class that is written in Python. Without a `node`, the step has made it."""

    kind: type
    attributes: Table
    node: Node | None = None
    real: Any = None


@dataclass(eq=False)
class Function(Traced):
    """A Python function. Each copy of an env may have its own, with the same code."""

    real: Any
    node: Node


@dataclass(eq=False)
class Method(Traced):
    """A function that is bound to `owner`. For a built-in type, `function` is only a name."""

    owner: Any
    function: Any


@dataclass(eq=False)
class Iteration(Traced):
    """Something to loop over that is no container: a `zip`, a generator, a dict's items."""

    values: Iterable[Any]


class Keys(Iteration):
    """What `keys()` of a dict gives. It compares as a set does."""


def iterator(t: Trace, values: Iterable[Any]) -> Iteration:
    """Returns an iteration that is used up, which one side of a merged condition must not do."""
    source, condition = iter(values), t.condition

    def advance() -> Iterator[Any]:
        while True:
            if t.condition is not condition:
                t.refuse_if_merging()
            if (value := next(source, MISSING)) is MISSING:
                return
            yield value

    return Iteration(advance())


def is_constant(value: Any) -> bool:
    if isinstance(value, tuple):
        return all(map(is_constant, value))
    if type(value) is slice:
        return is_constant((value.start, value.stop, value.step))
    return not isinstance(value, Traced)


def like(example: tuple[Any, ...], items: Iterable[Any]) -> tuple[Any, ...]:
    """Returns the items in a tuple of the example's class, which may be a named tuple."""
    return tuple.__new__(type(example), items)
