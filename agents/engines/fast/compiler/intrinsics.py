"""Teaches Numba the vector type and the functions of language.py, as LLVM instructions.

None has a fast-math flag, so LLVM may neither reorder a sum nor fuse a product into one.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

from agentctl.agents.engines.fast.compiler import language
from agentctl.agents.engines.fast.compiler.language import LANES, LOADS
from agentctl.agents.engines.fast.compiler.target import target

FLOAT, BIT, INT32, INT64 = ir.FloatType(), ir.IntType(1), ir.IntType(32), ir.IntType(64)


class VectorType(types.Type):  # type: ignore[misc]
    def __init__(self, lanes: int, element: Any = FLOAT) -> None:
        self.lanes, self.llvm = lanes, ir.VectorType(element, lanes)
        super().__init__(f"vector_{lanes}_{element}")


register_model(VectorType)(lambda manager, kind: models.PrimitiveModel(manager, kind, kind.llvm))


class Call:
    """A call that is being turned into instructions."""

    def __init__(self, context: Any, builder: Any, signature: Any, values: Any) -> None:
        self.context, self.builder = context, builder
        self.types, self.values, self.result = signature.args, values, signature.return_type

    def vector(self, position: int) -> Any:
        """Returns the argument at a position as a vector. A number is repeated in each lane."""
        kind, value = self.types[position], self.values[position]
        if isinstance(kind, VectorType):
            return value
        lanes = _first_vector(*self.types, self.result).lanes
        number = self.context.cast(self.builder, value, kind, types.float32)
        return self.splat(number, lanes)

    def splat(self, number: Any, lanes: int) -> Any:
        empty = ir.VectorType(number.type, lanes)(None)
        first = self.builder.insert_element(empty, number, INT32(0))
        return self.shuffle(first, first, [0] * lanes)

    def integer(self, position: int) -> Any:
        kind, value = self.types[position], self.values[position]
        return self.context.cast(self.builder, value, kind, types.int64)

    def pointer(self, position: int, index: list[Any] | None = None) -> Any:
        """Where an array's element is. Without `index`, the arguments after the array give it."""
        kind = self.types[position]
        array = self.context.make_array(kind)(self.context, self.builder, self.values[position])
        index = index or [self.integer(position + 1 + axis) for axis in range(kind.ndim)]
        address = self.builder.gep(array.data, [index[-1]])
        if kind.ndim == 1:
            return address
        row = self.builder.mul(index[0], self.builder.extract_value(array.strides, 0))
        return self.builder.gep(self.builder.bitcast(address, ir.IntType(8).as_pointer()), [row])

    def at(self, address: Any) -> Any:
        return self.builder.inttoptr(address, FLOAT.as_pointer())

    def load(self, pointer: Any, lanes: int) -> Any:
        kind = ir.VectorType(FLOAT, lanes)
        return self.builder.load(self.builder.bitcast(pointer, kind.as_pointer()), align=4)

    def store(self, vector: Any, pointer: Any) -> None:
        self.builder.store(vector, self.builder.bitcast(pointer, vector.type.as_pointer()), align=4)

    def shuffle(self, first: Any, second: Any, lanes: list[int]) -> Any:
        return self.builder.shuffle_vector(first, second, ir.VectorType(INT32, len(lanes))(lanes))

    def llvm(self, name: str, result: Any, *values: Any) -> Any:
        kind = ir.FunctionType(result, [value.type for value in values])
        function = cgutils.get_or_insert_function(self.builder.module, kind, f"llvm.{name}")
        return self.builder.call(function, values)

    def each_lane(self, name: str) -> Any:
        vectors = [self.vector(position) for position in range(len(self.values))]
        return self.llvm(f"{name}.v{self.result.lanes}f32", self.result.llvm, *vectors)


def _first_vector(*kinds: Any) -> Any:
    return next((kind for kind in kinds if isinstance(kind, VectorType)), None)


def _comparison(*kinds: Any) -> Any:
    return (vector := _first_vector(*kinds)) and VectorType(vector.lanes, BIT)


def _define(
    function: Any, result: Any = _first_vector, *signatures: tuple[Any, ...]
) -> Callable[[Callable[[Call], Any]], None]:
    """Registers a function's instructions. `result` is a type, or makes one of the arguments'."""

    def typer(a: Any = None, b: Any = None, c: Any = None, d: Any = None) -> Any:
        return result if isinstance(result, types.Type) else result(a, b, c, d)

    def register(emit: Callable[[Call], Any]) -> None:
        def lower(context: Any, *call: Any) -> Any:
            value = emit(Call(context, *call))
            return context.get_dummy_value() if result is types.none else value

        type_callable(function)(lambda context: typer)
        for signature in signatures or [(types.VarArg(types.Any),)]:
            lower_builtin(function, *signature)(lower)

    return register


