"""Vectors of sixteen float32s. `lesser`, `greater` and `where_less` take them too."""

from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.core.types.containers import UniTuple
from numba.extending import models, register_model

from surefit._runtime.intrinsics import as_intrinsic

SINGLES = 16

_INT32 = ir.IntType(32)
_VECTOR, _PICKS = ir.VectorType(ir.FloatType(), SINGLES), ir.VectorType(_INT32, SINGLES)


class _SinglesType(types.Type):
    def __init__(self) -> None:
        super().__init__(name="Singles")


_singles = _SinglesType()
register_model(_SinglesType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _VECTOR))


@as_intrinsic
def read_singles(_: Any, address: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(builder.inttoptr(args[0], _VECTOR.as_pointer()), align=4)

    return _singles(types.int64), build


@as_intrinsic
def write_singles(_: Any, address: Any, value: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[1], builder.inttoptr(args[0], _VECTOR.as_pointer()), align=4)

    return types.void(types.int64, _singles), build


@as_intrinsic
def repeat_single(_: Any, value: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        first = builder.insert_element(ir.Constant(_VECTOR, ir.Undefined), args[0], _INT32(0))
        return builder.shuffle_vector(first, first, ir.Constant(_PICKS, None))

    return _singles(types.float32), build


@as_intrinsic
def fma_singles(_: Any, a: Any, b: Any, c: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind, name = ir.FunctionType(_VECTOR, [_VECTOR] * 3), f"llvm.fmuladd.v{SINGLES}f32"
        return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), args)

    return _singles(_singles, _singles, _singles), build


def _least_everywhere(builder: Any, values: Any) -> Any:
    for half in (8, 4, 2, 1):
        picks = ir.Constant(_PICKS, [lane ^ half for lane in range(SINGLES)])
        other = builder.shuffle_vector(values, values, picks)
        values = builder.select(builder.fcmp_ordered("<", values, other), values, other)
    return values


@as_intrinsic
def two_least(_: Any, least: Any, second: Any, tags: Any) -> Any:
    """From each lane's least and second least: the least of all, the second, and the least's tag.

    Tags must differ from lane to lane.
    """

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        best = _least_everywhere(builder, args[0])
        never = ir.Constant(_VECTOR, [float("inf")] * SINGLES)
        is_best = builder.fcmp_unordered("==", args[0], best)
        tag = _least_everywhere(builder, builder.select(is_best, args[2], never))
        others = builder.select(builder.fcmp_ordered("==", args[2], tag), args[1], args[0])
        found = best, _least_everywhere(builder, others), tag
        firsts = [builder.extract_element(vector, _INT32(0)) for vector in found]
        return context.make_tuple(builder, signature.return_type, firsts)

    return UniTuple(types.float32, 3)(_singles, _singles, _singles), build
