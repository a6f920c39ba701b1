"""A status line for fits that turn out to be long, in a terminal or a notebook."""

import sys
import threading
import time
from contextvars import ContextVar
from types import TracebackType

_PATIENCE_SECONDS = 1.5
_REDRAW_SECONDS = 0.2

_current: ContextVar["Progress | None"] = ContextVar("progress", default=None)


def _someone_is_watching() -> bool:
    if threading.current_thread() is not threading.main_thread() or sys.stderr is None:
        return False
    return type(sys.stderr).__module__.startswith("ipykernel") or sys.stderr.isatty()


class Progress:
    """Within this block, `report` shows on standard error; the line is erased at the end."""

    def __init__(self, task: str) -> None:
        self._task = task
        self._width = 0

    def __enter__(self) -> None:
        self._started = time.monotonic()
        self._due = self._started + _PATIENCE_SECONDS
        self._token = _current.set(self)

    def __exit__(
        self, kind: type | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        _current.reset(self._token)
        if self._width:
            self._draw("")

    def update(self, state: str, values: tuple[object, ...]) -> None:
        now = time.monotonic()
        if now >= self._due and _someone_is_watching():
            self._due = now + _REDRAW_SECONDS
            self._draw(f"{self._task}: {state.format(*values)} ({now - self._started:.0f} s)")

    def _draw(self, line: str) -> None:
        sys.stderr.write(f"\r{line:<{self._width}}" + ("" if line else "\r"))
        sys.stderr.flush()
        self._width = len(line)


def report(state: str, *values: object) -> None:
    """Say what the current task is doing. `state` is formatted only if someone will see it."""
    progress = _current.get()
    if progress is not None:
        progress.update(state, values)
