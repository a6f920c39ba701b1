"""On a first run, a second process compiles the later candidates while this one does boosting."""

import subprocess
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import surefit
from surefit._runtime.kernel_cache import cache_folder
from surefit._runtime.threads import thread_count


@contextmanager
def compiling_ahead(n_jobs: int | None) -> Iterator[None]:
    if n_jobs == 1 or thread_count() < 2 or any(cache_folder().glob("*.boosting.*")):
        yield
        return
    nowhere = subprocess.DEVNULL
    command = [sys.executable, "-P", "-m", __name__]
    with subprocess.Popen(command, stdin=nowhere, stdout=nowhere, stderr=nowhere) as other:
        try:
            yield
        finally:
            other.terminate()


def _fit_examples() -> None:
    """In the order in which an automatic fit will need their kernels."""
    penguins = surefit.load_example("penguins").dropna()
    for formula in ("species ~ s(body_mass_g) + sex", "sex ~ s(body_mass_g) + species"):
        surefit.LogisticRegression(alpha="cv", formula=formula).fit(penguins).predict(penguins)
    surefit.Ridge(formula="body_mass_g ~ .").fit(penguins)
    surefit.LogisticRegression(alpha="cv", l1_ratio=0.9).fit(penguins, "species")
    surefit.SVC(probability=True).fit(penguins, "species").predict_proba(penguins)
    surefit.check(surefit.LogisticRegression(alpha=0.1), penguins, "sex")


if __name__ == "__main__":
    with warnings.catch_warnings(action="ignore"):
        _fit_examples()
