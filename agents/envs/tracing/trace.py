"""A trace: the instructions of one path through a step, as lines of LLVM's assembly language.

A *guard* ends the path if its condition fails. Memory that is written before that is saved first,
and Python's containers change only after the last guard, so a step can always be left to Python.
An instruction is *fixed* if its result can only change while Python runs.
"""

import ctypes
from collections.abc import Callable, Hashable
from enum import Enum, auto
from typing import Any, NamedTuple

import numpy as np

from agentctl.agents.envs.tracing import native

MAX_INSTRUCTIONS = 20_000
ROOM_BYTES = 2**22
# NumPy takes another loop for arrays that seem to overlap, and 2.0 counts those that touch.
ROOM_GAP = 64
SET_METHODS = (set.add, set.discard)

# The index of an instruction, or a constant as LLVM writes it.
Node = int | str
NULL, TRUE, FALSE = "0", "true", "false"


class Place(NamedTuple):
    file: str
    line: int
    code: str


class Unsupported(Exception):
    """The step does something that is not known to compile exactly. The message says what."""

    place: Place | None = None


class Retry(BaseException):
    """The tracer has learnt something that changes the instructions so far."""


class Role(Enum):
    VALUE = auto()
    EFFECT = auto()
    # Gives a reference that the step has to release.
    OWN = auto()
    # Copies memory. Its operands are the copy's address, the memory's and the size.
    SAVE = auto()
    GUARD = auto()
    # A guard that fails with an exception set, from which no other path can go on.
    RAISE = auto()
    # Where the step can no longer fail. Its operands are the containers that then change.
    COMMIT = auto()


class Instruction(NamedTuple):
    """One operation of a path, as LLVM text.

    In `text`, $0 and so on are the operands, and $r is a name of its own to build others on.

    If it has a `type`, its last line is the expression of its result.
    """

    text: str
    type: str
    operands: tuple[Node, ...]
    role: Role
    is_fixed: bool


class Context:
    """What all traces of one function share, so that equal steps give equal instructions."""

    def __init__(self) -> None:
        self.room = np.zeros(ROOM_BYTES, np.uint8)
        # The names and keys that steps write, and those that compiled paths take for fixed.
        self.varying: set[Hashable] = set()
        self.assumed: set[Hashable] = set()
        # The conditions in the source whose two sides cannot be computed together.
        self.unmergeable: set[object] = set()
        self.kept: dict[Hashable, Any] = {}
        # A commit finds these methods here, so that a check can put others in their place.
        self.set_methods = np.array(SET_METHODS, object)


