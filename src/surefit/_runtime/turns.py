"""Taking turns at Python, among threads whose tasks mix small NumPy calls with compiled code.

NumPy lets go of the GIL in most calls. Threads that then pass it to and fro spend more time waking
each other than working.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_held: ContextVar[threading.Semaphore | None] = ContextVar("turn", default=None)


@contextmanager
def taking_turn(lock: threading.Semaphore) -> Iterator[None]:
    """A semaphore, as Ctrl-C can end the block while this thread is waiting for its turn."""
    with lock:
        token = _held.set(lock)
        try:
            yield
        finally:
            _held.reset(token)


@contextmanager
def stepping_aside() -> Iterator[None]:
    """Around compiled code: let another thread have the turn, if this one has it."""
    if (lock := _held.get()) is None:
        yield
        return
    lock.release()
    try:
        yield
    finally:
        lock.acquire()
