"""Reads the data in a pickle, without importing or calling anything that it names.

Each name becomes a `Record`, and calling a record gives another, which notes the arguments.
"""

import io
import pickle
import pickletools
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np

MAX_BYTES = 64 * 10**6
MAX_OPERATIONS = 500_000
MAX_PLAIN_VALUES = 10_000
MAX_PLAIN_DEPTH = 20


@dataclass(eq=False, repr=False, slots=True)
class Record:
    """What a pickle says of a class or function, or of an object if `arguments` is not None."""

    path: str
    arguments: list[Any] | None = None
    state: Any = None
    # What was put into it, if it is a kind of dict or of list.
    items: dict[Any, Any] = field(default_factory=dict)
    values: list[Any] = field(default_factory=list)

    @property
    def name(self) -> str:
        return self.path.rpartition(".")[2]

    def __call__(self, *arguments: Any) -> "Record":
        match self.name, arguments:
            # This is how cloudpickle gives a function its name and closure.
            case "_function_setstate", (Record() as function, [_, state]):
                function.state = state
        return Record(self.path, list(arguments))

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def __setitem__(self, key: Any, value: Any) -> None:
        self.items[key] = value

    def append(self, value: Any) -> None:
        self.values.append(value)


def _gather(count: int) -> Callable[[Any], None]:
    def load(reader: Any) -> None:
        reader.append([reader.stack.pop() for _ in range(count)][::-1])

    return load


def _new_with_keywords(reader: Any) -> None:
    reader.stack.pop()
    reader.load_reduce()


# The unpickler in C cannot be told to make lists of tuples. Hashing a tuple can take years, or
# overflow the stack, and a list as a key is merely an error.
_Base: Any = pickle._Unpickler  # noqa: SLF001


class _Reader(_Base):  # type: ignore[misc]
    dispatch: ClassVar[dict[int, Callable[[Any], None]]] = _Base.dispatch | {
        pickle.EMPTY_TUPLE[0]: _gather(0),
        pickle.TUPLE1[0]: _gather(1),
        pickle.TUPLE2[0]: _gather(2),
        pickle.TUPLE3[0]: _gather(3),
        pickle.TUPLE[0]: _Base.load_list,
        pickle.FROZENSET[0]: _Base.load_list,
        pickle.NEWOBJ[0]: _Base.load_reduce,
        pickle.NEWOBJ_EX[0]: _new_with_keywords,
    }

    def find_class(self, module: str, name: str) -> Record:
        return Record(f"{module}.{name}")

    def get_extension(self, code: int) -> None:
        raise pickle.UnpicklingError("it uses the registry of extensions")


def read_inert(content: bytes) -> Any:
    """The pickle's value, with lists for tuples and records for objects. Raises ValueError."""
    if len(content) > MAX_BYTES:
        raise ValueError(f"it is larger than {MAX_BYTES:,} bytes, the limit")
    try:
        # This pass also finds a length that the content does not have, before it is allocated.
        is_short = all(
            index < MAX_OPERATIONS for index, _ in enumerate(pickletools.genops(content))
        )
        value = _Reader(io.BytesIO(content)).load() if is_short else None
    except Exception:
        raise ValueError("it is cut short, damaged or no pickle") from None
    if not is_short:
        raise ValueError(f"it has more than {MAX_OPERATIONS:,} operations, the limit")
    return value


def attributes(value: Any) -> dict[Any, Any]:
    """The attributes of an object, or none if the value is something else."""
    return value.state if isinstance(value, Record) and isinstance(value.state, dict) else {}


def as_dict(value: Any) -> dict[Any, Any]:
    """The items of a dict, or of a subclass such as OrderedDict."""
    return value.items if isinstance(value, Record) else dict(value)


def as_array(value: Any) -> np.ndarray:
    """A number, or NumPy's array or scalar of numbers. Raises ValueError for anything else."""
    match value:
        case bool() | int() | float():
            return np.array(value, float if isinstance(value, float) else np.int64)
        case Record(name="_reconstruct", state=[_, shape, dtype, is_fortran, content]):
            order: Any = "F" if is_fortran else "C"
        case Record(name="_frombuffer", arguments=[content, dtype, shape, order]):
            pass
        case Record(name="scalar", arguments=[dtype, content]):
            shape, order = [], "C"
        case _:
            raise ValueError("expected an array of numbers")
    if isinstance(content, Record) and content.name == "encode":
        # Protocol 2 has no bytes.
        content = (content.arguments or [""])[0].encode("latin-1")
    return np.frombuffer(content, _dtype(dtype)).reshape(shape, order=order).copy()


def as_plain(value: Any) -> Any:
    """Numbers, texts, lists and dicts, with classes by name. Raises ValueError for other values."""
    left = MAX_PLAIN_VALUES

    def convert(item: Any, depth: int) -> Any:
        nonlocal left
        left -= 1
        # A pickle can hold a loop, or one list a billion times.
        if left < 0 or depth > MAX_PLAIN_DEPTH:
            raise ValueError("it is too large")
        match item:
            case None | bool() | int() | float() | str():
                return item
            case list():
                return [convert(inner, depth + 1) for inner in item]
            case dict() if all(isinstance(key, str) for key in item):
                return {key: convert(inner, depth + 1) for key, inner in item.items()}
            case Record(arguments=None):
                return item.path
            case Record(name="scalar"):
                return as_array(item).item()
        raise ValueError("it is an object")

    return convert(value, 0)


def _dtype(record: Any) -> np.dtype[Any]:
    match record:
        case Record(name="dtype", arguments=[str(kind), *_], state=[_, str(order), *_]):
            if re.fullmatch(r"[<>|=](b1|[iu][1248]|f[248])", order + kind):
                return np.dtype(order + kind)
    raise ValueError("expected an array of numbers")
