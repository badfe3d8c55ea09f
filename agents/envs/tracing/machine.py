"""Turns traced paths into machine code, and joins them into a tree at their guards.

Each path is compiled once, from the guard at which it leaves an earlier one. Results lie in memory,
where a later path finds them. Fixed instructions come first in each piece, and run again only
after Python has: their results are in the *cache* of the caller, which has one for each env.
"""

import ctypes
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from llvmlite import binding as llvm

from agentctl.agents.envs.tracing import native
from agentctl.agents.envs.tracing.trace import (
    MAX_INSTRUCTIONS,
    MOVE,
    Instruction,
    Node,
    Role,
    Unsupported,
    c_call,
)
from agentctl.agents.envs.tracing.tracer import TracedPath

CACHE_WORDS, MAX_EXITS, MAX_PATHS = 2**17, 2**18, 1024
# The words of `Machine.registers`. EPOCH grows by two whenever Python has run.
EXIT, EPOCH, RESULT = range(3)
# What a call returns if no path has taken the step.
MISSED: Any = object()
_EFFECTS = (Role.EFFECT, Role.OWN, Role.SAVE)
_PLACEHOLDER = re.compile(r"\$(r|\d+)")
_release = ctypes.PYFUNCTYPE(None, ctypes.c_int64)(native.address_of("Py_DecRef"))
_DECLARATIONS = "\n".join(
    [
        "declare void @llvm.memmove.p0i8.p0i8.i64(i8*, i8*, i64, i1)",
        "declare float @llvm.fabs.f32(float)\ndeclare double @llvm.fabs.f64(double)",
        *(
            f"declare {{{kind}, i1}} @llvm.{sign}{name}.with.overflow.{kind}({kind}, {kind})"
            for kind in ("i8", "i16", "i32", "i64")
            for sign in "su"
            for name in ("add", "sub", "mul")
        ),
    ]
)
# `row` is a kernel. It returns 0 for a result of None, and otherwise leaves Python to call `take`.
_ENTRIES = """
define i64 @row(i64 %cache) {{
  call i32 inttoptr (i64 {clear_errors} to i32 ()*)()
  %root = load i64 (i64)*, i64 (i64)** inttoptr (i64 {links} to i64 (i64)**)
  %result = call i64 %root(i64 %cache)
  %is_none = icmp eq i64 %result, {none}
  br i1 %is_none, label %none, label %other
none:
  call void inttoptr (i64 {release} to void (i64)*)(i64 %result)
  ret i64 0
other:
  store i64 %result, i64* inttoptr (i64 {result} to i64*)
  ret i64 1
}}
define i64 @take() {{
  %result = load i64, i64* inttoptr (i64 {result} to i64*)
  store i64 0, i64* inttoptr (i64 {result} to i64*)
  %has_result = icmp ne i64 %result, 0
  br i1 %has_result, label %done, label %missed
done:
  ret i64 %result
missed:
  call void inttoptr (i64 {hold} to void (i64)*)(i64 {missed})
  ret i64 {missed}
}}
define i64 @call(i64 %arguments) {{
  store i64 %arguments, i64* inttoptr (i64 {cache} to i64*)
  %old = load i64, i64* inttoptr (i64 {epoch} to i64*)
  %new = add i64 %old, 2
  store i64 %new, i64* inttoptr (i64 {epoch} to i64*)
  %status = call i64 @row(i64 {cache})
  %is_none = icmp eq i64 %status, 0
  br i1 %is_none, label %none, label %other
none:
  call void inttoptr (i64 {hold} to void (i64)*)(i64 {none})
  ret i64 {none}
other:
  %result = call i64 @take()
  ret i64 %result
}}
"""


@dataclass(eq=False)
class Path:
    """A compiled path. `slots` has each result's address, or if it is fixed, its cache offset."""

    traced: TracedPath
    slots: list[int]
    number: int
    # How many steps it was allowed before a check in all, and how many before the next one.
    granted: int = 0
    gap: int = 1


