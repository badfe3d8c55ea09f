"""Spreads parts of a program over threads. No result depends on which thread took which part.

Waking a sleeping thread takes as long as a small matrix product. So the other threads spin while
updates follow each other. A part that none of them has begun is done by the main thread, so a
busy machine slows a training down no more than it must.
"""

import threading
from collections.abc import Hashable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from agentctl.agents.engines.fast.compiler import language as ops
from agentctl.agents.engines.fast.compiler.kernel import Call, kernel, recorded_calls
from agentctl.agents.engines.fast.compiler.language import LANES, Ints, helper
from agentctl.agents.engines.fast.compiler.program import CallTable, in_sequence, recording
from agentctl.agents.engines.fast.compiler.python_calls import python_call, record

# Multiplications. Less work than this is done sooner than it is handed over.
MIN_SHARED_WORK = 1_000_000
# Multiplications that take about half a millisecond.
LONG_WORK = 20_000_000
# About a millisecond, after which a thread without work goes to sleep.
MAX_IDLE_SPINS = 50_000
# Places in the array that the threads share.
UNCLAIMED, UNFINISHED, TABLE = range(3)
T = TypeVar("T")


class ThreadPool:
    """The threads beside the main one."""

    def __init__(self, count: int) -> None:
        self.count, self.board = count, np.zeros(3, np.int64)
        self.scratch_arrays: dict[Hashable, np.ndarray] = {}
        self._has_work, self._is_closed = threading.Event(), False
        self._threads: list[threading.Thread] = []
        # What each thread runs. None until a program has work for them.
        self.serve: Call | None = None
        # Even for one thread, so that a larger network has nothing to compile.
        _share.compile()
        _serve.compile()

    def start(self) -> None:
        for _ in range(self.count - 1 if self.serve else 0):
            thread = threading.Thread(target=self._work, args=[self.serve], daemon=True)
            thread.start()
            self._threads.append(thread)

    def wake(self) -> None:
        """Wakes the threads before an update. Otherwise the main thread does all the work."""
        if self._threads and not self._has_work.is_set():
            self._has_work.set()

    def close(self) -> None:
        self._is_closed = True
        for thread in self._threads:
            while thread.is_alive():
                self._has_work.set()
                thread.join(0.01)

    def _work(self, call: Call) -> None:
        serve = call.function()
        while self._has_work.wait() and not self._is_closed:
            serve()
            self._has_work.clear()


@dataclass(frozen=True)
class _Place:
    """Where a call is being recorded: with which pool, and in which of several parallel parts."""

    pool: ThreadPool
    part: int | None = None


_place: ContextVar[_Place | None] = ContextVar("place", default=None)


@contextmanager
def sharing_work(pool: ThreadPool, part: int | None = None) -> Iterator[None]:
    """Lets the programs that the block records use the pool's threads and scratch arrays."""
    token = _place.set(_Place(pool, part))
    try:
        yield
    finally:
        _place.reset(token)


def scratch(purpose: Hashable, *shape: int) -> np.ndarray:
    """An array that the next user of this purpose overwrites, and so finds in the cache."""
    if (place := _place.get()) is None:
        return ops.zeros(*shape)
    arrays, key = place.pool.scratch_arrays, (place.part or 0, purpose, shape)
    return arrays[key] if key in arrays else arrays.setdefault(key, ops.zeros(*shape))


def thread_count(work: float) -> int:
    """How many threads this many multiplications are worth, in what is being recorded."""
    place = _place.get()
    if place is None or place.part is not None or recorded_calls.get() is None:
        return 1
    return place.pool.count if work >= MIN_SHARED_WORK else 1


def wake_for(work: float) -> None:
    """Records that the threads are woken, if the work that follows lasts longer than they spin."""
    if (place := _place.get()) and work >= LONG_WORK and thread_count(work) > 1:
        record(python_call(place.pool.wake))


def in_parallel(items: Iterable[T], work: float) -> Iterator[T]:
    """Yields the items. What a loop records for each may run beside the others, and never fail."""
    items, place, calls = list(items), _place.get(), recorded_calls.get()
    if place is None or calls is None or min(len(items), thread_count(work)) <= 1:
        yield from items
        return
    parts, pool = [], place.pool
    for index, item in enumerate(items):
        with sharing_work(pool, index), recording() as part:
            yield item
        parts.append(in_sequence(part))
    table = CallTable(parts)
    call = _share.bind(pool.board, table.address, len(parts))
    calls.append(Call(call.address, call.block, (pool.board, table), None))
    pool.serve = pool.serve or _serve.bind(pool.board)


def blocks(size: int, count: int) -> list[slice]:
    """`count` slices that cover `size` in whole vectors. The last ones may be empty."""
    step = ops.padded(-(-size // count))
    return [slice(min(part * step, size), min((part + 1) * step, size)) for part in range(count)]


def blocks_in_parallel(size: int, work: float) -> Iterator[slice]:
    """Yields a slice of `size` rows for each thread, as `in_parallel` does."""
    count = min(thread_count(work), -(-size // LANES))
    return in_parallel([rows for rows in blocks(size, count) if rows.stop > rows.start], work)


@helper
def _take_part(board: Ints) -> bool:
    """Does a part that nobody has claimed, and returns whether there was one."""
    left = ops.atomic_load(board, UNCLAIMED)
    if left and ops.compare_and_swap(board, UNCLAIMED, left, left - 1):
        # The table stays until all its parts are finished, so it is read after the claim.
        ops.call_row(board[TABLE], left)
        ops.atomic_add(board, UNFINISHED, -1)
    return bool(left)


@kernel("(3)")
def _share(board: Ints, table: int, count: int) -> None:
    """Shares a table's parts among the threads, and waits for them.

    The main thread always takes the first part, whose data are then in its own cache.
    """
    board[TABLE] = table
    ops.atomic_add(board, UNFINISHED, count - 1)
    ops.atomic_add(board, UNCLAIMED, count - 1)
    ops.call_row(table, 0)
    while ops.atomic_load(board, UNFINISHED):
        if not _take_part(board):
            ops.pause()


@kernel("(3)")
def _serve(board: Ints) -> None:
    idle = 0
    while idle < MAX_IDLE_SPINS:
        idle = 0 if _take_part(board) else idle + 1
        ops.pause()
