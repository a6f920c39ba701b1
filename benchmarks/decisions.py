"""Coverage of conformal prediction, false alarms of `compare`, and what the wrappers cost.

python -m benchmarks.decisions coverage alarms cost
"""

import sys
import timeit
from functools import partial
from importlib.util import find_spec

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import KFold

import surefit as sf
from benchmarks.tables import SHARED
from surefit import metrics

REPEATS = 200


def report(name: str, values: list[list[float]]) -> None:
    means, errors = np.mean(values, axis=0), np.std(values, axis=0) / len(values) ** 0.5
    print(name, *(f"{m:.4f} ({e:.4f})" for m, e in zip(means, errors, strict=True)), sep="  ")


def coverage() -> None:
    frame = pd.read_parquet(SHARED / "mammography.parquet")
    y, X = frame.pop("calcification").to_numpy(), frame.to_numpy()
    for options in ({}, {"cv": 5}, {"per_class": False}):
        found = []
        for seed in range(REPEATS):
            train, test = np.split(np.random.default_rng(seed).permutation(len(y)), [8000])
            model = sf.Conformal(sf.LogisticRegression(), random_state=seed, **options)
            sets = model.fit(X[train], y[train]).predict_set(X[test])
            hits = sets[np.arange(len(test)), y[test]]
            found.append([hits.mean(), hits[y[test] == 0].mean(), hits[y[test] == 1].mean()])
        report(f"mammography {options}: all, class 0, class 1", found)
    intervals()


def intervals() -> None:
    """Coverage and width on the same rows and folds, beside MAPIE if that is installed."""
    frame = pd.read_parquet(SHARED / "california_housing.parquet").dropna()
    frame = frame.select_dtypes("number").to_numpy(np.float64)
    found: dict[str, list[list[float]]] = {}
    for seed in range(REPEATS):
        rows = np.random.default_rng(seed).permutation(frame)[:1500]
        (X, new), (y, truth) = np.split(rows[:, :-1], [1000]), np.split(rows[:, -1], [1000])
        line, folds = LinearRegression().fit(X[:750], y[:750]), KFold(5)
        limits = {
            "split": sf.Conformal(line, cv="prefit").fit(X[750:], y[750:]).predict_interval(new),
            "cv+": sf.Conformal(line, cv=folds).fit(X, y).predict_interval(new),
        }
        if find_spec("mapie"):
            from mapie.regression import CrossConformalRegressor, SplitConformalRegressor

            split = SplitConformalRegressor(line).conformalize(X[750:], y[750:])
            plus = CrossConformalRegressor(LinearRegression(), cv=folds).fit_conformalize(X, y)
            for name, peer in (("MAPIE split", split), ("MAPIE cv+", plus)):
                limits[name] = peer.predict_interval(new)[1][..., 0]
        for name, own in limits.items():
            scores = [metrics.coverage(truth, own), metrics.mean_width(own)]
            found.setdefault(name, []).append(scores)
    for name, values in found.items():
        report(f"housing {name}: coverage, width", values)


def alarms() -> None:
    """Two models, each with one of two equally useful columns."""
    for kind in (sf.LinearRegression, sf.LogisticRegression, sf.DecisionTreeRegressor):
        found = []
        for seed in range(REPEATS):
            frame = pd.DataFrame(np.random.default_rng(seed).normal(size=(300, 3)), None, [*"aby"])
            y = frame.sum(axis=1)
            frame["y"] = y > 0 if kind is sf.LogisticRegression else y
            table = sf.compare([kind(formula=f"y ~ {x}") for x in "ab"], frame, random_state=seed)
            found.append([table.p_value.iloc[1] < 0.05])
        report(f"{kind.__name__}: false alarms", found)


def _times(wrapper, X, y) -> np.ndarray:
    """Of the wrapper; of its fits, on rows cut beforehand; and of cutting, fitting and scoring."""
    model, place = clone(wrapper.model), np.random.default_rng(0).random(len(y))
    is_split = isinstance(wrapper, sf.Conformal)
    masks = [place < 0.25] if is_split else [(place * 5).astype(int) == k for k in range(5)]
    whole = [] if is_split else [(X, y)]
    parts = [(X[~held], y[~held]) for held in masks] + whole

    def by_hand():
        for held in masks:
            model.fit(X[~held], y[~held]).predict_proba(X[held])
        for part in whole:
            model.fit(*part)

    jobs = (lambda: wrapper.fit(X, y), lambda: [model.fit(*part) for part in parts], by_hand)
    return np.median([[timeit.timeit(job, number=1) for job in jobs] for _ in range(11)], axis=0)


def cost() -> None:
    for model, n_rows in (
        (sf.DecisionTreeClassifier(), 20_000),
        (sf.GradientBoostingClassifier(n_estimators=100), 20_000),
        (sf.LogisticRegression(), 100_000),
        (sf.LogisticRegression(), 200),
    ):
        rng = np.random.default_rng(0)
        X = rng.normal(size=(n_rows, 30))
        y = X[:, :5].sum(axis=1) + rng.logistic(size=n_rows) > 0
        calibrated = sf.Calibrated(model)
        for wrapper in (calibrated, sf.Thresholded(model, budget=0.1), sf.Conformal(model)):
            own, fits, by_hand = _times(wrapper, X, y)
            extra = f"{own / fits - 1:+.0%} ({own / by_hand - 1:+.0%})"
            print(f"{wrapper}: {extra} on {1e3 * fits:.1f} ms")
        one_row = min(timeit.repeat(partial(calibrated.predict_proba, X[:1]), number=500)) / 500
        print(f"one calibrated row: {1e6 * one_row:.0f} us")


if __name__ == "__main__":
    for job in sys.argv[1:] or ("coverage", "alarms", "cost"):
        {"coverage": coverage, "alarms": alarms, "cost": cost}[job]()
