"""Faults that any classifier or regressor can have."""

import surefit as sf
from benchmarks.checks._study import Case, Scenario


def noise(rng, n):
    return Case(sf.LinearRegression(), rng.normal(size=(n, 5)), rng.normal(size=n))


SCENARIOS = [Scenario("no_skill", "no_skill", noise, mend=None)]
