"""Intrinsics for counting sorts."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic

COUNTED = 16


def _count_smaller(_: Any, keys: Any, n_keys: Any, first: Any, out: Any) -> Any:
    """For `COUNTED` keys from `first` on, set `out` to how many of the `n_keys` are smaller.

    Both arrays hold int32, and must have room for a whole last group.
    """

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        vector = ir.VectorType(ir.IntType(32), COUNTED)
        source = context.make_array(keys)(context, builder, args[0]).data
        target = context.make_array(out)(context, builder, args[3]).data

        def group(data: Any) -> Any:
            return builder.bitcast(builder.gep(data, [args[2]]), vector.as_pointer())

        own, zeros = builder.load(group(source), align=4), ir.Constant(vector, None)
        counts = cgutils.alloca_once(builder, vector)
        builder.store(zeros, counts)
        with cgutils.for_range(builder, args[1]) as loop:
            key = builder.load(builder.gep(source, [loop.index]))
            single = builder.insert_element(zeros, key, ir.IntType(32)(0))
            smaller = builder.icmp_signed("<", builder.shuffle_vector(single, single, zeros), own)
            builder.store(builder.add(builder.load(counts), builder.zext(smaller, vector)), counts)
        builder.store(builder.load(counts), group(target), align=4)

    return types.void(keys, types.int64, types.int64, out), build


count_smaller: Callable[..., None] = intrinsic(_count_smaller)


def _add_pair(_: Any, totals: Any, place: Any, pairs: Any, entry: Any) -> Any:
    """`totals[2 * place : 2 * place + 2] += pairs[entry]` for float64s, in one instruction."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        def pair(position: int) -> Any:
            array = context.make_array(signature.args[position])(context, builder, args[position])
            index = args[position + 1]
            if context.enable_boundscheck:
                limit = builder.lshr(array.nitems, index.type(1))
                cgutils.do_boundscheck(context, builder, index, limit)
            start = builder.bitcast(array.data, ir.VectorType(ir.DoubleType(), 2).as_pointer())
            return builder.gep(start, [index])

        total, part = pair(0), builder.load(pair(2), align=8)
        builder.store(builder.fadd(builder.load(total, align=8), part), total, align=8)

    return types.void(totals, types.uint64, pairs, types.uint64), build


add_pair: Callable[..., None] = intrinsic(_add_pair)
