"""What a scenario is, and what is measured on it."""

import pkgutil
import time
import warnings
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import clone

import surefit as sf

SIZES = (500, 20_000, 1_000_000)


@dataclass
class Case:
    model: Any  # unfitted
    X: Any
    y: Any = None
    columns: tuple[str, ...] = ()  # those that the finding must name first

    def fit(self) -> Any:
        return clone(self.model).fit(self.X, self.y)


def apply_remedy(case: Case, finding: Any) -> Case:
    return replace(case, model=finding.apply(case.model))


def check(fitted: Any, case: Case) -> Any:
    return sf.check(fitted, case.X, case.y)


class Scenario(NamedTuple):
    name: str
    code: str | None  # the planted fault; None for a correctly specified model
    make: Callable[[np.random.Generator, int], Case]  # draws a design of that many rows
    sizes: tuple[int, ...] = SIZES
    mend: Callable[[Case, Any], Case] | None = apply_remedy  # None if nothing can
    examine: Callable[[Any, Case], Any] = check


class Outcome(NamedTuple):
    codes: tuple[str, ...]
    is_right: bool  # the fault was found in its columns; or there was none, and nothing was found
    is_cleared: bool | None  # by the remedy, if one was tried
    fit_seconds: float
    check_seconds: float


def scenarios() -> list[Scenario]:
    names = (found.name for found in pkgutil.iter_modules([str(Path(__file__).parent)]))
    modules = (import_module(f"benchmarks.checks.{n}") for n in names if not n.startswith("_"))
    return [scenario for module in modules for scenario in module.SCENARIOS]


def _trial(scenario: Scenario, case: Case) -> Outcome:
    fitted = clone(case.model)  # which would outlast a small fit
    start = time.perf_counter()
    fitted.fit(case.X, case.y)
    middle = time.perf_counter()
    found = scenario.examine(fitted, case)
    seconds = middle - start, time.perf_counter() - middle
    if scenario.code is None:
        return Outcome(found.codes, not found, None, *seconds)
    if scenario.code not in found:
        return Outcome(found.codes, False, None, *seconds)
    finding, is_cleared = found[scenario.code], None
    if scenario.mend is not None:
        mended = scenario.mend(case, finding)
        is_cleared = scenario.code not in scenario.examine(mended.fit(), mended)
    is_right = set(finding.columns[: len(case.columns)]) == set(case.columns)
    return Outcome(found.codes, is_right, is_cleared, *seconds)


def trials(scenario: Scenario, n_rows: int, n_runs: int) -> Iterator[Outcome]:
    for rng in np.random.default_rng([zlib.crc32(scenario.name.encode()), n_rows]).spawn(n_runs):
        with warnings.catch_warnings(action="ignore"):
            outcome = _trial(scenario, scenario.make(rng, n_rows))
        yield outcome
