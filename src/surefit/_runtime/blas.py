"""Holding BLAS to one thread, under a count that all threads of the process share."""

import functools
import os
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import scipy.linalg  # noqa: F401  (loads SciPy's BLAS before the controller looks for libraries)
from threadpoolctl import OpenBLASController, ThreadpoolController

from surefit._runtime.threads import thread_count

# From this order on, a factorisation gains more from BLAS's threads than it loses by waking them.
_THREADED_ORDER = 1500


@functools.cache
def _libraries() -> tuple[list[Any], Any]:
    """Those whose thread count is process-wide, and a controller for those where it is not."""
    blas = ThreadpoolController().select(user_api="blas")
    shared = [
        library
        for library in blas.lib_controllers
        if isinstance(library, OpenBLASController) and library.threading_layer != "openmp"
    ]
    others = [library.filepath for library in blas.lib_controllers if library not in shared]
    return shared, blas.select(filepath=others)


def _set_shared_counts(counts: list[int]) -> None:
    # threadpoolctl silently ignores all but the first thread to set a count, until it is cleared.
    OpenBLASController.clear_controlling_thread(force=True)
    for library, count in zip(_libraries()[0], counts, strict=True):
        library.set_num_threads(count)
    OpenBLASController.clear_controlling_thread()


class _CountedLimit:
    """The first holder sets the limit, and the last one restores what was there."""

    def __init__(self) -> None:
        self._lock, self._holders = threading.Lock(), 0
        self._original: list[int] = []

    def acquire(self) -> None:
        with self._lock:
            if not self._holders:
                self._original = [library.get_num_threads() for library in _libraries()[0]]
                _set_shared_counts([1] * len(self._original))
            self._holders += 1

    def release(self) -> None:
        with self._lock:
            if self._holders == 1:
                _set_shared_counts(self._original)
            self._holders = max(self._holders - 1, 0)  # a fork has already released it

    def release_in_child(self) -> None:
        """The threads that held the limit do not exist after a fork."""
        if self._holders:
            _set_shared_counts(self._original)
        self._lock, self._holders = threading.Lock(), 0


_limit = _CountedLimit()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_limit.release_in_child)


@contextmanager
def single_threaded_blas() -> Iterator[None]:
    """Enter it in the thread that calls BLAS."""
    per_thread = _libraries()[1]
    _limit.acquire()
    try:
        with per_thread.limit(limits=1) if per_thread.lib_controllers else nullcontext():
            yield
    finally:
        _limit.release()


def blas_for_order(order: int) -> AbstractContextManager[None]:
    """One thread, unless the factorisation is large and the user allows more."""
    is_threaded = order >= _THREADED_ORDER and thread_count() > 1
    return nullcontext() if is_threaded else single_threaded_blas()
