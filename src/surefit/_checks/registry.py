"""Finding the checks, and running them.

A check is a public module in one of this package's subpackages. Its name is its code, and it has:

- `applies(context) -> bool`, which says cheaply whether the model makes that assumption;
- `run(context) -> Iterator[Finding]`, which yields what is wrong, or raises `Skip`.
"""

import functools
import pkgutil
import warnings
from collections.abc import Callable, Iterable, Iterator
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np

from surefit._checks.finding import Finding, Skip
from surefit._checks.findings import Findings
from surefit.errors import SurefitError


class Check(NamedTuple):
    code: str
    applies: Callable[[Any], bool]
    run: Callable[[Any], Iterator[Finding]]


@functools.cache
def checks_in(group: str) -> tuple[Check, ...]:
    package = import_module(f"surefit._checks.{group}")
    codes = sorted(found.name for found in pkgutil.iter_modules(package.__path__))
    modules = {c: import_module(f"{package.__name__}.{c}") for c in codes if not c.startswith("_")}
    return tuple(Check(code, module.applies, module.run) for code, module in modules.items())


def run_checks(subject: str, groups: Iterable[str], context: Any) -> Findings:
    found: list[Finding] = []
    passed, skipped = [], {}
    # The user's own fit has given its warnings; those of refits to parts would only confuse.
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        for check in (check for group in groups for check in checks_in(group)):
            if not check.applies(context):
                continue
            try:
                own = list(check.run(context))
            except (Skip, SurefitError) as reason:
                skipped[check.code] = str(reason)
            else:
                found += own
                passed += [] if own else [check.code]
    return Findings(subject, found, passed, skipped)
