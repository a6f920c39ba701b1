"""What threads need to meet inside compiled code. Each works on one entry of an int64 vector."""

import ctypes
import sys
from typing import Any

from llvmlite import binding, ir
from numba.core import cgutils, types

from surefit._runtime.intrinsics import as_intrinsic

_YIELD = "surefit_yield"
if sys.platform == "win32":
    _yield = ctypes.windll.kernel32.SwitchToThread
else:
    _yield = ctypes.CDLL(None).sched_yield
binding.add_symbol(_YIELD, ctypes.cast(_yield, ctypes.c_void_p).value)


def _entry(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    return builder.gep(
        context.make_array(signature.args[0])(context, builder, args[0]).data, [args[1]]
    )


@as_intrinsic
def observe(_: Any, array: Any, index: Any) -> Any:
    """The entry. Whatever its writer wrote before it is visible afterwards."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load_atomic(_entry(context, builder, signature, args), "acquire", 8)

    return types.int64(array, types.int64), build


@as_intrinsic
def increment(_: Any, array: Any, index: Any) -> Any:
    """Add one, after all of this thread's earlier writes."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.atomic_rmw(
            "add", _entry(context, builder, signature, args), args[1].type(1), "acq_rel"
        )

    return types.void(array, types.int64), build


@as_intrinsic
def advance(_: Any, array: Any, index: Any, value: Any) -> Any:
    """Change the entry from `value - 1` to `value`. True for the one thread that does."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        entry, old = (
            _entry(context, builder, signature, args),
            builder.sub(args[2], args[2].type(1)),
        )
        return builder.extract_value(builder.cmpxchg(entry, old, args[2], "acq_rel", "acquire"), 1)

    return types.boolean(array, types.int64, types.int64), build


@as_intrinsic
def yield_core(_: Any) -> Any:
    """Let another thread or process run here, if one is waiting."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        kind = ir.FunctionType(ir.IntType(32), [])
        builder.call(cgutils.get_or_insert_function(builder.module, kind, _YIELD), [])

    return types.void(), build
