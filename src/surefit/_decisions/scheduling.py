"""When a model's folds are fitted side by side. The results are the same either way."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from time import perf_counter
from typing import Any, TypeVar

from surefit._base.estimator import Estimator
from surefit._decisions.models import core
from surefit._runtime.threads import Jobs, parallel_map
from surefit.errors import UnseenLevelWarning

Fold = TypeVar("Fold")
Result = TypeVar("Result")

# Quicker fits would only contend for the interpreter. Slower ones fill the cores themselves, and
# one at a time they need less memory, show progress and can be interrupted.
_QUICK_SECONDS, _SLOW_SECONDS = 0.004, 0.15


@contextmanager
def expecting_new_levels() -> Iterator[None]:
    """A rare level is missing from some folds' training rows, but not from the user's."""
    with warnings.catch_warnings(action="ignore", category=UnseenLevelWarning):
        yield


def map_folds(model: Any, task: Callable[[Fold], Result], folds: Sequence[Fold]) -> list[Result]:
    """One fold's copying and scoring then hide behind another's fit, if the model is ours."""
    own, start = core(model), perf_counter()
    is_ours = isinstance(own, Estimator)
    with expecting_new_levels(), Jobs(own.n_jobs if is_ours else None):
        first = task(folds[0])
        if is_ours and _QUICK_SECONDS < perf_counter() - start < _SLOW_SECONDS:
            return [first, *parallel_map(task, folds[1:])]
        return [first, *map(task, folds[1:])]
