"""What a peer needs around it to take the sweep's tables."""

from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.compose import ColumnTransformer, make_column_transformer
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder, TargetEncoder

from benchmarks.sweep.inputs import FACTORS


class Statsmodels(BaseEstimator):
    def __init__(self, name: str) -> None:
        self.name = name

    def fit(self, X: Any, y: np.ndarray) -> "Statsmodels":
        import statsmodels.api as sm

        model = getattr(sm, self.name)(y, sm.add_constant(np.asarray(X)))
        self.results_ = model.iterative_fit(10) if self.name == "GLSAR" else model.fit()
        return self

    def predict(self, X: Any) -> np.ndarray:
        return self.results_.predict(np.column_stack([np.ones(len(X)), np.asarray(X)]))


class SplitConformal(BaseEstimator):
    """What a user would write around scikit-learn's regression."""

    def fit(self, X: Any, y: np.ndarray) -> "SplitConformal":
        X, X_held, y, y_held = train_test_split(X, y, test_size=0.25, random_state=0)
        self.model_ = LinearRegression().fit(X, y)
        self.reach_ = np.quantile(np.abs(y_held - self.model_.predict(X_held)), 0.9)
        return self

    def predict_interval(self, X: Any) -> np.ndarray:
        return self.model_.predict(X)[:, None] + [-self.reach_, self.reach_]


def target_encoder() -> Any:
    encoder = TargetEncoder(target_type="continuous")
    return make_column_transformer((encoder, list(FACTORS)), remainder="passthrough")


def behind_an_encoder(model: Any) -> Any:
    """Trees get a code for each level, which is their quickest form; the rest get indicators."""
    if isinstance(model, ColumnTransformer):
        return model
    splits = any(word in type(model).__name__ for word in ("Tree", "Forest", "Ada", "LGBM"))
    encoder = OrdinalEncoder() if splits else OneHotEncoder(drop="first", sparse_output=False)
    columns = make_column_transformer((encoder, list(FACTORS)), remainder="passthrough")
    return make_pipeline(columns, model)


def method_of(model: Any, verb: str) -> Any:
    """A pipeline passes on no `kneighbors`."""
    if hasattr(model, verb):
        return getattr(model, verb)
    return lambda X: getattr(model[-1], verb)(model[:-1].transform(X))
