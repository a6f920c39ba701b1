"""Boosting's jobs. Every contender grows 100 rounds of equal trees, and is scored on new rows."""

import json
import multiprocessing
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse
from scipy.special import expit
from sklearn.metrics import log_loss, mean_tweedie_deviance
from sklearn.model_selection import train_test_split

from benchmarks.measure import Job
from benchmarks.tables import SHARED

_POWERS = {"gaussian": 0, "poisson": 1, "tweedie": 1.5}


@dataclass
class Task:
    X: Any
    X_new: Any
    y: np.ndarray
    y_new: np.ndarray
    weight: np.ndarray | None = None
    weight_new: np.ndarray | None = None
    family: str = "classes"
    leaves: int = 31
    fitted: dict = field(default_factory=dict)

    def loss(self, predicted: np.ndarray) -> float:
        y, weight = self.y_new[: len(predicted)], self.weight_new
        if self.family == "classes":
            return log_loss(y, predicted, labels=range(predicted.shape[1]))
        power = _POWERS[self.family]
        return mean_tweedie_deviance(y, predicted, sample_weight=weight, power=power)


def _task(*arrays: Any, new: float = 0.2, **options: Any) -> Task:
    return Task(*train_test_split(*arrays, test_size=new, random_state=0), **options)


def synthetic(n: int, p: int, n_new: int, leaves: int = 31) -> Task:
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n + n_new, p))
    a, b, c = (X[:, rng.integers(p, size=20)] for _ in range(3))
    eta = (0.5 * np.sin(2 * a) + 0.4 * b * (c > 0)) @ rng.normal(size=20)
    y = (rng.random(len(X)) < expit(eta)).astype(int)
    return Task(X[:n], X[n:], y[:n], y[n:], leaves=leaves)


def sparse(n: int, p: int, per_row: int) -> Task:
    """Columns are as unevenly used as words are."""
    rng = np.random.default_rng(0)
    columns = (p ** rng.random(n * per_row)).astype(np.int32) - 1
    entries = rng.exponential(size=n * per_row), (np.arange(n).repeat(per_row), columns)
    X = scipy.sparse.csr_matrix(entries, (n, p))
    eta = X.sign() @ rng.normal(size=p)
    return _task(X, (rng.random(n) < expit(2 * (eta - eta.mean()) / eta.std())).astype(int))


def real_table(name: str) -> tuple[pd.DataFrame, np.ndarray, str]:
    index = json.loads((SHARED / "index.json").read_text())
    (entry,) = (entry for entry in index if entry["file"] == f"{name}.parquet")
    frame = pd.read_parquet(SHARED / entry["file"]).drop(columns=entry["drop"])
    y = (frame := frame.dropna(subset=entry["target"])).pop(entry["target"])
    if entry["task"] == "regression":
        return frame, y.to_numpy(float), "gaussian"
    return frame, pd.factorize(y, sort=True)[0], "classes"


def real(name: str) -> Task:
    X, y, family = real_table(name)
    return _task(X, y, family=family)


def insurance(family: str) -> Task:
    frame = pd.read_parquet(SHARED / "insurance.parquet").drop(columns="IDpol")
    count, amount, exposure = (
        frame.pop(c).to_numpy(float) for c in ("ClaimNb", "ClaimAmount", "Exposure")
    )
    return _task(
        frame, (count if family == "poisson" else amount) / exposure, exposure, family=family
    )


def _spin() -> None:
    while True:
        pass


def beside_a_busy_process(task: Task) -> Task:
    multiprocessing.Process(target=_spin, daemon=True).start()
    return task


def _typed(X: Any, like: Any) -> Any:
    """Peers need text as pandas categories."""
    if not isinstance(X, pd.DataFrame):
        return X
    text = X.select_dtypes(exclude="number")
    return X.astype({name: "category" if like is None else like[name].dtype for name in text})


def _predictor(model: Any, task: Task, like: Any = None) -> Any:
    predict = model.predict_proba if task.family == "classes" else model.predict
    return predict if like is None else lambda X: predict(_typed(X, like))


def surefit(task: Task) -> Any:
    import surefit as sf

    options = {"n_estimators": 100, "max_leaves": task.leaves, "min_samples_leaf": 20}
    if task.family == "classes":
        model = sf.GradientBoostingClassifier(**options)
    else:
        model = sf.GradientBoostingRegressor(task.family, **options)
    return _predictor(model.fit(task.X, task.y, task.weight), task)