@dataclass(eq=False)
class Exit:
    """A place at which a step leaves the machine: before a path's instruction `index`.

    `role` is that instruction's. The fixed guards of a piece share one exit, whose role is VALUE.
    """

    path: Path | None
    index: int
    role: Role
    number: int
    # For the owner of the machine.
    hits: int = 0
    next_try: int = 0
    reason: Unsupported | None = None


@dataclass(eq=False)
class Machine:
    """The compiled paths of one function."""

    paths: list[Path] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.registers = np.zeros(RESULT + 1, np.int64)
        # Beyond that of a new cache.
        self.registers[EPOCH] = 2
        # For each path, the steps that it may still take before a check.
        self.allowances = np.zeros(MAX_PATHS, np.int64)
        self.exits = [Exit(None, 0, Role.GUARD, 0)]
        self.cache, self.epoch = self.new_cache(()), self.registers[EPOCH : EPOCH + 1]
        self.links, self._results = (
            np.zeros(MAX_EXITS, np.int64),
            np.zeros(MAX_INSTRUCTIONS, np.int64),
        )
        self._cache_size = native.WORD
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        # Without a processor's name, it has no fused multiply-add to round once in place of twice.
        # Optimising would take four times as long, and gain a twentieth.
        target = llvm.Target.from_default_triple().create_target_machine(opt=0, jit=True)
        entries = _ENTRIES.format(
            **{name: self.register(at) for name, at in (("epoch", EPOCH), ("result", RESULT))},
            links=native.data_of(self.links),
            cache=native.data_of(self.cache),
            none=id(None),
            missed=id(MISSED),
            clear_errors=native.address_of("PyUFunc_getfperr"),
            hold=native.address_of("Py_IncRef"),
            release=native.address_of("Py_DecRef"),
        )
        self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly(entries), target)
        self._engine.finalize_object()
        address = self._engine.get_function_address
        self.row: int = address("row")
        self.take: Callable[[], Any] = ctypes.PYFUNCTYPE(ctypes.py_object)(address("take"))
        self.call: Callable[[Any], Any] = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.py_object)(
            address("call")
        )

    @property
    def steps(self) -> int:
        """How many steps its paths have taken."""
        return sum(path.granted for path in self.paths) - int(
            self.allowances[: len(self.paths)].sum()
        )

    @staticmethod
    def new_cache(args: tuple[Any, ...]) -> np.ndarray:
        """Returns a cache for calls with arguments that the caller keeps alive."""
        cache = np.zeros(CACHE_WORDS, np.int64)
        cache[0] = id(args)
        return cache

    def allow(self, path: Path, steps: int) -> None:
        path.granted += steps - int(self.allowances[path.number])
        self.allowances[path.number] = steps

    def add(self, traced: TracedPath, at: Exit) -> None:
        """Compiles a path, to be taken by the steps that come to an exit."""
        old = at.path.traced.instructions if at.path else []
        new = traced.instructions
        same = next((i for i, (a, b) in enumerate(zip(old, new, strict=False)) if a != b), len(old))
        if new == old or (same > at.index and at.role is Role.GUARD):
            raise Unsupported("computes numbers that overflow, or that NumPy warns of")
        needed = self._cache_size + native.WORD * len(new)
        if (
            len(self.paths) == MAX_PATHS
            or needed > native.WORD * CACHE_WORDS
            or len(self.exits) + len(new) > MAX_EXITS
        ):
            raise Unsupported(f"takes more than {len(self.paths):,} different paths")
        start = min(same, at.index)
        # What the earlier path has done since they parted has to be undone, and all done anew.
        is_anew = any(each.role in _EFFECTS for each in old[start : at.index])
        start = 0 if is_anew else start
        path = Path(traced, at.path.slots[:start] if at.path else [], len(self.paths))
        for index in range(start, len(new)):
            is_fixed = new[index].is_fixed and new[index].type
            path.slots.append(
                self._cache_slot()
                if is_fixed
                else native.data_of(self._results) + native.WORD * index
            )
        writer = _Writer(self, path)
        if is_anew and at.path:
            writer.lines += _Writer(self, at.path, "old").clean_up(at.index, undo=True)
        self._engine.add_module(llvm.parse_assembly(writer.function(start, self._cache_slot())))
        self._engine.finalize_object()
        self.paths.append(path)
        self.links[at.number] = self._engine.get_function_address(f"path{path.number}")

    def last_exit(self) -> Exit | None:
        """Returns where the last step has left, unless it was taken or is cleaned up."""
        number = self.registers.item(EXIT)
        return self.exits[number] if number else None

    def words(self, at: Exit, nodes: tuple[Node, ...], cache: np.ndarray) -> list[int]:
        """Returns what some nodes were in the step that has just left."""
        assert at.path
        slots, instructions, base = (
            at.path.slots,
            at.path.traced.instructions,
            native.data_of(cache),
        )
        return [
            int(node)
            if isinstance(node, str)
            else native.word_at(slots[node] + base * instructions[node].is_fixed)
            for node in nodes
        ]

    def clean_up(self, at: Exit, cache: np.ndarray) -> None:
        """Undoes the step that has just left."""
        assert at.path
        self.registers[EXIT] = 0
        for index, instruction in _to_clean(at.path, at.index):
            if instruction.role is Role.SAVE:
                copy, memory, size = self.words(at, instruction.operands, cache)
                ctypes.memmove(memory, copy, size)
            else:
                _release(native.word_at(at.path.slots[index]))

    def new_exit(self, path: Path, index: int, role: Role) -> int:
        self.exits.append(Exit(path, index, role, len(self.exits)))
        return len(self.exits) - 1

    def _cache_slot(self) -> int:
        self._cache_size += native.WORD
        return self._cache_size - native.WORD

    def register(self, index: int) -> int:
        return native.data_of(self.registers) + native.WORD * index


