"""Changes between a model's training rows and as many new ones, for `surefit.drift`."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import scipy.special

import surefit as sf
from benchmarks.checks._study import Case, Scenario

NUMBERS = ("normal", "skewed", "uniform", "count")


@dataclass
class Later(Case):
    new: pd.DataFrame = None
    recent: pd.DataFrame = None  # other rows like the new ones, for the remedy


def _table(rng, n, kind):
    table = pd.DataFrame(
        {
            "normal": rng.normal(50, 10, n),
            "skewed": rng.lognormal(0, 0.7, n),
            "uniform": rng.random(n),
            "count": rng.poisson(2, n),
            "month": np.arange(n) % 12,
            "flag": rng.random(n) < 0.1,
            "gappy": np.where(rng.random(n) < 0.1, np.nan, rng.normal(size=n)),
            "zone": pd.Categorical.from_codes(rng.choice(4, n, p=[0.4, 0.3, 0.2, 0.1]), [*"abcd"]),
            "shop": pd.Categorical(rng.zipf(1.6, n) % 60),
        }
    )
    return _labelled(rng, table, kind)


def _labelled(rng, table, kind, rise=0.0):
    eta = 0.03 * (table.normal - 50) + 0.1 * table.skewed + table.uniform - 0.1 * table["count"]
    eta = (eta + 0.4 * (table.zone == "a") + 0.3 * table.gappy.fillna(0) - 0.5 + rise).to_numpy()
    if kind == "binary":
        return table.assign(y=rng.random(len(eta)) < scipy.special.expit(eta))
    return table.assign(y=rng.poisson(np.exp(eta)) if kind == "count" else rng.normal(eta))


def _model(rng):
    plain = {"formula": "y ~ . - shop", "missing": "impute"}
    choices = [
        ("number", sf.LinearRegression(formula="y ~ .", missing="impute")),
        ("number", sf.Conformal(sf.Ridge(formula="y ~ .", missing="impute"))),
        ("count", sf.GLM("poisson", **plain)),
        ("binary", sf.LogisticRegression(**plain)),
        ("binary", sf.LinearDiscriminantAnalysis(**plain)),
    ]
    return choices[rng.integers(len(choices))]


def _scenario(name, code, change=None):
    def make(rng, n):
        kind, model = _model(rng)
        old, new = _table(rng, n, kind), _table(rng, 2 * n, kind)
        columns = change(rng, new, kind) if change else ()
        return Later(model, old, columns=columns, new=new[:n], recent=new[n:])

    def refit(case, finding):
        return replace(case, X=case.recent)

    return Scenario(name, code, make, mend=refit, examine=lambda m, case: sf.drift(m, case.new))


def _beyond(rng, new, kind):
    name = NUMBERS[rng.integers(len(NUMBERS))]
    rows = rng.random(len(new)) < 0.08
    new[name] = np.where(rows, new[name] + 3 * new[name].max(), new[name])
    return (name,)


def _moved(rng, new, kind):
    name = ("normal", "skewed", "uniform", "zone")[rng.integers(4)]
    if name == "zone":
        new[name] = new[name].where(rng.random(len(new)) > 0.3, "d")
    else:  # the larger of two draws: a shift of over half a deviation, within the range
        new[name] = np.maximum(new[name], rng.permutation(new[name]))
    new["y"] = _labelled(rng, new, kind).y
    return (name,)


def _renamed(rng, new, kind):
    new["zone"] = new.zone.cat.add_categories("e").where(rng.random(len(new)) > 0.06, "e")
    return ("zone",)


def _blanked(rng, new, kind):
    name, share = (("normal", 0.08), ("gappy", 0.2), ("zone", 0.08))[rng.integers(3)]
    new[name] = new[name].where(rng.random(len(new)) > share)
    return (name,)


def _risen(rng, new, kind):
    new["y"] = _labelled(rng, new, kind, 1.0 if kind == "binary" else 0.5).y
    return ()


SCENARIOS = [
    _scenario("no drift", None),
    _scenario("extrapolation", "extrapolation", _beyond),
    _scenario("covariate_shift", "covariate_shift", _moved),
    _scenario("new_levels", "new_levels", _renamed),
    _scenario("missingness_shift", "missingness_shift", _blanked),
    _scenario("calibration_drift", "calibration_drift", _risen),
]