def _operator(function: Any, result: Any, instruction: str, *settings: str) -> None:
    operands = (VectorType, VectorType), (VectorType, types.Number), (types.Number, VectorType)
    _define(function, result, *operands)(
        lambda call: getattr(call.builder, instruction)(*settings, call.vector(0), call.vector(1))
    )


_operator(operator.add, _first_vector, "fadd")
_operator(operator.sub, _first_vector, "fsub")
_operator(operator.mul, _first_vector, "fmul")
_operator(operator.truediv, _first_vector, "fdiv")
_operator(operator.lt, _comparison, "fcmp_ordered", "<")
_operator(operator.gt, _comparison, "fcmp_ordered", ">")
_operator(operator.le, _comparison, "fcmp_ordered", "<=")
_operator(operator.eq, _comparison, "fcmp_ordered", "==")
_define(abs, _first_vector, (VectorType,))(lambda call: call.each_lane("fabs"))
_define(language.splat, VectorType(LANES))(lambda call: call.vector(0))
for _function, _lanes in LOADS.items():
    _define(_function, VectorType(_lanes))(
        lambda call: call.load(call.pointer(0), call.result.lanes)
    )
for _reader, _lanes in language.READS.items():
    _define(_reader, VectorType(_lanes))(
        lambda call: call.load(call.at(call.integer(0)), call.result.lanes)
    )
_define(language.read_number, types.float32)(
    lambda call: call.builder.load(call.at(call.integer(0)))
)
_define(language.store, types.none)(lambda call: call.store(call.values[0], call.pointer(1)))
_define(language.where, lambda condition, *_: VectorType(condition.lanes))(
    lambda call: call.builder.select(call.values[0], call.vector(1), call.vector(2))
)
_define(language.lowest_bit, types.int64)(
    lambda call: call.llvm("cttz.i64", INT64, call.integer(0), BIT(1))
)
_define(language.atomic_load, types.int64)(
    lambda call: call.builder.load_atomic(call.pointer(0), "seq_cst", 8)
)
_define(language.atomic_add, types.none)(
    lambda call: call.builder.atomic_rmw("add", call.pointer(0), call.integer(2), "seq_cst")
)
_define(language.pause, types.none)(
    lambda call: target().is_x86 and call.llvm("x86.sse2.pause", ir.VoidType())
)


def _is_whole(call: Call, stride: Any, count: Any) -> Any:
    ops = call.builder
    is_dense = ops.icmp_signed("==", stride, INT64(language.FLOAT_BYTES))
    return ops.and_(is_dense, ops.icmp_signed(">=", count, INT64(LANES)))


@_define(language.read, VectorType(LANES))
def _read(call: Call) -> Any:
    ops, (address, stride, count) = call.builder, map(call.integer, range(3))
    result = cgutils.alloca_once(ops, call.result.llvm)
    with ops.if_else(_is_whole(call, stride, count), likely=True) as (whole, other):
        with whole:
            ops.store(call.load(call.at(address), LANES), result)
        with other:
            vector = call.splat(ops.load(call.at(address)), LANES)
            ops.store(vector, result)
            with ops.if_then(ops.icmp_signed("!=", stride, INT64(0))):
                for lane in range(1, LANES):
                    is_inside = ops.icmp_signed(">", count, INT64(lane))
                    address = ops.select(is_inside, ops.add(address, stride), address)
                    vector = ops.insert_element(vector, ops.load(call.at(address)), INT32(lane))
                ops.store(vector, result)
    return ops.load(result)


@_define(language.write, types.none)
def _write(call: Call) -> None:
    ops, vector, (address, stride, count) = (
        call.builder,
        call.values[0],
        map(call.integer, (1, 2, 3)),
    )
    with ops.if_else(_is_whole(call, stride, count), likely=True) as (whole, other):
        with whole:
            call.store(vector, call.at(address))
        with other:
            for lane in range(LANES):
                with ops.if_then(ops.icmp_signed(">", count, INT64(lane))):
                    place = call.at(ops.add(address, ops.mul(stride, INT64(lane))))
                    ops.store(ops.extract_element(vector, INT32(lane)), place)