def _to_clean(path: Path, end: int) -> list[tuple[int, Instruction]]:
    """Returns what has saved memory before an index, last first, and then what owns an object."""
    if end not in (known := vars(path).setdefault("_cleaning", {})):
        before = list(enumerate(path.traced.instructions[:end]))[::-1]
        known[end] = [
            each for role in (Role.SAVE, Role.OWN) for each in before if each[1].role is role
        ]
    return known[end]  # type: ignore[no-any-return]


class _Writer:
    """Writes the text of one path's function."""

    def __init__(self, machine: Machine, path: Path, prefix: str = "v") -> None:
        self._machine, self._path, self._prefix = machine, path, prefix
        self._instructions, self.lines = path.traced.instructions, list[str]()
        # The names of the results that the present block has.
        self._names: dict[int, str] = {}
        self._exit = _at(machine.register(EXIT))

    def function(self, start: int, stamp: int) -> str:
        machine, path, lines = self._machine, self._path, self.lines
        own = list(enumerate(self._instructions))[start:]
        # The stamp is the epoch if the fixed guards have held in it, and one more if they have not.
        self._start, self._fixed_exit = start, machine.new_exit(path, start, Role.VALUE)
        lines += [
            f"store i64 {self._fixed_exit}, {self._exit}",
            f"%epoch = load i64, {_at(machine.register(EPOCH))}",
            f"%stamp.a = add i64 %cache, {stamp}\n%stamp.p = inttoptr i64 %stamp.a to i64*",
            "%stamp = load i64, i64* %stamp.p\n%age = sub i64 %stamp, %epoch",
            "switch i64 %age, label %cold [i64 0, label %warm i64 1, label %leave]\ncold:",
            "%failed = add i64 %epoch, 1\nstore i64 %failed, i64* %stamp.p",
        ]
        for index, instruction in own:
            if instruction.is_fixed:
                self._write(index, instruction)
        lines.append("store i64 %epoch, i64* %stamp.p\nbr label %warm\nwarm:")
        self._names = {}
        for index, instruction in own:
            if not instruction.is_fixed:
                self._write(index, instruction)
        result = self._name(path.traced.result)
        lines.append(c_call("Py_IncRef", "", ["i64"]).replace("$0", result))
        self.clean_up(len(self._instructions), undo=False)
        lines += [
            f"store i64 0, {self._exit}\nret i64 {result}",
            f"leave:\n%exit = load i64, {self._exit}\n%link.a = mul i64 %exit, {native.WORD}",
            f"%link.b = add i64 %link.a, {native.data_of(machine.links)}",
            "%link.p = inttoptr i64 %link.b to i64*\n%link = load i64, i64* %link.p",
            "%is_linked = icmp ne i64 %link, 0\nbr i1 %is_linked, label %go_on, label %stop",
            "go_on:\n%next = inttoptr i64 %link to i64 (i64)*",
            "%result = musttail call i64 %next(i64 %cache)\nret i64 %result",
            "stop:\nret i64 0",
        ]
        body = "\n".join(lines)
        return f"{_DECLARATIONS}\ndefine i64 @path{path.number}(i64 %cache) {{\n{body}\n}}"

    def clean_up(self, end: int, *, undo: bool) -> list[str]:
        for index, instruction in _to_clean(self._path, end):
            if instruction.role is Role.OWN:
                self._text(c_call("Py_DecRef", "", ["i64"]), (index,), "")
            elif undo:
                copy, memory, size = instruction.operands
                self._text(MOVE, (memory, copy, size), f"undo{index}")
        return self.lines

    def _write(self, index: int, instruction: Instruction) -> None:
        text, kind, operands, role, is_fixed = instruction
        name, lines = f"v{index}", self.lines
        if role in (Role.GUARD, Role.RAISE, Role.COMMIT):
            if not is_fixed or role is Role.RAISE:
                # A fixed instruction runs ahead of all others of its piece.
                at = self._start if is_fixed else index
                lines.append(
                    f"store i64 {self._machine.new_exit(self._path, at, role)}, {self._exit}"
                )
            if role is Role.COMMIT:
                self._count_down()
                return
            condition, way_out = (
                self._name(operands[0]),
                "%leave" if role is Role.GUARD else "%stop",
            )
            targets = (f"%{name}", way_out) if text == "true" else (way_out, f"%{name}")
            lines.append(f"br i1 {condition}, label {targets[0]}, label {targets[1]}\n{name}:")
            if is_fixed and role is Role.RAISE:
                lines.append(f"store i64 {self._fixed_exit}, {self._exit}")
            return
        if kind:
            head, _, last = text.rpartition("\n")
            text = f"{head}\n%$r = {last}"
        self._text(text, operands, name)
        if kind:
            self._names[index] = f"%{name}"
            lines.append(f"store {kind} %{name}, {self._slot(index, f'{name}.to')}")

    def _count_down(self) -> None:
        allowance = _at(native.data_of(self._machine.allowances) + native.WORD * self._path.number)
        self.lines += [
            f"%allowed = load i64, {allowance}\n%is_due = icmp eq i64 %allowed, 0",
            "br i1 %is_due, label %stop, label %commit\ncommit:",
            f"%left = sub i64 %allowed, 1\nstore i64 %left, {allowance}",
        ]

    def _text(self, text: str, operands: tuple[Node, ...], name: str) -> None:
        names = list(map(self._name, operands))
        self.lines.append(
            _PLACEHOLDER.sub(lambda m: name if m[1] == "r" else names[int(m[1])], text)
        )

    def _name(self, node: Node) -> str:
        if isinstance(node, str):
            return node
        if node not in self._names:
            name = self._names[node] = f"%{self._prefix}{node}.at{len(self.lines)}"
            slot = self._slot(node, name[1:])
            self.lines.append(f"{name} = load {self._instructions[node].type}, {slot}")
        return self._names[node]

    def _slot(self, index: int, name: str) -> str:
        kind, slot = self._instructions[index].type, self._path.slots[index]
        if not self._instructions[index].is_fixed:
            return _at(slot, kind)
        self.lines.append(
            f"%{name}.a = add i64 %cache, {slot}\n%{name}.p = inttoptr i64 %{name}.a to {kind}*"
        )
        return f"{kind}* %{name}.p"


def _at(address: int, kind: str = "i64") -> str:
    return f"{kind}* inttoptr (i64 {address} to {kind}*)"
