"""Arrays as memory: their views, their elements, and copies between them."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from agentctl.agents.envs.tracing import native, scalars
from agentctl.agents.envs.tracing.scalars import BOOL, INT, Dtype, llvm_type, node_as, real_of
from agentctl.agents.envs.tracing.trace import Node, Trace, Unsupported
from agentctl.agents.envs.tracing.values import Array, Number

# Up to so many elements are moved one by one, and up to so many rows by a loop each.
MAX_UNROLLED, MAX_ROWS = 8, 64
MAX_SAVED_BYTES = 2**18

# Its operands are the target, the source and the count. It runs at least once.
_COPY_LOOP = """br label %$r.head
$r.head:
br label %$r.loop
$r.loop:
%$r.i = phi i64 [0, %$r.head], [%$r.next, %$r.loop]
%$r.a = mul i64 %$r.i, {source_stride}
%$r.b = add i64 %$r.a, $1
%$r.from = inttoptr i64 %$r.b to {source}*
%$r.old = load {source}, {source}* %$r.from, align 1
%$r.new = {conversion}
%$r.c = mul i64 %$r.i, {target_stride}
%$r.d = add i64 %$r.c, $0
%$r.to = inttoptr i64 %$r.d to {target}*
store {target} %$r.new, {target}* %$r.to, align 1
%$r.next = add i64 %$r.i, 1
%$r.more = icmp slt i64 %$r.next, $2
br i1 %$r.more, label %$r.loop, label %$r.end
$r.end:"""


def new_array(t: Trace, real: np.ndarray) -> Array:
    """Returns an array in the room that is laid out as `real`, and has yet to be filled."""
    if type(real) is not np.ndarray:
        raise Unsupported(f"computes a {type(real).__name__}")
    llvm_type(real.dtype)
    return Array(real if real.base is None else real.copy("K"), t.room(real.nbytes))


def constant_array(t: Trace, real: np.ndarray) -> Array:
    array = new_array(t, real)
    t.move(array.address, t.data(array.real.ravel("K").tobytes()), real.nbytes)
    return array


def shape_of(t: Trace, array: Array) -> tuple[int, ...]:
    """Returns the array's shape, which the path then insists on."""
    if array.length is not None:
        t.expect(array.length, len(array.real))
        array.length = None
    return array.real.shape


def length_of(array: Array) -> Any:
    return len(array.real) if array.length is None else Number(len(array.real), array.length)


def view(t: Trace, array: Array, real: np.ndarray) -> Array:
    """Returns the view of an array that `real` is of its real one."""
    shape_of(t, array)
    offset = native.data_of(real) - native.data_of(array.real)
    return Array(real, t.offset(array.address, offset), base=array.root, is_loose=array.is_loose)


def load(t: Trace, address: Node, dtype: Dtype) -> Node:
    if dtype == BOOL:
        return t.compare("ne", t.load(address, "i8"), "0", "i8")
    return t.load(address, llvm_type(dtype))


def store(t: Trace, address: Node, node: Node, dtype: Dtype) -> None:
    if dtype == BOOL:
        t.store(address, t.select(node, "1", "0", "i8"), "i8")
    else:
        t.store(address, node, llvm_type(dtype))


def elements(t: Trace, array: Array) -> Iterator[Number]:
    """Yields an array's elements in C's order."""
    for place in np.ndindex(shape_of(t, array)):
        yield Number(array.real[place], load(t, address_at(t, array, place), array.real.dtype))


def only_element(t: Trace, array: Array) -> Number:
    if array.real.size != 1:
        raise Unsupported(f"takes an array of {array.real.size} numbers for one")
    return next(elements(t, array))


def address_at(t: Trace, array: Array, place: tuple[int, ...]) -> Node:
    return t.offset(array.address, sum(map(int.__mul__, place, array.real.strides)))


def position(t: Trace, index: Any, size: Any) -> Node:
    """Returns where an index points among `size` items. A negative one counts from the end."""
    if not (isinstance(index, Number) or isinstance(size, Number)):
        return str(range(size)[index])
    node, limit = node_as(t, index, INT), node_as(t, size, INT)
    node = _from_start(t, node, limit)
    t.guard(t.compare("ult", node, limit))
    return node


def span(t: Trace, part: slice, size: Any) -> tuple[Node, Node]:
    """Returns the start and the length of a slice without a step, among `size` items."""
    limit, bounds = node_as(t, size, INT), []
    for bound, default in (part.start, "0"), (part.stop, limit):
        node = default
        if bound is not None:
            node = _from_start(t, node_as(t, bound, INT), limit)
            node = t.select(t.compare("sgt", node, limit), limit, node)
            node = _at_least_zero(t, node)
        bounds.append(node)
    if bounds[0] == "0":
        return "0", bounds[1]
    return bounds[0], _at_least_zero(t, t.add(bounds[1], bounds[0], -1))