def lightgbm(task: Task, **options: Any) -> Any:
    from lightgbm import LGBMClassifier, LGBMRegressor

    options |= {"num_leaves": task.leaves, "verbose": -1}
    objective = "regression" if task.family == "gaussian" else task.family
    model = (
        LGBMClassifier(**options)
        if task.family == "classes"
        else LGBMRegressor(objective=objective, **options)
    )
    X = _typed(task.X, None)
    return _predictor(model.fit(X, task.y, sample_weight=task.weight), task, X)


def xgboost(task: Task) -> Any:
    from xgboost import XGBClassifier, XGBRegressor

    options = {"max_leaves": task.leaves, "max_depth": 0, "grow_policy": "lossguide"}
    kind = XGBClassifier if task.family == "classes" else XGBRegressor
    model, X = kind(learning_rate=0.1, enable_categorical=True, **options), _typed(task.X, None)
    return _predictor(model.fit(X, task.y), task, X)


def scikit_learn(task: Task) -> Any:
    from sklearn.ensemble import HistGradientBoostingClassifier

    model = HistGradientBoostingClassifier(max_leaf_nodes=task.leaves, early_stopping=False)
    return _predictor(model.fit(task.X, task.y), task)


_FITTERS = {
    "surefit": surefit,
    "lightgbm": lightgbm,
    "lightgbm quantised": partial(lightgbm, use_quantized_grad=True),
    "xgboost": xgboost,
    "sklearn": scikit_learn,
}
_ALL = tuple(_FITTERS)


def _fitting(text: str, target: float, make: Any, names: tuple[str, ...] = _ALL[:2]) -> Job:
    def fit(name: str, task: Task) -> Any:
        return partial(_FITTERS[name](task), task.X_new)

    return Job(text, target, make, {n: partial(fit, n) for n in names}, Task.loss, "held-out loss")


def _predicting(text: str, target: float, make: Any, rows: slice, names: tuple[str, ...]) -> Job:
    def predict(name: str, task: Task) -> Any:
        if name not in task.fitted:
            task.fitted[name] = _FITTERS[name](task), task.X_new[rows]
        method, X = task.fitted[name]
        predicted = method(X)
        return lambda: predicted

    return Job(
        text, target, make, {n: partial(predict, n) for n in names}, Task.loss, "held-out loss"
    )


_HEADLINE = partial(synthetic, 500_000, 28, 100_000, 63)
_PREDICTED = partial(synthetic, 50_000, 28, 500_000, 63)
_PREDICTORS = ("surefit", "lightgbm", "xgboost", "sklearn")
_LARGE_TABLES = (
    "insurance",
    "flights",
    "diamonds",
    "california_housing",
    "randhie",
    "adult",
    "mammography",
    "letter",
)

JOBS = {
    "boosting": _fitting("500,000 x 28, 63 leaves", 2.5, _HEADLINE, _ALL),
    "boosting_busy": _fitting(
        "the same, with one core taken", 4, lambda: beside_a_busy_process(_HEADLINE()), _ALL
    ),
    "boosting_predict": _predicting("500,000 rows", 3, _PREDICTED, slice(None), _PREDICTORS),
    "boosting_predict_row": _predicting("one row", 10, _PREDICTED, slice(1), _PREDICTORS),
    "boosting_predict_frame": _predicting(
        "flights", 3, partial(real, "flights"), slice(None), _PREDICTORS[:3]
    ),
    "boosting_predict_frame_row": _predicting(
        "one row of adult", 10, partial(real, "adult"), slice(1), _PREDICTORS[:3]
    ),
    "boosting_small": _fitting("200 x 5", 1, partial(synthetic, 200, 5, 2000)),
    "boosting_long": _fitting("4,000,000 x 10", 1.5, partial(synthetic, 4_000_000, 10, 100_000)),
    "boosting_wide": _fitting("10,000 x 1,000", 1.5, partial(synthetic, 10_000, 1000, 5000)),
    "boosting_sparse": _fitting(
        "sparse, 80,000 x 20,000", 1.5, partial(sparse, 100_000, 20_000, 50)
    ),
    **{
        f"boosting_on_{name}": _fitting("from the raw frame", 1.5, partial(real, name))
        for name in _LARGE_TABLES
    },
    **{
        f"boosting_{family}": _fitting(
            "insurance, for each year of exposure", 1.5, partial(insurance, family)
        )
        for family in ("poisson", "tweedie")
    },
}
