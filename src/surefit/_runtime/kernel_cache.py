"""The disk cache of compiled kernels.

Numba's own cache looks only at the file that defines a kernel, so it serves stale code when a
callee in another file changes. Here a file's name is a hash of everything that shaped its code.
"""

import contextlib
import functools
import hashlib
import os
import pickle
import re
import sys
import time
import uuid
from pathlib import Path
from typing import Any

import llvmlite
import numba
import numpy as np
import platformdirs
from numba.core import compiler, config, serialize
from numba.core.caching import NullCache
from numba.core.runtime import rtsys

import surefit
from surefit._runtime import progress
from surefit._runtime.files import replacing

_IMPORT = re.compile(r"^\s*(?:from ([\w.]+) import (\([^)]*\)|.*)|import ([\w.]+))", re.MULTILINE)


def cache_folder() -> Path:
    return Path(os.environ.get("SUREFIT_CACHE_DIR") or platformdirs.user_cache_dir("surefit"))


@functools.cache
def _read_module(name: str) -> tuple[str, list[str]]:
    """A module's source, and the names in its own package that its imports may refer to."""
    package, *parts = name.split(".")
    stem = Path(sys.modules[package].__path__[0], *parts)
    for path in (stem.with_suffix(".py"), stem / "__init__.py"):
        if path.is_file():
            source = path.read_text(encoding="utf-8")
            if surefit._IMPORTED_AT < path.stat().st_ctime <= time.time():
                source += uuid.uuid4().hex  # an older version may be loaded, so match no file
            break
    else:
        return "", []
    imported = []
    for parent, members, whole in _IMPORT.findall(source):
        imported += [parent or whole, *(f"{parent}.{m}" for m in re.findall(r"\w+", members))]
    return source, [module for module in imported if module.startswith(f"{package}.")]


@functools.cache
def source_hash(module: str) -> str:
    """A hash of a module and of every module of its package that it imports, at any depth."""
    reached, waiting = set(), [module]
    while waiting:
        name = waiting.pop()
        if name not in reached:
            reached.add(name)
            waiting += _read_module(name)[1]
    sources = "\0".join(_read_module(name)[0] for name in sorted(reached))
    return hashlib.sha256(sources.encode()).hexdigest()


class KernelCache(NullCache):  # type: ignore[misc]
    """One file for each version of a kernel. With no shared index, writers cannot race."""

    def __init__(self, module: str, name: str) -> None:
        self._name = f"{module}.{name}"
        # Hashed at import: the files may change on disk before the first call.
        self._sources = source_hash(module)

    def _path(self, signature: Any, codegen: Any) -> Path:
        toolchain = (sys.version, numba.__version__, llvmlite.__version__, np.__version__)
        options = (config.BOUNDSCHECK, int(config.OPT), config.ENABLE_AVX)
        key = repr((self._sources, str(signature), codegen.magic_tuple(), toolchain, options))
        return cache_folder() / f"{self._name}-{hashlib.sha256(key.encode()).hexdigest()[:24]}"

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        rtsys.initialize(target_context)  # all that loaded code needs of `refresh`, which is slow
        with contextlib.suppress(OSError):
            stored = self._path(sig, target_context.codegen()).read_bytes()
            digest, payload = stored[:32], stored[32:]
            if hashlib.sha256(payload).digest() == digest:
                return compiler.CompileResult._rebuild(target_context, *pickle.loads(payload))
        progress.report("compiling, on the first run only")
        return None

    def save_overload(self, sig: Any, cres: Any) -> None:
        if cres.library.has_dynamic_globals:
            raise TypeError(f"{self._name} holds an address, so it cannot be cached.")
        path, payload = self._path(sig, cres.codegen), serialize.dumps(cres._reduce())
        with contextlib.suppress(OSError):  # no writable folder: run uncached
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with replacing(path) as scratch:
                scratch.write_bytes(hashlib.sha256(payload).digest() + payload)
