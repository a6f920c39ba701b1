"""What Numba's Python cannot say: vector registers, raw memory, bit casts and calls by address.

A `Lanes` value holds eight float64s. LLVM maps it to one AVX-512 register, two AVX2 registers or
four NEON ones, so code written with it is portable. Made from float32s, it holds eight of those.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.core.registry import cpu_target
from numba.core.types.containers import UniTuple
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

LANES = 8
# Whether eight `Lanes` accumulators fit in registers, with room left for their operands.
MANY_REGISTERS = "+avx512f" in cpu_target.target_context.codegen().magic_tuple()[2]

Lanes = Any
_INT32 = ir.IntType(32)
_VECTOR = ir.VectorType(ir.DoubleType(), LANES)


class _LanesType(types.Type):
    def __init__(self, item: Any) -> None:
        self.item = item
        super().__init__(name=f"Lanes_{item}")


def _lanes_model(manager: Any, kind: _LanesType) -> Any:
    item = manager.lookup(kind.item).get_value_type()
    return models.PrimitiveModel(manager, kind, ir.VectorType(item, LANES))


_lanes, _single_lanes = _LanesType(types.float64), _LanesType(types.float32)
register_model(_LanesType)(_lanes_model)


def as_intrinsic(definition: Callable[..., Any]) -> Callable[..., Any]:
    compiled: Callable[..., Any] = intrinsic(definition)
    return compiled


def _llvm(builder: Any, name: str, result: Any, *args: Any) -> Any:
    kind = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), args)


def _shuffle(builder: Any, left: Any, right: Any, picks: list[int]) -> Any:
    return builder.shuffle_vector(left, right, ir.Constant(ir.VectorType(_INT32, LANES), picks))


def _splat(builder: Any, value: Any) -> Any:
    empty = ir.Constant(ir.VectorType(value.type, LANES), ir.Undefined)
    single = builder.insert_element(empty, value, _INT32(0))
    return _shuffle(builder, single, single, [0] * LANES)


def _lanes_pointer(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    """The address of `array[index]`, where `array` and `index` are the first two arguments."""
    array_type, index_type = signature.args[:2]
    array = context.make_array(array_type)(context, builder, args[0])
    values = cgutils.unpack_tuple(builder, args[1])
    index = [
        context.cast(builder, *pair, types.intp) for pair in zip(values, index_type, strict=True)
    ]
    if context.enable_boundscheck:
        last = [*index[:-1], builder.add(index[-1], index[-1].type(LANES - 1))]
        cgutils.get_item_pointer(context, builder, array_type, array, last, boundscheck=True)
    pointer = cgutils.get_item_pointer(context, builder, array_type, array, index)
    item = context.get_value_type(array_type.dtype)
    return builder.bitcast(pointer, ir.VectorType(item, LANES).as_pointer())


@as_intrinsic
def load(_: Any, array: Any, index: Any) -> Any:
    """Eight values of a C-ordered float array, from the tuple `index` on."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_lanes_pointer(context, builder, signature, args), align=4)

    return _LanesType(array.dtype)(array, index), build


@as_intrinsic
def store(_: Any, array: Any, index: Any, value: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], _lanes_pointer(context, builder, signature, args), align=4)

    return types.void(array, index, _LanesType(array.dtype)), build


