"""Jobs for TreeSHAP. Each library explains its own model, fitted with the same limits.

Quality is the largest amount by which a row's contributions miss its prediction.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from benchmarks.forests import generated
from benchmarks.measure import Job


class Case:
    """Fits a library's model on first use, which is never the timed run."""

    def __init__(self, n_rows: int, n_trees: int, leaves: int) -> None:
        self.task, self.n_trees, self.leaves = generated(50_000, 28, False), n_trees, leaves
        self.rows, self._model = self.task.X_test[:n_rows], None

    def fitted(self, make: Callable[..., Any], **settings: Any) -> Any:
        if self._model is None:
            model = make(n_estimators=self.n_trees, learning_rate=0.1, **settings)
            self._model = model.fit(self.task.X, self.task.y)
        return self._model


def _surefit(case: Case) -> Callable[[], Any]:
    import surefit as sf

    model = case.fitted(sf.GradientBoostingRegressor, max_leaves=case.leaves, min_samples_leaf=20)
    found = model.contributions(case.rows)
    return lambda: found.to_numpy().sum(axis=1) - model.predict(case.rows)


def _lightgbm(case: Case) -> Callable[[], Any]:
    import lightgbm

    model = case.fitted(lightgbm.LGBMRegressor, num_leaves=case.leaves, verbose=-1).booster_
    found = model.predict(case.rows, pred_contrib=True)
    return lambda: found.sum(axis=1) - model.predict(case.rows)


def _xgboost(case: Case) -> Callable[[], Any]:
    import xgboost

    shape = {"max_leaves": case.leaves, "max_depth": 0, "min_child_weight": 20}
    model = case.fitted(xgboost.XGBRegressor, grow_policy="lossguide", **shape).get_booster()
    found = model.predict(rows := xgboost.DMatrix(case.rows), pred_contribs=True)
    return lambda: found.sum(axis=1) - model.predict(rows)


def _job(n_rows: int, n_trees: int, leaves: int) -> Job:
    return Job(
        f"{n_rows:,} x 28, {n_trees} trees of {leaves} leaves",
        1,
        partial(Case, n_rows, n_trees, leaves),
        {"surefit": _surefit, "lightgbm": _lightgbm, "xgboost": _xgboost},
        lambda _, misses: float(np.abs(misses).max()),
        "largest miss",
    )


JOBS = {
    "contributions": _job(5_000, 100, 63),
    "contributions_deep": _job(500, 50, 1000),
    "contributions_one_row": _job(1, 100, 63),
}
