"""The one way to compile: `kernel` for entry points, `inline` and `helper` for what they call."""

import functools
import os
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
from numba.core.compiler_lock import global_compiler_lock
from numba.core.types.misc import unliteral
from numba.extending import register_jitable
from numba.mviewbuf import memoryview_get_buffer

from surefit._runtime.kernel_cache import KernelCache
from surefit._runtime.linking import KernelCompiler
from surefit._types import Array

Function = TypeVar("Function", bound=Callable[..., Any])

# No flag here assumes finite values. Callees state theirs, or they would inherit their caller's.
_STRICT: dict[str, Any] = {"error_model": "numpy", "fastmath": False, "no_cfunc_wrapper": True}

if hasattr(os, "register_at_fork"):
    # A child forked while another thread compiles would inherit a lock that is never released.
    os.register_at_fork(
        before=global_compiler_lock.acquire,
        after_in_parent=global_compiler_lock.release,
        after_in_child=global_compiler_lock.release,
    )


def kernel(
    function: Function,
    *,
    variant: str = "",
    cache: bool = True,
    reorder_sums: bool = False,
    allocates: bool = False,
) -> Function:
    """Compile on first call, to run without the GIL.

    A closure needs a `variant` that identifies what it captures. `reorder_sums` lets the kernel's
    own sums be vectorised; the order is still fixed on any one machine. Only a kernel that
    `allocates` counts references to arrays, which threads that share them would contend for.
    """
    name = function.__name__ + (f"_{variant}" if variant else "")
    function.__qualname__ = name  # it becomes a symbol, which must differ between variants
    options = _STRICT | ({"fastmath": {"reassoc", "nsz", "contract"}} if reorder_sums else {})
    dispatcher = numba.njit(
        function, nogil=True, _nrt=allocates, pipeline_class=KernelCompiler, **options
    )
    if cache:
        dispatcher._cache = KernelCache(function.__module__, name)
    return cast(Function, dispatcher)


def summing_kernel(function: Function) -> Function:
    """A kernel whose sums may be vectorised."""
    return kernel(function, reorder_sums=True)


def allocating_kernel(function: Function) -> Function:
    """A kernel that makes arrays. It should leave its loops to helpers."""
    return kernel(function, allocates=True)


def inline(function: Function) -> Function:
    """A small function that kernels inline. It stays callable from Python."""
    return cast(Function, register_jitable(forceinline=True, _nrt=False, **_STRICT)(function))


def helper(function: Function) -> Function:
    """A loop that kernels call. It cannot allocate, and Python cannot call it."""
    dispatcher = numba.njit(_nrt=False, no_cpython_wrapper=True, **_STRICT)(function)
    resolve = dispatcher.get_call_template
    # Numba would compile it again for each constant that a caller passes, or starts a variable at.
    dispatcher.get_call_template = lambda args, kws: resolve(tuple(map(unliteral, args)), kws)
    return cast(Function, dispatcher)


def address_of(compiled: Callable[..., None], *examples: Any) -> int:
    """Where a kernel's code for arguments like these lives, for `intrinsics.call`.

    Passing an address compiles the caller once for all callees, and keeps it cacheable.
    """
    return _address(compiled, tuple(map(numba.typeof, examples)))


@functools.cache
def _address(dispatcher: Any, signature: tuple[Any, ...]) -> int:
    dispatcher.compile(signature)
    result = dispatcher.overloads[signature]
    return int(result.library.get_pointer_to_function(result.fndesc.llvm_func_name))


def first_address(array: Array) -> int:
    """`array.ctypes.data`, in a fraction of the time."""
    address: int = memoryview_get_buffer(array, True)
    return address


def frozen(array: Array) -> Array:
    """A read-only view. Numba compiles anew for each mix of writable and read-only arguments."""
    view = array.view()
    view.setflags(write=False)
    return view
