"""Making machine code only for the functions that Python calls.

Numba makes it for every function that a kernel calls, and again in each caller, at every depth.
Only the kernel's own copy ever runs. Callees are still optimised first: without that, some loops
are not vectorised.
"""

import gc
from typing import Any

import llvmlite.binding as llvm
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler

_WRAPPER, _ENVIRONMENT = "_ZN7cpython", "_ZN08NumbaEnv"  # how Numba's symbols begin


class _Library(JITCodeLibrary):  # type: ignore[misc]
    """One that Python cannot call is only ever linked into others."""

    _is_entry = False

    def add_llvm_module(self, module: Any) -> None:
        self._is_entry |= any(f.name.startswith(_WRAPPER) for f in module.functions)
        super().add_llvm_module(module)

    def _set_compiled_object(self, code: bytes) -> None:
        self._is_entry = True  # a kernel from the disk cache, which the one being compiled calls
        super()._set_compiled_object(code)

    def _finalize_final_module(self) -> None:
        if self._is_entry:
            super()._finalize_final_module()
            return
        # Numba goes on to write to the function's environment, so that much must exist.
        names = [v.name for v in self._final_module.global_variables]
        stub = "\n".join(
            f'@"{name}" = common global ptr null' for name in names if name.startswith(_ENVIRONMENT)
        )
        self._codegen._add_module(llvm.parse_assembly(stub))
        self._finalize_dynamic_globals()
        self._finalized = True


class KernelCompiler(Compiler):  # type: ignore[misc]
    """Runs under Numba's lock, so other code that uses Numba never sees the changed class."""

    def compile_extra(self, function: Any) -> Any:
        codegen, was_collecting = self.state.targetctx.codegen(), gc.isenabled()
        usual, codegen._library_class = codegen._library_class, _Library
        gc.disable()  # the compiler makes millions of objects, and each collection visits them all
        try:
            return super().compile_extra(function)
        finally:
            codegen._library_class = usual
            if was_collecting:
                gc.enable()
