"""The vector instructions that only distances need.

A vector holds `WORDS` words of 32 bits. A word is a float32, an int32 or a *pair* of int16s. Dot
products of pairs take half the instructions of float32 ones, and are exact.
"""

from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.core.registry import cpu_target
from numba.extending import models, register_model

from surefit._runtime.intrinsics import as_intrinsic

_FEATURES = cpu_target.target_context.codegen().magic_tuple()[2].split(",")
if "+avx512bw" in _FEATURES:
    WORDS, _INSTRUCTION = 16, "llvm.x86.avx512.pmaddw.d.512"
else:
    WORDS, _INSTRUCTION = 8, "llvm.x86.avx2.pmadd.wd" if "+avx2" in _FEATURES else ""

_INT32 = ir.IntType(32)
_VECTOR, _HALVES = ir.VectorType(_INT32, WORDS), ir.VectorType(ir.IntType(16), 2 * WORDS)


class _WordsType(types.Type):
    def __init__(self) -> None:
        super().__init__(name="Words")


_words = _WordsType()
register_model(_WordsType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _VECTOR))


def _splat(builder: Any, word: Any) -> Any:
    single = builder.insert_element(ir.Constant(_VECTOR, ir.Undefined), word, _INT32(0))
    return builder.shuffle_vector(single, single, ir.Constant(_VECTOR, None))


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
        return _splat(builder, builder.load(builder.inttoptr(args[0], _INT32.as_pointer())))

    return _words(types.int64), build


def _products(builder: Any, a: Any, b: Any) -> Any:
    if _INSTRUCTION:
        kind = ir.FunctionType(_VECTOR, [_HALVES, _HALVES])
        function = cgutils.get_or_insert_function(builder.module, kind, _INSTRUCTION)
        return builder.call(function, [builder.bitcast(v, _HALVES) for v in (a, b)])
    shift = ir.Constant(_VECTOR, [16] * WORDS)
    high = [builder.ashr(v, shift) for v in (a, b)]
    low = [builder.ashr(builder.shl(v, shift), shift) for v in (a, b)]
    return builder.add(builder.mul(*high), builder.mul(*low))


@as_intrinsic
def add_pairs(_: Any, sums: Any, a: Any, b: Any) -> Any:
    """`sums + a[0] * b[0] + a[1] * b[1]` in each lane."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.add(args[0], _products(builder, args[1], args[2]))

    return _words(_words, _words, _words), build


@as_intrinsic
def add_singles(_: Any, sums: Any, a: Any, b: Any) -> Any:
    """`sums + a * b`, in float32."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        singles, name = ir.VectorType(ir.FloatType(), WORDS), f"llvm.fmuladd.v{WORDS}f32"
        kind = ir.FunctionType(singles, [singles] * 3)
        function = cgutils.get_or_insert_function(builder.module, kind, name)
        operands = [builder.bitcast(v, singles) for v in (*args[1:], args[0])]
        return builder.bitcast(builder.call(function, operands), _VECTOR)

    return _words(_words, _words, _words), build


@as_intrinsic
def lanes_from(_: Any, sums: Any, least: Any) -> Any:
    """A bit for each lane whose sum is `least` or more."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        reached = builder.icmp_signed(">=", args[0], _splat(builder, args[1]))
        return builder.zext(builder.bitcast(reached, ir.IntType(WORDS)), ir.IntType(64))

    return types.int64(_words, types.int32), build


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