def _from_start(t: Trace, index: Node, size: Node) -> Node:
    if isinstance(index, str):
        return t.offset(size, int(index)) if int(index) < 0 else index
    return t.select(t.compare("slt", index, "0"), t.add(index, size), index)


def _at_least_zero(t: Trace, node: Node) -> Node:
    return t.select(t.compare("slt", node, "0"), "0", node)


def is_index(value: Any) -> bool:
    return scalars.is_number(value) and scalars.dtype_of(value).kind in "iu"


def indexed(t: Trace, array: Array, key: Any) -> tuple[Array, bool]:
    """Returns the view that basic indexing selects, and whether NumPy gives a scalar for it."""
    parts = [_plain_part(t, part) for part in (key if type(key) is tuple else (key,))]
    parts = [if_taken(t, part) for part in parts]
    reals = tuple(
        slice(*map(real_of, (p.start, p.stop, p.step))) if type(p) is slice else real_of(p)
        for p in parts
    )
    is_scalar = not isinstance(array.real[reals], np.ndarray)
    real = array.real[(*reals, ...) if is_scalar else reals]
    spare = array.real.ndim - sum(part is not None and part is not ... for part in parts)
    at = next((index for index, part in enumerate(parts) if part is ...), len(parts))
    parts[at : at + 1] = [slice(None)] * spare
    address, lengths, axes = array.address, list[Node](), iter(range(array.real.ndim))
    for part in parts:
        if part is None:
            lengths.append("1")
            continue
        axis = next(axes)
        size = array.real.shape[axis] if axis else length_of(array)
        if type(part) is not slice:
            start = position(t, part, size)
        elif part.step is None and any(map(_is_traced, (part.start, part.stop, size))):
            start, length = span(t, part, size)
            lengths.append(length)
        else:
            bounds = (
                scalars.constant_number(t, each) for each in (part.start, part.stop, part.step)
            )
            chosen = range(size if axis else shape_of(t, array)[0])[slice(*bounds)]
            start = str(chosen.start if chosen else 0)
            lengths.append(str(len(chosen)))
        address = t.add(address, start, array.real.strides[axis])
    for node, now in zip(lengths[1:], real.shape[1:], strict=True):
        t.expect(node, now)
    length_node = lengths[0] if lengths and not isinstance(lengths[0], str) else None
    return Array(real, address, length_node, base=array.root, is_loose=array.is_loose), is_scalar


def if_taken(t: Trace, index: Any) -> Any:
    """Returns the index, or 0 on a side that is not taken, where it may well be out of range."""
    if not t.condition or not isinstance(index, Number) or t.is_fixed(index.node):
        return index
    return scalars.choose(t, Number(t.condition[1], t.condition[0]), index, type(index.real)(0))


def _is_traced(value: Any) -> bool:
    return isinstance(value, Number)


def _plain_part(t: Trace, part: Any) -> Any:
    if type(part) is slice:
        return slice(*(_plain_part(t, bound) for bound in (part.start, part.stop, part.step)))
    if part is None or part is ... or is_index(part := scalars.settled(t, part)):
        return part
    raise Unsupported("indexes with an array or a list")


def get_item(t: Trace, array: Array, key: Any) -> Any:
    part, is_scalar = indexed(t, array, key)
    return only_element(t, part) if is_scalar else part


def prepare_write(t: Trace, array: Array) -> None:
    """Saves the memory of an array that is about to be written, if it outlasts the step."""
    root, size = array.root, math.prod(shape_of(t, array))
    if root.node is not None:
        guard_flag(t, root.node, native.WRITEABLE)
    if root.is_old and size:
        low, high = byte_bounds(array.real)
        if high - low > MAX_SAVED_BYTES:
            raise Unsupported("writes across a large array")
        t.save(_bounds(t, array)[0], low, high - low, root)


def guard_flag(t: Trace, node: Node, flag: int) -> None:
    flags = t.field(node, native.ARRAY_FLAGS, "i32")
    t.guard(t.value(f"%$r.a = and i32 $0, {flag}\nicmp ne i32 %$r.a, 0", "i1", flags))


def assign_number(t: Trace, target: Array, number: Any) -> None:
    """Writes a number into an array of one element, on any side of a merged condition."""
    dtype = target.real.dtype
    node = node_as(t, number, dtype)
    prepare_write(t, target)
    condition, is_taken = t.condition or ("true", True)
    if t.condition:
        node = t.select(condition, node, load(t, target.address, dtype), llvm_type(dtype))
    store(t, target.address, node, dtype)
    if is_taken:
        target.real[...] = real_of(number)