class Trace:
    """The instructions so far, and what the step has touched."""

    # Calls a value as the step would. The tracer sets it.
    call: Callable[..., Any]

    def __init__(self, context: Context) -> None:
        self.context, self.instructions = context, list[Instruction]()
        self.assumed: set[Hashable] = set()
        # The value of each container or object that was read, by the id of the real one.
        self.objects: dict[int, Any] = {}
        # Within a side of a merged condition: whether that side is taken, as a node and now.
        self.condition: tuple[Node, bool] | None = None
        # There, the tables and keys that were written, with what they had.
        self.overwritten: list[tuple[Any, Hashable, Any]] = []
        self._known: dict[Instruction, int] = {}
        self._saved: dict[tuple[Node, int], tuple[int, bytes, object]] = {}
        self._room = native.data_of(context.room)
        self._room_end = self._room + ROOM_BYTES

    def value(self, text: str, kind: str, *operands: Node, may_be_fixed: bool = True) -> Node:
        """Adds an instruction without effects, unless the trace has it already."""
        is_fixed = may_be_fixed and all(map(self.is_fixed, operands))
        return self._once(Instruction(text, kind, operands, Role.VALUE, is_fixed))

    def effect(self, text: str, kind: str, *operands: Node, role: Role = Role.EFFECT) -> Node:
        return self._add(Instruction(text, kind, operands, role, False))

    def guard(self, condition: Node, holds: bool = True, role: Role = Role.GUARD) -> None:
        """Ends the path unless the condition is as it `holds` now."""
        if condition != (TRUE if holds else FALSE):
            text = TRUE if holds else FALSE
            self._once(Instruction(text, "", (condition,), role, self.is_fixed(condition)))

    def fork(self, condition: Node, holds: bool) -> bool:
        """Follows the step's own decision, and returns it."""
        if not self.is_fixed(condition):
            self.refuse_if_merging()
        self.guard(condition, holds)
        return holds

    def refuse_if_merging(self) -> None:
        if self.condition:
            raise Unsupported("an effect on one side of a merged condition")

    def is_fixed(self, node: Node) -> bool:
        return isinstance(node, str) or self.instructions[node].is_fixed

    def add(self, a: Node, b: Node, scale: int = 1) -> Node:
        """Returns the word `a + b * scale`."""
        if isinstance(b, str):
            return self.offset(a, int(b) * scale)
        return self.value(f"%$r.a = mul i64 $1, {scale}\nadd i64 $0, %$r.a", "i64", a, b)

    def offset(self, node: Node, amount: int) -> Node:
        if isinstance(node, str):
            return str(int(node) + amount)
        return self.value(f"add i64 $0, {amount}", "i64", node) if amount else node

    def compare(self, how: str, a: Node, b: Node, kind: str = "i64") -> Node:
        if a == b and how == "eq":
            return TRUE
        return self.value(f"icmp {how} {kind} $0, $1", "i1", a, b)

    def expect(self, node: Node, number: int, kind: str = "i64") -> None:
        self.guard(self.compare("eq", node, str(number), kind))

    def select(self, condition: Node, a: Node, b: Node, kind: str = "i64") -> Node:
        if a == b or isinstance(condition, str):
            return b if condition == FALSE else a
        return self.value(f"select i1 $0, {kind} $1, {kind} $2", kind, condition, a, b)

    def both(self, a: Node, b: Node) -> Node:
        return self.select(a, b, FALSE, "i1")

    def negated(self, condition: Node) -> Node:
        return self.select(condition, FALSE, TRUE, "i1")

    def field(
        self, node: Node, offset: int, kind: str = "i64", *, may_be_fixed: bool = True
    ) -> Node:
        """Reads a field of a Python object, which stays as it is until the commit."""
        return self.value(_load(kind, offset), kind, node, may_be_fixed=may_be_fixed)

    def load(self, address: Node, kind: str) -> Node:
        return self.effect(_load(kind, 0), kind, address)

    def store(self, address: Node, node: Node, kind: str = "i64") -> None:
        text = f"%$r.p = inttoptr i64 $0 to {kind}*\nstore {kind} $1, {kind}* %$r.p, align 1"
        self.effect(text, "", address, node)

    def move(self, target: Node, source: Node, size: int, role: Role = Role.EFFECT) -> None:
        if size:
            self.effect(MOVE, "", target, source, str(size), role=role)

    def ask(
        self, function: str, *words: Node, kind: str = "i64", may_be_fixed: bool = True
    ) -> Node:
        """Calls a C function that has no effect."""
        text = c_call(function, kind, ["i64"] * len(words))
        return self.value(text, kind, *words, may_be_fixed=may_be_fixed)

    def borrow(self, function: str, *words: Node) -> Node:
        """Calls a C function for a new reference to an object that something else keeps alive."""
        lines = [
            f"%$r.o = {c_call(function, 'i64', ['i64'] * len(words))}",
            c_call("Py_DecRef", "", ["i64"]).replace("$0", "%$r.o"),
            "add i64 %$r.o, 0",
        ]
        node = self.value("\n".join(lines), "i64", *words)
        self.guard(self.compare("ne", node, NULL), role=Role.RAISE)
        return node

    def run(self, function: str | int, *words: Node, kind: str = "") -> Node:
        """Calls a C function for its effect."""
        return self.effect(c_call(function, kind, ["i64"] * len(words)), kind, *words)

    def own(self, function: str, *operands: Node, kinds: tuple[str, ...] = ()) -> Node:
        """Calls a C function for a new object."""
        text = c_call(function, "i64", list(kinds) or ["i64"] * len(operands))
        node = self.effect(text, "i64", *operands, role=Role.OWN)
        self.guard(self.compare("ne", node, NULL), role=Role.RAISE)
        return node

    def check_float_errors(self) -> None:
        """Leaves the step to Python if NumPy may warn of its arithmetic so far."""
        mask = native.FLOAT_ERRORS | (native.UNDERFLOW if np.geterr()["under"] != "ignore" else 0)
        errors = self.run("PyUFunc_getfperr", kind="i32")
        self.guard(self.value(f"%$r.a = and i32 $0, {mask}\nicmp eq i32 %$r.a, 0", "i1", errors))

    def room(self, size: int) -> Node:
        """Returns the address of so many bytes that are this step's own."""
        address = -(-self._room // ROOM_GAP) * ROOM_GAP
        self._room = address + size + ROOM_GAP
        if self._room > self._room_end:
            raise Unsupported("computes arrays of several megabytes")
        return str(address)

    def words(self, *nodes: Node) -> Node:
        """Returns the address of a row of words."""
        if all(isinstance(node, str) for node in nodes):
            return self.data(np.array(list(map(int, nodes)), np.int64).tobytes())
        address = self.room(native.WORD * len(nodes))
        for index, node in enumerate(nodes):
            self.store(self.offset(address, native.WORD * index), node)
        return address

    def data(self, content: bytes) -> Node:
        """Returns the address of constant bytes."""
        if (key := (bytearray, content)) not in self.context.kept:
            self.context.kept[key] = np.frombuffer(content + bytes(ROOM_GAP), np.uint8).copy()
        return str(native.data_of(self.context.kept[key]))

    def pointer(self, constant: object) -> Node:
        """Returns the address of an object that is the constant, or cannot be told from it."""
        return str(id(self.context.kept.setdefault(_identity(constant), constant)))

    def save(self, address: Node, real_address: int, size: int, holder: object) -> None:
        """Notes memory of `holder` that is about to change, both here and when the path runs."""
        if (address, size) not in self._saved:
            self._saved[address, size] = real_address, ctypes.string_at(real_address, size), holder
            self.move(self.room(size), address, size, Role.SAVE)

    def undo(self) -> None:
        """Puts back the memory that tracing has changed."""
        for address, content, _ in reversed(self._saved.values()):
            ctypes.memmove(address, content, len(content))

    def _once(self, instruction: Instruction) -> Node:
        if instruction not in self._known:
            self._known[instruction] = self._add(instruction)
        return self._known[instruction]

    def _add(self, instruction: Instruction) -> int:
        if len(self.instructions) >= MAX_INSTRUCTIONS:
            raise Unsupported(f"makes the step longer than {MAX_INSTRUCTIONS:,} instructions")
        self.instructions.append(instruction)
        return len(self.instructions) - 1


MOVE = """%$r.a = inttoptr i64 $0 to i8*
%$r.b = inttoptr i64 $1 to i8*
call void @llvm.memmove.p0i8.p0i8.i64(i8* %$r.a, i8* %$r.b, i64 $2, i1 false)"""


def c_call(function: str | int, returns: str, kinds: list[str]) -> str:
    """Returns the text of a call of a C function, given by its name or its address."""
    address = native.address_of(function) if isinstance(function, str) else function
    signature = f"{returns or 'void'} ({', '.join(kinds)})*"
    arguments = ", ".join(f"{kind} ${index}" for index, kind in enumerate(kinds))
    return f"call {returns or 'void'} inttoptr (i64 {address} to {signature})({arguments})"


def _load(kind: str, offset: int) -> str:
    return (
        f"%$r.a = add i64 $0, {offset}\n%$r.p = inttoptr i64 %$r.a to {kind}*\n"
        f"load {kind}, {kind}* %$r.p, align 1"
    )


def _identity(constant: Any) -> Any:
    """Returns a key that only constants share which no step could tell apart."""
    kind = type(constant)
    if kind is slice:
        return kind, _identity((constant.start, constant.stop, constant.step))
    if isinstance(constant, tuple):
        return kind, *map(_identity, constant)
    if kind is float or isinstance(constant, np.number):
        return kind, np.array(constant).tobytes()
    return (kind, constant) if kind in (int, str, bytes, range, frozenset) else id(constant)
