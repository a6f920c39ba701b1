"""Faults that any classifier or regressor can have, in our models and scikit-learn's."""

from dataclasses import replace

import numpy as np
import pandas as pd
import scipy.special
from sklearn import linear_model as sklearn_linear

import surefit as sf
from benchmarks.checks._designs import design, linear_model, respond
from benchmarks.checks._study import Case, Scenario


def _standardised(drawn):
    return pd.DataFrame(drawn.z)


def _small_boosting():
    return sf.GradientBoostingRegressor(n_estimators=60, learning_rate=0.2)


def sound_foreign(rng, n):
    drawn, family = design(rng, n), rng.choice(["gaussian", "binomial"])
    model = (
        sklearn_linear.LinearRegression()
        if family == "gaussian"
        else sklearn_linear.LogisticRegression()
    )
    return Case(model, _standardised(drawn), respond(rng, family, drawn.eta))


def sound_with_keys(rng, n):
    """Identifiers repeat and there is a date, but neither has anything to do with the response."""
    drawn = design(rng, n)
    days = np.datetime64("2020-01-01") + rng.integers(1000, size=n)
    frame = drawn.frame.assign(customer_id=rng.integers(n // 5, size=n), date=days)
    model = sf.LinearRegression(formula="y ~ . - customer_id - date")
    return Case(model, frame.assign(y=respond(rng, "gaussian", drawn.eta)))


def noise(rng, n):
    drawn, family = design(rng, n), rng.choice(["gaussian", "binomial", "poisson"])
    return Case(linear_model(family), drawn.frame, rng.permutation(respond(rng, family, drawn.eta)))


def reweighted(rng, n):
    """scikit-learn's class weights shift every probability."""
    drawn = design(rng, n)
    model = sklearn_linear.LogisticRegression(class_weight={0: 1, 1: rng.uniform(3, 8)})
    return Case(model, _standardised(drawn), respond(rng, "binomial", drawn.eta))


def regional(rng, n):
    drawn = design(rng, n)
    (name,) = drawn.pick(rng)
    low, high = np.quantile(drawn.z[name], [0.3, 0.7])
    eta = drawn.eta / 2 + 2.5 * (((drawn.z[name] > low) & (drawn.z[name] < high)) - 0.4)
    y = rng.random(n) < scipy.special.expit(eta)
    return Case(sklearn_linear.LogisticRegression(), _standardised(drawn), y, (name,))


def rare(rng, n):
    drawn = design(rng, n)
    y = rng.random(n) < scipy.special.expit(drawn.eta - rng.uniform(3.4, 3.8))
    return Case(sf.LogisticRegression(), drawn.frame, y)


def leaky(rng, n):
    drawn, family = design(rng, n), rng.choice(["gaussian", "binomial"])
    y = respond(rng, family, drawn.eta)
    leak = y + rng.uniform(0.01, 0.08) * rng.normal(size=n)
    model = linear_model(family, alpha=1e-4)
    return Case(model, drawn.frame.assign(later=np.exp(leak / 2)), y, ("later",))


def revisited(rng, n):
    """Each patient has about eight visits, with much the same features and response."""
    drawn, patients = design(rng, n // 8), rng.integers(n // 8, size=n)
    frame = _standardised(drawn).take(patients).reset_index(drop=True)
    frame += 0.02 * rng.normal(size=frame.shape)
    y = (drawn.eta + rng.normal(size=n // 8))[patients] + 0.3 * rng.normal(size=n)
    name = str(rng.choice(["patient_id", "ref"]))
    model = sf.RandomForestRegressor(20, formula=f"y ~ . - {name}")
    return Case(model, frame.assign(**{name: patients}, y=y), None, (name,))


def copied(rng, n):
    drawn = design(rng, n)
    rows = rng.permutation(np.r_[: n * 3 // 4, rng.integers(n // 2, size=n // 4)])
    return Case(
        _small_boosting(), drawn.frame.take(rows), respond(rng, "gaussian", drawn.eta)[rows]
    )


def without_copies(case, finding):
    is_first = ~case.X.index.duplicated()
    return replace(case, X=case.X[is_first], y=case.y[is_first])


def trending(rng, n):
    drawn, days = design(rng, n), rng.integers(1000, size=n)
    y = drawn.eta + rng.uniform(5, 8) * days / 1000 + rng.normal(size=n) / 2
    frame = drawn.frame.assign(date=np.datetime64("2020-01-01") + days)
    return Case(_small_boosting(), frame, y, ("date",))


SCENARIOS = [
    Scenario("sound, scikit-learn's", None, sound_foreign),
    Scenario("sound, with identifiers and dates", None, sound_with_keys),
    Scenario("no_skill", "no_skill", noise, mend=None),
    Scenario("miscalibration, overall", "miscalibration", reweighted),
    Scenario("miscalibration, in a region", "miscalibration", regional),
    Scenario("imbalance", "imbalance", rare),
    Scenario("target_leakage", "target_leakage", leaky),
    Scenario("group_leakage, identifiers", "group_leakage", revisited),
    Scenario("group_leakage, copies", "group_leakage", copied, mend=without_copies),
    Scenario("time_leakage", "time_leakage", trending),
]
