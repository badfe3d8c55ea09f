"""Makes Python objects of values, and ends a trace by storing them where the step has put them."""

import itertools
from collections import deque
from typing import Any

import numpy as np

from agentctl.agents.envs.tracing import native, scalars
from agentctl.agents.envs.tracing.trace import (
    NULL,
    SET_METHODS,
    Node,
    Role,
    Trace,
    Unsupported,
    c_call,
)
from agentctl.agents.envs.tracing.values import (
    MISSING,
    Array,
    Instance,
    Mixed,
    Number,
    Sequence,
    Table,
    Traced,
    Unread,
    is_constant,
)


class StandIn:
    """The base of objects that stand for a library's in a traced step, and cannot outlast it."""


def call_object(t: Trace, function: Any, *nodes: Node, names: tuple[str, ...] = ()) -> Node:
    """Calls a constant through Python. The last arguments have the `names`."""
    count, keywords = str(len(nodes) - len(names)), t.pointer(names) if names else NULL
    return t.own("PyObject_Vectorcall", t.pointer(function), t.words(*nodes), count, keywords)


class Boxes:
    """The objects for some values, of which each is made once."""

    def __init__(self, t: Trace) -> None:
        self.t = t
        self._made: dict[int, tuple[Any, Node]] = {}

    def of(self, value: Any) -> Node:
        if id(value) not in self._made:
            self._made[id(value)] = value, self.make(value)
        return self._made[id(value)][1]

    def make(self, value: Any) -> Node:
        t = self.t
        if isinstance(value, Number):
            return self._number(value)
        if isinstance(value, Mixed):
            node = self.of(value.options[0].value)
            for option in value.options[1:]:
                node = t.select(option.condition, self.of(option.value), node)
            return node
        if is_constant(value):
            return t.pointer(value)
        if isinstance(value, Unread):
            return self.held(value.pointer())
        if (known := getattr(value, "node", None)) is not None:
            return self.held(known)
        if isinstance(value, Array):
            return self._array(value)
        if type(value) is slice:
            return t.own("PySlice_New", *map(self.of, (value.start, value.stop, value.step)))
        if isinstance(value, tuple):
            node = self.row("PyTuple", value)
            is_named = type(value) is not tuple
            return call_object(t, tuple.__new__, t.pointer(type(value)), node) if is_named else node
        if isinstance(value, Sequence):
            return self.sequence(value.kind, value.items)
        if isinstance(value, Table):
            return self.table(value.kind, value.changes)
        if isinstance(value, Instance) and not issubclass(value.kind, StandIn):
            node = call_object(t, object.__new__, t.pointer(value.kind))
            self._fill(t.own("PyObject_GenericGetDict", node, NULL), value.attributes.changes)
            return node
        what = (
            "a part of a pandas object"
            if isinstance(value, Instance)
            else "a function or an iterator"
        )
        raise Unsupported(f"keeps or returns {what}")

    def held(self, node: Node) -> Node:
        """Returns the node of an object that then lives until the step ends."""
        if self.t.is_fixed(node):
            return node
        text = f"{c_call('Py_IncRef', '', ['i64'])}\nadd i64 $0, 0"
        return self.t.effect(text, "i64", node, role=Role.OWN)

    def row(self, api: str, items: Any) -> Node:
        nodes = list(map(self.of, items))
        node = self.t.own(f"{api}_New", str(len(nodes)))
        for index, item in enumerate(nodes):
            self.t.run("Py_IncRef", item)
            self.t.run(f"{api}_SetItem", node, str(index), item)
        return node

    def sequence(self, kind: type, items: Any) -> Node:
        node = self.row("PyTuple" if kind is tuple else "PyList", items)
        if kind is deque:
            return call_object(self.t, deque, node, self.t.pointer(items.maxlen))
        return node

    def table(self, kind: type, items: dict[Any, Any]) -> Node:
        node = self.t.own("PyDict_New")
        self._fill(node, items)
        return node if kind is dict else call_object(self.t, kind, node)

    def array_at(self, array: Array, address: Node, flags: Node) -> Node:
        """Returns a new object for an array whose memory is at `address`, or new if that is 0."""
        t, real = self.t, array.real
        shape: list[Node] = list(map(str, real.shape))
        if array.length is not None:
            shape[0] = array.length
        # NumPy takes over this reference.
        t.run("Py_IncRef", dtype := t.pointer(np.dtype(real.dtype.char)))
        layout = str(real.ndim), t.words(*shape), t.words(*map(str, real.strides))
        kind = t.pointer(np.ndarray)
        return t.own("PyArray_NewFromDescr", kind, dtype, *layout, address, flags, NULL)

    def _array(self, array: Array) -> Node:
        t = self.t
        if array.is_loose:
            raise Unsupported("keeps or returns the values of some columns without copying them")
        if not array.base:
            node = self.array_at(array, NULL, NULL)
            t.move(t.field(node, native.ARRAY_DATA), array.address, array.real.nbytes)
            return node
        base = self.of(array.base)
        shift = t.add(array.address, array.base.address, -1)
        flags = t.field(base, native.ARRAY_FLAGS, "i32")
        text = f"%$r.a = and i32 $0, {native.WRITEABLE}\nzext i32 %$r.a to i64"
        address = t.add(t.field(base, native.ARRAY_DATA), shift)
        node = self.array_at(array, address, t.value(text, "i64", flags))
        t.run("Py_IncRef", base)
        t.run("PyArray_SetBaseObject", node, base)
        return node

    def _number(self, number: Number) -> Node:
        t, kind = self.t, type(number.real)
        if (dtype := scalars.dtype_of(number)).kind == "b":
            return t.select(number.node, t.pointer(kind(True)), t.pointer(kind(False)))
        if kind is int:
            return t.own("PyLong_FromLongLong", number.node)
        if kind is float:
            return t.own("PyFloat_FromDouble", number.node, kinds=("double",))
        node = t.own("PyType_GenericAlloc", t.pointer(kind), NULL)
        t.store(t.offset(node, native.NUMBER), number.node, scalars.llvm_type(dtype))
        return node

    def _fill(self, node: Node, items: dict[Any, Any]) -> None:
        for key, value in items.items():
            self.t.run("PyDict_SetItem", node, self.t.pointer(key), self.of(value))


