"""Flat sequences, which hold only plain data, so that a path can pass them on without reading them.

Any other item may have changes that wait for the commit, or methods that the user has written.
"""

import numpy as np

from agentctl.agents.envs.tracing import native, scalars
from agentctl.agents.envs.tracing.trace import Trace
from agentctl.agents.envs.tracing.values import Sequence

_LEAVES = frozenset({*scalars.DTYPES, str, np.str_, type(None), np.ndarray})
_CASES = " ".join(f"i64 {id(kind)}, label %$r.leaf" for kind in _LEAVES)
# Its operands are the address of the items, their count, and the address of a 1. An item that is
# no tuple stands as a row of one, and needs no test if it has the type of the one before.
_ARE_FLAT = f"""br label %$r.head
$r.head:
br label %$r.loop
$r.loop:
%$r.i = phi i64 [0, %$r.head], [%$r.next, %$r.item], [%$r.next, %$r.rows]
%$r.known = phi i64 [0, %$r.head], [%$r.type, %$r.item], [%$r.seen, %$r.rows]
%$r.more = icmp slt i64 %$r.i, $1
br i1 %$r.more, label %$r.item, label %$r.end
$r.item:
%$r.next = add i64 %$r.i, 1
%$r.items = inttoptr i64 $0 to i64**
%$r.place = getelementptr i64*, i64** %$r.items, i64 %$r.i
%$r.object = load i64*, i64** %$r.place
%$r.a = getelementptr i64, i64* %$r.object, i64 {native.TYPE // native.WORD}
%$r.type = load i64, i64* %$r.a
%$r.is_known = icmp eq i64 %$r.type, %$r.known
br i1 %$r.is_known, label %$r.loop, label %$r.other
$r.other:
%$r.is_tuple = icmp eq i64 %$r.type, {id(tuple)}
%$r.seen = select i1 %$r.is_tuple, i64 0, i64 %$r.type
%$r.b = getelementptr i64, i64* %$r.object, i64 {native.TUPLE_ITEMS // native.WORD}
%$r.c = bitcast i64* %$r.b to i64**
%$r.row = select i1 %$r.is_tuple, i64** %$r.c, i64** %$r.place
%$r.d = getelementptr i64, i64* %$r.object, i64 {native.SIZE // native.WORD}
%$r.one = inttoptr i64 $2 to i64*
%$r.e = select i1 %$r.is_tuple, i64* %$r.d, i64* %$r.one
%$r.size = load i64, i64* %$r.e
br label %$r.rows
$r.rows:
%$r.j = phi i64 [0, %$r.other], [%$r.on, %$r.leaf]
%$r.has_part = icmp slt i64 %$r.j, %$r.size
br i1 %$r.has_part, label %$r.part, label %$r.loop
$r.part:
%$r.f = getelementptr i64*, i64** %$r.row, i64 %$r.j
%$r.g = load i64*, i64** %$r.f
%$r.h = getelementptr i64, i64* %$r.g, i64 {native.TYPE // native.WORD}
%$r.kind = load i64, i64* %$r.h
switch i64 %$r.kind, label %$r.end [{_CASES}]
$r.leaf:
%$r.on = add i64 %$r.j, 1
br label %$r.rows
$r.end:
xor i1 %$r.more, true"""


def is_flat(sequence: Sequence) -> bool:
    """Returns whether it is a Python object that is flat now."""
    if sequence.node is None:
        return False
    return all(
        type(item) in _LEAVES or (type(item) is tuple and _LEAVES.issuperset(map(type, item)))
        for item in sequence.real
    )


def guard_flat(t: Trace, sequence: Sequence) -> None:
    """Ends the path unless the Python object is flat, whatever its length."""
    assert sequence.node is not None
    node = sequence.node if sequence.kind is list else t.own("PySequence_List", sequence.node)
    row = (t.field(node, at, may_be_fixed=False) for at in (native.LIST_ITEMS, native.SIZE))
    t.guard(t.value(_ARE_FLAT, "i1", *row, t.words("1")))