def assign(t: Trace, target: Array, source: Array) -> None:
    """Does `target[...] = source`."""
    t.refuse_if_merging()
    roots = target.root, source.root
    may_overlap = roots[0] is roots[1] or (roots[0].is_old and roots[1].is_old)
    is_row = target.real.ndim == 1 and source.real.size > 1
    if may_overlap and is_row and target.real.strides[0] != source.real.strides[-1]:
        # There, NumPy may read what it has just written.
        _guard_apart(t, target, source)
    elif may_overlap and target.real.size > MAX_UNROLLED:
        source = cast(t, source, source.real.dtype)
    prepare_write(t, target)
    fill(t, target, source)
    target.real[...] = source.real


def _guard_apart(t: Trace, a: Array, b: Array) -> None:
    if np.may_share_memory(a.real, b.real):
        raise Unsupported("copies between parts of an array that overlap")
    (a_start, a_end), (b_start, b_end) = _bounds(t, a), _bounds(t, b)
    t.guard(t.both(t.compare("ult", a_start, b_end), t.compare("ult", b_start, a_end)), holds=False)


def _bounds(t: Trace, array: Array) -> list[Node]:
    """Returns the addresses at which an array's memory begins and ends."""
    shape_of(t, array)
    first = native.data_of(array.real)
    return [t.offset(array.address, bound - first) for bound in byte_bounds(array.real)]


def cast(t: Trace, array: Array, dtype: Dtype, order: Any = "K") -> Array:
    """Returns a new array with the elements in another dtype."""
    shape_of(t, array)
    result = new_array(t, array.real.astype(dtype, order))
    fill(t, result, array)
    return result


def fill(t: Trace, target: Array, source: Array) -> None:
    """Adds the instructions of `target[...] = source`, and leaves the real target as it is."""
    shape, old, new = shape_of(t, target), source.real.dtype, target.real.dtype
    extra = max(len(shape_of(t, source)) - len(shape), 0)
    real = np.broadcast_to(source.real[(0,) * extra + (...,)], shape)
    source, size = view(t, source, real), real.size
    is_dense = target.real.flags.c_contiguous or target.real.flags.f_contiguous
    if old == new and is_dense and real.strides == target.real.strides:
        t.move(target.address, source.address, real.nbytes)
    elif size <= MAX_UNROLLED or (size <= MAX_ROWS and not _needs_no_guard(old, new)):
        nodes = [node_as(t, element, new) for element in elements(t, source)]
        for place, node in zip(np.ndindex(shape), nodes, strict=True):
            store(t, address_at(t, target, place), node, new)
    elif _needs_no_guard(old, new):
        # In memory, a bool is a byte.
        old, new = (np.dtype("u1") if dtype == BOOL else dtype for dtype in (old, new))
        kinds = {"source": llvm_type(old), "target": llvm_type(new)}
        convert = (
            scalars.conversion(old, new) or f"bitcast {kinds['source']} $0 to {kinds['target']}"
        )
        for count, addresses, (to, of) in rows(t, [target, source]):
            text = _COPY_LOOP.format(
                **kinds,
                conversion=convert.replace("$0", "%$r.old"),
                target_stride=to,
                source_stride=of,
            )
            t.effect(text, "", *addresses, str(count))
    else:
        raise Unsupported(f"converts {size} numbers from {old} to {new}")


def _needs_no_guard(old: Dtype, new: Dtype) -> bool:
    return old == new or new.kind == "f" or (new != BOOL and np.can_cast(old, new))


def is_one_row(arrays: list[Array]) -> bool:
    """Returns whether one loop can go through arrays of one shape, in the order of the first."""
    first = arrays[0].real
    if first.ndim < 2:
        return True
    return any(
        first.flags[order] and all(a.real.flags[order] or not any(a.real.strides) for a in arrays)
        for order in ("C", "F")
    )


def rows(t: Trace, arrays: list[Array]) -> Iterator[tuple[int, list[Node], list[int]]]:
    """Yields the loops that cover arrays of one shape: each one's count, addresses and strides."""
    shape, reals = arrays[0].real.shape, [array.real for array in arrays]
    if not math.prod(shape):
        return
    if is_one_row(arrays):
        strides = [r.strides[0] if r.ndim == 1 else r.itemsize * any(r.strides) for r in reals]
        yield math.prod(shape), [array.address for array in arrays], strides
        return
    axis = shape.index(max(shape))
    if math.prod(shape) > MAX_ROWS * shape[axis]:
        raise Unsupported(f"computes with an array of shape {shape}")
    for place in np.ndindex(*shape[:axis], 1, *shape[axis + 1 :]):
        addresses = [address_at(t, array, place) for array in arrays]
        yield shape[axis], addresses, [real.strides[axis] for real in reals]


def of_number(t: Trace, number: Any, dtype: Dtype) -> Array:
    """Returns an array without axes that holds a number, and must not be written."""
    node, real = node_as(t, number, dtype), np.array(real_of(number)).astype(dtype)
    if isinstance(node, str):
        return Array(real, t.data(real.tobytes()))
    array = new_array(t, real)
    store(t, array.address, node, dtype)
    return array