@_define(language.write_whole, types.none)
def _write_whole(call: Call) -> None:
    kind, value = call.types[0], call.values[0]
    if not isinstance(kind, VectorType):
        value = call.context.cast(call.builder, value, kind, types.float32)
    call.store(value, call.at(call.integer(1)))


@_define(language.sqrt, lambda kind, *_: kind)
def _sqrt(call: Call) -> Any:
    if isinstance(call.result, VectorType):
        return call.each_lane("sqrt")
    return call.llvm(f"sqrt.f{call.result.bitwidth}", call.values[0].type, call.values[0])


@_define(language.fma)
def _fma(call: Call) -> Any:
    if target().has("fma") or not target().is_x86:
        return call.each_lane("fma")
    # The C library's stand-in is 20 times slower than this. A double holds the product exactly,
    # and a sum that is rounded to odd then rounds to the right float (Boldo and Melquiond, 2008).
    ops, lanes = call.builder, call.result.lanes
    doubles, integers = ir.VectorType(ir.DoubleType(), lanes), ir.VectorType(INT64, lanes)
    a, b, c = (ops.fpext(call.vector(position), doubles) for position in range(3))
    product = ops.fmul(a, b)
    rounded = ops.fadd(product, c)
    part = ops.fsub(rounded, product)
    error = ops.fadd(ops.fsub(product, ops.fsub(rounded, part)), ops.fsub(c, part))
    overshot = ops.sext(ops.fcmp_ordered("<", ops.fmul(error, rounded), doubles(None)), integers)
    inexact = ops.zext(ops.fcmp_ordered("!=", error, doubles(None)), integers)
    odd = ops.or_(ops.add(ops.bitcast(rounded, integers), overshot), inexact)
    return ops.fptrunc(ops.bitcast(odd, doubles), call.result.llvm)


@_define(language.power_of_two)
def _power_of_two(call: Call) -> Any:
    # A float of this size has the biased exponent in its lowest bits.
    shifted = call.builder.fadd(call.values[0], call.result.llvm([2.0**23 + 127] * LANES))
    integers = ir.VectorType(INT32, LANES)
    bits = call.builder.shl(call.builder.bitcast(shifted, integers), integers([23] * LANES))
    return call.builder.bitcast(bits, call.result.llvm)


@_define(language.total, types.float32)
def _total(call: Call) -> Any:
    vector = call.values[0]
    while half := vector.type.count // 2:
        low, high = (call.shuffle(vector, vector, [*range(at, at + half)]) for at in (0, half))
        vector = call.builder.fadd(low, high)
    return call.builder.extract_element(vector, INT32(0))


@_define(language.nonzero_bits, types.int64)
def _nonzero_bits(call: Call) -> Any:
    is_nonzero = call.builder.fcmp_unordered("!=", call.values[0], call.values[0].type(None))
    return call.builder.zext(call.builder.bitcast(is_nonzero, ir.IntType(LANES)), INT64)


@_define(language.transpose_tile, types.none)
def _transpose_tile(call: Call) -> None:
    row, column, half = call.integer(2), call.integer(3), LANES // 2
    steps = [INT64(step) for step in range(LANES)]
    rows = [call.load(call.pointer(1, [call.builder.add(row, i), column]), LANES) for i in steps]
    # Interleaving the two halves moves one bit of the row's number into the column's.
    for _ in range(LANES.bit_length() - 1):
        rows = [
            call.shuffle(upper, lower, [start + i // 2 + i % 2 * LANES for i in range(LANES)])
            for upper, lower in zip(rows[:half], rows[half:], strict=True)
            for start in (0, half)
        ]
    for step, vector in zip(steps, rows, strict=True):
        call.store(vector, call.pointer(0, [call.builder.add(column, step), row]))


@_define(language.call_row, types.int64)
def _call_row(call: Call) -> Any:
    ops = call.builder
    table = ops.inttoptr(call.integer(0), ir.ArrayType(INT64, 2).as_pointer())
    function, block = (ops.load(ops.gep(table, [call.integer(1), INT32(i)])) for i in (0, 1))
    kind = ir.FunctionType(INT64, [INT64.as_pointer()])
    return ops.call(
        ops.inttoptr(function, kind.as_pointer()), [ops.inttoptr(block, INT64.as_pointer())]
    )


@_define(language.compare_and_swap, types.boolean)
def _compare_and_swap(call: Call) -> Any:
    outcome = call.builder.cmpxchg(call.pointer(0), call.integer(2), call.integer(3), "seq_cst")
    return call.builder.extract_value(outcome, 1)