def commit(t: Trace, result: Any) -> Node:
    """Ends a trace with the changes to Python's containers, and returns its result's node."""
    boxes, changed = Boxes(t), [value for value in t.objects.values() if _is_changed(value)]
    unchanged = [value for value in t.objects.values() if not _is_changed(value)]
    for one, other in (*itertools.combinations(changed, 2), *itertools.product(changed, unchanged)):
        # Each was traced as if it were no other, and the next step may find them the same.
        if _could_tell(one, other):
            t.guard(t.compare("ne", one.node, other.node))
    calls: list[tuple[Any, ...]] = []
    for value in changed:
        node = boxes.of(value)
        if isinstance(value, Table):
            setter = "PyDict_SetItem" if value.kind is dict else "PyObject_SetItem"
            calls += [(setter, node, t.pointer(k), boxes.of(v)) for k, v in value.changes.items()]
        else:
            calls += [
                (getattr(value.kind, name), node, *map(boxes.of, args)) for name, args in value.log
            ]
    returned = boxes.of(result)
    t.check_float_errors()
    t.effect("", "", *(value.node for value in changed), role=Role.COMMIT)
    for function, *nodes in calls:
        if isinstance(function, str):
            t.run(function, *nodes)
        elif function is list.append:
            t.run("PyList_Append", *nodes)
        else:
            arguments = _method(t, function), t.words(*nodes), str(len(nodes)), NULL
            t.run("Py_DecRef", t.run("PyObject_Vectorcall", *arguments, kind="i64"))
    return returned


def _method(t: Trace, function: Any) -> Node:
    if function not in SET_METHODS:
        return t.pointer(function)
    place = native.data_of(t.context.set_methods) + native.WORD * SET_METHODS.index(function)
    return t.load(str(place), "i64")


def _is_changed(value: Traced) -> bool:
    return bool(value.changes if isinstance(value, Table) else getattr(value, "log", None))


def _could_tell(changed: Any, other: Any) -> bool:
    """Returns whether the step would have gone otherwise, had two containers been one."""
    if type(changed) is not type(other) or changed.kind is not other.kind:
        return False
    # Writes to other keys would still show, in the order of those that are new.
    if not isinstance(changed, Table) or other.changes or MISSING in other.looked_up:
        return True
    return not changed.changes.keys().isdisjoint(other.looked_up)
