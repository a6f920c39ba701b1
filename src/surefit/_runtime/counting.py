"""An intrinsic that sorts a few integers without a branch."""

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
