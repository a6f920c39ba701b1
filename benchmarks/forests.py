"""Jobs for forests, single trees and AdaBoost. Quality is the squared error on held-out rows."""

from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.model_selection import train_test_split

from benchmarks import boosting
from benchmarks.measure import Job


class Task(NamedTuple):
    X: Any
    X_test: Any
    y: np.ndarray
    y_test: np.ndarray
    has_classes: bool


def _held_out(X: Any, y: np.ndarray, has_classes: bool) -> Task:
    return Task(*train_test_split(X, y, test_size=0.2, random_state=0), has_classes)


def generated(n: int, p: int, has_classes: bool) -> Task:
    """`n` training rows, of which a dozen columns matter, with curves and products."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n * 5 // 4, p))
    x = [X[:, j % p] for j in range(12)]
    y = x[0] * x[1] + np.sin(2 * x[2]) + np.abs(x[3]) - 0.8 + 0.3 * sum(x[4:])
    y += rng.normal(size=len(y))
    return _held_out(X, (y > 0).astype(int) if has_classes else y, has_classes)


def sparse(n: int, p: int, per_row: int) -> Task:
    task = boosting.sparse(n * 5 // 4, p, per_row)
    return Task(task.X, task.X_new, task.y, task.y_new, True)


def real(name: str, most_rows: int = 125_000) -> Task:
    X, y, family = boosting.real_table(name)
    rows = np.random.default_rng(0).permutation(len(y))[:most_rows]
    return _held_out(X.iloc[rows], y[rows], family == "classes")


def _as_numbers(X: Any) -> tuple[Any, Callable[[Any], Any]]:
    """Codes for levels and -1 for nulls: the encoding with which peers are quickest."""
    if not isinstance(X, pd.DataFrame):
        return X, lambda new: new
    found = {name: pd.factorize(X[name]) for name in X if X[name].dtype.kind == "O"}

    def numbers(frame: pd.DataFrame, codes: dict[str, np.ndarray]) -> np.ndarray:
        return frame.assign(**codes).to_numpy(np.float32, na_value=-1)

    return numbers(X, {name: codes for name, (codes, _) in found.items()}), lambda new: numbers(
        new, {name: levels.get_indexer(new[name]) for name, (_, levels) in found.items()}
    )


def _fit(module: str, kind: str, settings: dict[str, Any], task: Task) -> Callable[[], np.ndarray]:
    name = kind + ("Classifier" if task.has_classes else "Regressor")
    model = getattr(import_module(module), name)(random_state=0, **settings)
    X, encode = (task.X, lambda new: new) if module == "surefit" else _as_numbers(task.X)
    model.fit(X, task.y)
    return lambda: (model.predict_proba if task.has_classes else model.predict)(encode(task.X_test))


def squared_error(task: Task, predicted: np.ndarray) -> float:
    """For classes, the Brier score."""
    actual = np.eye(predicted.shape[1])[task.y_test] if task.has_classes else task.y_test
    return float(np.square(predicted - actual).sum() / len(actual))


def _job(text: str, data: Callable[[], Task], kind: str, target: float = 1, **settings) -> Job:
    peers = {"sklearn": "sklearn.tree" if kind == "DecisionTree" else "sklearn.ensemble"}
    if kind == "RandomForest":
        peers["sklearnex"] = "sklearnex.ensemble"
        settings |= {"n_estimators": 50, "n_jobs": -1}
    modules = {"surefit": "surefit"} | peers
    contenders = {name: partial(_fit, module, kind, settings) for name, module in modules.items()}
    return Job(text, target, data, contenders, squared_error, "held-out error")


def _generated(n: int, p: int, has_classes: bool, kind: str = "RandomForest", **options) -> Job:
    text = f"{'two classes' if has_classes else 'regression'}, {n:,} x {p:,}"
    return _job(text, partial(generated, n, p, has_classes), kind, **options)


_REAL = ("adult", "california_housing", "diamonds", "flights", "letter", "spambase", "ames")

JOBS = {
    "forest": _generated(100_000, 28, True, target=2),
    "forest_regression": _generated(100_000, 28, False, target=2),
    "forest_small": _generated(200, 10, True),
    "forest_wide": _generated(1_000, 5_000, True),
    "forest_sparse": _job(
        "two classes, sparse 20,000 x 50,000", partial(sparse, 20_000, 50_000, 40), "RandomForest"
    ),
    **{
        f"forest_{name}": _job("from the raw frame", partial(real, name), "RandomForest")
        for name in _REAL
    },
    "tree": _generated(100_000, 28, False, "DecisionTree"),
    "tree_small": _generated(200, 10, True, "DecisionTree"),
    "tree_sparse": _job(
        "two classes, sparse 20,000 x 50,000", partial(sparse, 20_000, 50_000, 40), "DecisionTree"
    ),
    "adaboost": _generated(20_000, 28, True, "AdaBoost"),
}