@as_intrinsic
def broadcast(_: Any, value: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _splat(builder, args[0])

    return _lanes(types.float64), build


@as_intrinsic
def broadcast_single(_: Any, value: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _splat(builder, args[0])

    return _single_lanes(types.float32), build


@as_intrinsic
def load_halves(_: Any, array: Any, index: Any, total: Any) -> Any:
    """The high and low int32s of eight int64s, and of `total` less each, as four float32 lanes."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        words = builder.load(_lanes_pointer(context, builder, signature, args), align=8)
        narrow, parts, rests = ir.VectorType(_INT32, LANES), [], []
        for shift in map(args[2].type, (32, 0)):
            parts.append(builder.trunc(builder.lshr(words, _splat(builder, shift)), narrow))
            whole = builder.trunc(builder.lshr(args[2], shift), _INT32)
            rests.append(builder.sub(_splat(builder, whole), parts[-1]))
        singles = [builder.sitofp(v, context.get_value_type(_single_lanes)) for v in parts + rests]
        return context.make_tuple(builder, signature.return_type, singles)

    return UniTuple(_single_lanes, 4)(array, index, types.int64), build


@as_intrinsic
def fma(_: Any, a: Any, b: Any, c: Any) -> Any:
    """`a * b + c` on lanes or scalars, fused where the processor can."""
    kind, suffix = (_lanes, f"v{LANES}f64") if a == _lanes else (types.float64, "f64")

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _llvm(builder, f"llvm.fmuladd.{suffix}", args[0].type, *args)

    return kind(kind, kind, kind), build


@as_intrinsic
def product_error(_: Any, a: Any, b: Any) -> Any:
    """What rounding removes from `a * b`, exactly."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        rounded = builder.fneg(builder.fmul(*args))
        return _llvm(builder, f"llvm.fma.v{LANES}f64", _VECTOR, *args, rounded)

    return _lanes(_lanes, _lanes), build


def _selection(comparison: str) -> Callable[..., Any]:
    def pick(_: Any, a: Any, b: Any) -> Any:
        def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return builder.select(builder.fcmp_ordered(comparison, *args), *args)

        return a(a, a), build

    return as_intrinsic(pick)


# On lanes or floats. Each gives its second argument where the first is NaN.
lesser, greater = _selection("<"), _selection(">")


@as_intrinsic
def where_less(_: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    """`then if a < b else otherwise`, lane by lane."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<", *args[:2]), *args[2:])

    return a(a, a, a, a), build


@as_intrinsic
def count_below(_: Any, lanes: Any, value: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        below = builder.fcmp_ordered("<", args[0], _splat(builder, args[1]))
        mask = builder.zext(builder.bitcast(below, ir.IntType(LANES)), ir.IntType(64))
        return builder.ctpop(mask)

    return types.uint64(_lanes, types.float64), build


@as_intrinsic
def lane_sum(_: Any, value: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        (total,) = args
        for half in (4, 2, 1):
            upper = _shuffle(builder, total, total, [lane ^ half for lane in range(LANES)])
            total = builder.fadd(total, upper)
        return builder.extract_element(total, _INT32(0))

    return types.float64(_lanes), build


@as_intrinsic
def transpose(_: Any, rows: Any) -> Any:
    """The transpose of a tuple of eight `Lanes`."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vectors = cgutils.unpack_tuple(builder, args[0])
        for bit in (1, 2, 4):  # each round swaps one bit of the row index with that of the lane
            low = [LANES + (lane ^ bit) if lane & bit else lane for lane in range(LANES)]
            high = [LANES + lane if lane & bit else lane ^ bit for lane in range(LANES)]
            vectors = [
                _shuffle(
                    builder, vectors[row & ~bit], vectors[row | bit], high if row & bit else low
                )
                for row in range(LANES)
            ]
        return context.make_tuple(builder, signature.return_type, vectors)

    return rows(rows), build


def _define_operator(function: Any, instruction: str) -> None:
    type_callable(function)(
        lambda _: lambda a, b: a if a == b and isinstance(a, _LanesType) else None
    )
    lower_builtin(function, _LanesType, _LanesType)(
        lambda context, builder, signature, args: getattr(builder, instruction)(*args)
    )


for _functions, _instruction in (
    ((operator.add, operator.iadd), "fadd"),
    ((operator.sub,), "fsub"),
    ((operator.mul,), "fmul"),
    ((operator.truediv,), "fdiv"),
):
    for _function in _functions:
        _define_operator(_function, _instruction)


def _raw_pointer(builder: Any, address: Any, offset: Any, item: Any) -> Any:
    base = builder.inttoptr(address, ir.IntType(8).as_pointer())
    return builder.bitcast(builder.gep(base, [offset]), item.as_pointer())


@as_intrinsic
def read(_: Any, address: Any, offset: Any, dtype: Any) -> Any:
    """The value of type `dtype` that lies `offset` bytes past `address`."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        item = context.get_value_type(signature.return_type)
        return builder.load(_raw_pointer(builder, args[0], args[1], item), align=1)

    return dtype.instance_type(types.int64, types.int64, dtype), build


@as_intrinsic
def read_lanes(_: Any, address: Any, offset: Any, dtype: Any, count: Any) -> Any:
    """Adjacent float32s or float64s, `offset` bytes past `address`; only `count` are touched."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        item = ir.VectorType(context.get_value_type(dtype.instance_type), LANES)
        indices = ir.Constant(ir.VectorType(_INT32, LANES), list(range(LANES)))
        limit = _splat(builder, builder.trunc(args[3], _INT32))
        value = _llvm(
            builder,
            f"llvm.masked.load.v{LANES}f{dtype.instance_type.bitwidth}.p0",
            item,
            _raw_pointer(builder, args[0], args[1], item),
            _INT32(1),
            builder.icmp_signed("<", indices, limit),
            ir.Constant(item, None),
        )
        return value if item == _VECTOR else builder.fpext(value, _VECTOR)

    return _lanes(types.int64, types.int64, dtype, types.int64), build


@as_intrinsic
def start_of(_: Any, array: Any) -> Any:
    """The address of an array's first value."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        data = context.make_array(array)(context, builder, args[0]).data
        return builder.ptrtoint(data, ir.IntType(64))

    return types.int64(array), build


@as_intrinsic
def prefetch(_: Any, address: Any) -> Any:
    """Start to bring a cache line into the second-level cache. Any address is safe."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        pointer = builder.inttoptr(args[0], ir.IntType(8).as_pointer())
        _llvm(builder, "llvm.prefetch.p0", ir.VoidType(), pointer, _INT32(0), _INT32(2), _INT32(1))

    return types.void(types.int64), build


def _bit_cast(source: Any, target: Any) -> Callable[..., Any]:
    def cast(_: Any, value: Any) -> Any:
        def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return builder.bitcast(args[0], context.get_value_type(target))

        return target(source), build

    return as_intrinsic(cast)


to_bits, from_bits = _bit_cast(types.float64, types.int64), _bit_cast(types.int64, types.float64)


@as_intrinsic
def select(_: Any, condition: Any, a: Any, b: Any) -> Any:
    """`a if condition else b` for floats, without a branch."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.select(*args)

    return types.float64(types.boolean, types.float64, types.float64), build


@as_intrinsic
def call(_: Any, address: Any, arguments: Any) -> Any:
    """Call the kernel at `compiling.address_of(...)` on a tuple of its argument types."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        convention, kinds = context.call_conv, tuple(arguments)
        pointer_type = convention.get_function_type(types.none, kinds).as_pointer()
        values = cgutils.unpack_tuple(builder, args[1])
        callee = builder.inttoptr(args[0], pointer_type)
        status, _ = convention.call_function(builder, callee, types.none, kinds, values)
        with cgutils.if_unlikely(builder, status.is_error):
            convention.return_status_propagate(builder, status)

    return types.void(types.int64, arguments), build
