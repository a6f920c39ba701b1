"""The time budget, and what is said while a fit runs."""

import math
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from time import monotonic
from typing import Any

from numba.core import event

from surefit._runtime.progress import Progress, report

_COMPILING = "Compiling for this machine, which takes up to a minute. Later runs skip this."


class Clock(event.Listener):  # type: ignore[misc]
    """Time spent compiling is not charged, so the first run chooses as later ones do."""

    def __init__(self, budget: float | None, is_verbose: bool) -> None:
        self.budget = math.inf if budget is None else budget
        self._is_verbose, self._has_compiled = is_verbose, False
        self._started = monotonic()
        self._depth, self._paused = 0, 0.0

    @contextmanager
    def running(self, task: str) -> Iterator[None]:
        with event.install_listener("numba:compile", self), Progress(task):
            yield

    def on_start(self, _: Any) -> None:
        if not self._has_compiled:
            self._has_compiled = True
            self.say(_COMPILING)
        if not self._depth:
            self._paused = monotonic()
        self._depth += 1

    def on_end(self, _: Any) -> None:
        if self._depth == 1:
            self._started += monotonic() - self._paused
        self._depth = max(self._depth - 1, 0)

    @property
    def spent(self) -> float:
        return monotonic() - self._started

    @property
    def left(self) -> float:
        return self.budget - self.spent

    def say(self, step: str) -> None:
        if self._is_verbose:
            print(step, file=sys.stderr, flush=True)
        else:
            report("{}", step)
