"""Turns traced paths into machine code, and joins them into a tree at their guards.

Each path is compiled once, from the guard at which it leaves an earlier one. Results lie in memory,
where a later path finds them. Fixed instructions come first in each piece, and run again only
after Python has: their results are in the *cache* of the caller, which has one for each env.
"""

import ctypes
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from llvmlite import binding as llvm

from agentctl.agents.envs.tracing import native
from agentctl.agents.envs.tracing.assembly import ENTRIES, EPOCH, EXIT, RESULT, PathWriter
from agentctl.agents.envs.tracing.trace import (
    MAX_INSTRUCTIONS,
    Instruction,
    Node,
    Role,
    Unsupported,
)
from agentctl.agents.envs.tracing.tracer import TracedPath

CACHE_WORDS, MAX_EXITS, MAX_PATHS = 2**17, 2**18, 1024
# What a call returns if no path has taken the step.
MISSED: Any = object()
_EFFECTS = (Role.EFFECT, Role.OWN, Role.SAVE)
_release = ctypes.PYFUNCTYPE(None, ctypes.c_int64)(native.address_of("Py_DecRef"))


@dataclass(eq=False)
class Path:
    """A compiled path. `slots` has each result's address, or if it is fixed, its cache offset."""

    traced: TracedPath
    slots: list[int]
    number: int
    # How many steps it was allowed in all, and how many of them were checked.
    granted: int = 0
    checks: int = 0
    _cleaning: dict[int, list[tuple[int, Instruction]]] = field(default_factory=dict)

    def to_clean(self, end: int) -> list[tuple[int, Instruction]]:
        """Returns what has saved memory before an index, last first, then what owns an object."""
        if end not in self._cleaning:
            before = list(enumerate(self.traced.instructions[:end]))[::-1]
            self._cleaning[end] = [
                each for role in (Role.SAVE, Role.OWN) for each in before if each[1].role is role
            ]
        return self._cleaning[end]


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
        self.links = np.zeros(MAX_EXITS, np.int64)
        self._results = np.zeros(MAX_INSTRUCTIONS, np.int64)
        self._cache_size = native.WORD
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        # Without a processor's name, it has no fused multiply-add to round once in place of twice.
        # Optimising would take four times as long, and gain a twentieth.
        target = llvm.Target.from_default_triple().create_target_machine(opt=0, jit=True)
        entries = ENTRIES.format(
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
        writer = PathWriter(self, path)
        if is_anew and at.path:
            writer.lines += PathWriter(self, at.path, "old").clean_up(at.index, undo=True)
        try:
            module = llvm.parse_assembly(writer.function(start, self._cache_slot()))
        except RuntimeError as error:
            raise Unsupported("gives code that LLVM refuses") from error
        self._engine.add_module(module)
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
        slots, instructions = at.path.slots, at.path.traced.instructions
        base = native.data_of(cache)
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
        for index, instruction in at.path.to_clean(at.index):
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
