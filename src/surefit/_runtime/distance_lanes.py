"""The vector instructions that only distances need.

A vector holds `WORDS` words of 32 bits. A word is a float32, an int32 or a *pair* of int16s. Dot
products of pairs take half the instructions of float32 ones, and are exact. `lesser`, `greater` and
`where_less` read words as float32s.
"""

from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.core.registry import cpu_target
from numba.core.types.containers import UniTuple
from numba.extending import models, register_model

from surefit._runtime.intrinsics import as_intrinsic

_FEATURES = cpu_target.target_context.codegen().magic_tuple()[2].split(",")
if "+avx512bw" in _FEATURES:
    WORDS, _INSTRUCTION = 16, "llvm.x86.avx512.pmaddw.d.512"
else:
    WORDS, _INSTRUCTION = 8, "llvm.x86.avx2.pmadd.wd" if "+avx2" in _FEATURES else ""

_INT32 = ir.IntType(32)
_VECTOR, _WHOLES = ir.VectorType(ir.FloatType(), WORDS), ir.VectorType(_INT32, WORDS)
_HALVES = ir.VectorType(ir.IntType(16), 2 * WORDS)


class _WordsType(types.Type):
    def __init__(self) -> None:
        super().__init__(name="Words")


_words = _WordsType()
register_model(_WordsType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _VECTOR))


def _splat(builder: Any, word: Any) -> Any:
    empty = ir.Constant(ir.VectorType(word.type, WORDS), ir.Undefined)
    single = builder.insert_element(empty, word, _INT32(0))
    return builder.shuffle_vector(single, single, ir.Constant(_WHOLES, None))


@as_intrinsic
def read_words(_: Any, address: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(builder.inttoptr(args[0], _VECTOR.as_pointer()), align=4)

    return _words(types.int64), build


@as_intrinsic
def write_words(_: Any, address: Any, words: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[1], builder.inttoptr(args[0], _VECTOR.as_pointer()), align=4)

    return types.void(types.int64, _words), build


@as_intrinsic
def repeat_word(_: Any, address: Any) -> Any:
    """The word at `address`, in every lane."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        word = builder.load(builder.inttoptr(args[0], ir.FloatType().as_pointer()))
        return _splat(builder, word)

    return _words(types.int64), build


def _products(builder: Any, a: Any, b: Any) -> Any:
    if _INSTRUCTION:
        kind = ir.FunctionType(_WHOLES, [_HALVES, _HALVES])
        function = cgutils.get_or_insert_function(builder.module, kind, _INSTRUCTION)
        return builder.call(function, [builder.bitcast(v, _HALVES) for v in (a, b)])
    a, b = builder.bitcast(a, _WHOLES), builder.bitcast(b, _WHOLES)
    shift = ir.Constant(_WHOLES, [16] * WORDS)
    high = [builder.ashr(v, shift) for v in (a, b)]
    low = [builder.ashr(builder.shl(v, shift), shift) for v in (a, b)]
    return builder.add(builder.mul(*high), builder.mul(*low))


@as_intrinsic
def add_pairs(_: Any, sums: Any, a: Any, b: Any) -> Any:
    """`sums + a[0] * b[0] + a[1] * b[1]` in each lane."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        sums = builder.add(builder.bitcast(args[0], _WHOLES), _products(builder, *args[1:]))
        return builder.bitcast(sums, _VECTOR)

    return _words(_words, _words, _words), build


@as_intrinsic
def add_singles(_: Any, sums: Any, a: Any, b: Any) -> Any:
    """`sums + a * b`, in float32."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind, name = ir.FunctionType(_VECTOR, [_VECTOR] * 3), f"llvm.fmuladd.v{WORDS}f32"
        function = cgutils.get_or_insert_function(builder.module, kind, name)
        return builder.call(function, [*args[1:], args[0]])

    return _words(_words, _words, _words), build


@as_intrinsic
def lanes_from(_: Any, sums: Any, least: Any) -> Any:
    """A bit for each lane whose sum is `least` or more."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        reached = builder.icmp_signed(
            ">=", builder.bitcast(args[0], _WHOLES), _splat(builder, args[1])
        )
        return builder.zext(builder.bitcast(reached, ir.IntType(WORDS)), ir.IntType(64))

    return types.int64(_words, types.int32), build


def _least_everywhere(builder: Any, values: Any) -> Any:
    for bit in reversed(range(WORDS.bit_length() - 1)):
        picks = ir.Constant(_WHOLES, [lane ^ (1 << bit) for lane in range(WORDS)])
        other = builder.shuffle_vector(values, values, picks)
        values = builder.select(builder.fcmp_ordered("<", values, other), values, other)
    return values


@as_intrinsic
def two_least(_: Any, least: Any, second: Any, tags: Any) -> Any:
    """From each lane's least and second least: the least of all, the second, and the least's tag.

    All are float32s, and tags must differ from lane to lane.
    """

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        best = _least_everywhere(builder, args[0])
        never = ir.Constant(_VECTOR, [float("inf")] * WORDS)
        is_best = builder.fcmp_unordered("==", args[0], best)
        tag = _least_everywhere(builder, builder.select(is_best, args[2], never))
        others = builder.select(builder.fcmp_ordered("==", args[2], tag), args[1], args[0])
        found = best, _least_everywhere(builder, others), tag
        firsts = [builder.extract_element(vector, _INT32(0)) for vector in found]
        return context.make_tuple(builder, signature.return_type, firsts)

    return UniTuple(types.float32, 3)(_words, _words, _words), build


@as_intrinsic
def magnitude(_: Any, lanes: Any) -> Any:
    """The absolute values of float64 `Lanes`."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = ir.FunctionType(args[0].type, [args[0].type])
        name = f"llvm.fabs.v{args[0].type.count}f64"
        return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), args)

    return lanes(lanes), build


@as_intrinsic
def lowest_bit(_: Any, bits: Any) -> Any:
    """The position of the lowest bit that is set."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.cttz(args[0], ir.IntType(1)(0))

    return types.int64(types.int64), build
