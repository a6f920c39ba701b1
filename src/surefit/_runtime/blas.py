"""Holding BLAS to one thread, under a count that all threads of the process share."""

import functools
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import scipy.linalg  # noqa: F401  (loads SciPy's BLAS before the controller looks for libraries)
from threadpoolctl import ThreadpoolController

from surefit._runtime.threads import thread_count

# From this order on, a factorisation gains more from BLAS's threads than it loses by waking them.
_THREADED_ORDER = 1500


@functools.cache
def _controller() -> Any:
    return ThreadpoolController().select(user_api="blas")


class _CountedLimit:
    """The first holder sets the limit, and the last one restores what was there."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._holders = 0
        self._limiter: Any = None

    def __enter__(self) -> None:
        with self._lock:
            if not self._holders:
                self._limiter = _controller().limit(limits=1)
            self._holders += 1

    def __exit__(self, *exception: object) -> None:
        with self._lock:
            if self._holders == 1:
                self._limiter.restore_original_limits()
            self._holders = max(self._holders - 1, 0)  # a fork has already released it

    def release_in_child(self) -> None:
        """The threads that held the limit do not exist after a fork."""
        if self._holders:
            self._limiter.restore_original_limits()
        self._lock, self._holders = threading.Lock(), 0


single_threaded_blas = _CountedLimit()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=single_threaded_blas.release_in_child)


@contextmanager
def blas_for_order(order: int) -> Iterator[None]:
    """One thread, unless the factorisation is large and the user allows more."""
    if order >= _THREADED_ORDER and thread_count() > 1:
        yield
    else:
        with single_threaded_blas:
            yield
