"""Each library's way to fit the same model. A fit returns a function that gives fitted means.

Everything from the raw table to the fitted model is timed, a peer's encoding of factors included.
Peers' tolerances are tightened only as far as is needed to reach the optimum.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.tables import Data

Means = Callable[[], np.ndarray]


def _positive_class(probabilities: np.ndarray) -> np.ndarray:
    return probabilities[:, 1] if probabilities.shape[1] == 2 else probabilities


def surefit(data: Data) -> Means:
    import surefit as sf

    settings = {"alpha": data.alpha, "formula": data.formula}
    if data.alpha:
        settings["standardize"] = False
    X, y = data.X, None if data.formula else data.y
    if data.family in ("binomial", "multinomial"):
        classifier = sf.LogisticRegression(**settings).fit(X, y)
        return lambda: _positive_class(classifier.predict_proba(X))
    is_linear = data.family == "gaussian"
    model = sf.LinearRegression(**settings) if is_linear else sf.GLM(data.family, **settings)
    model.fit(X, y, exposure=data.exposure)
    return lambda: model.predict(X, exposure=data.exposure)


def _text_columns(X: Any) -> list[str]:
    if not isinstance(X, pd.DataFrame):
        return []
    return [name for name, dtype in X.dtypes.items() if dtype.kind == "O"]


def glum(data: Data) -> Means:
    from glum import GeneralizedLinearRegressor

    X, offset = data.X, None if data.exposure is None else np.log(data.exposure)
    if text := _text_columns(X):
        X = X.astype(dict.fromkeys(text, "category"))
    model = GeneralizedLinearRegressor(
        family=data.family, alpha=data.alpha, l1_ratio=0, drop_first=not data.alpha
    )
    model.fit(X, data.y, offset=offset)
    return lambda: model.predict(X, offset=offset)


def _one_hot(X: Any, sparse: bool) -> Any:
    if not (text := _text_columns(X)):
        return X
    from sklearn.compose import make_column_transformer
    from sklearn.preprocessing import OneHotEncoder

    encoder = OneHotEncoder(drop="first", sparse_output=sparse)
    return make_column_transformer((encoder, text), remainder="passthrough").fit_transform(X)


def _like_scikit_learn(models: Any, data: Data, solver: str) -> Means:
    X, n = _one_hot(data.X, sparse=data.family != "gaussian"), len(data.y)
    if data.family == "gaussian":
        is_plain = solver == "default" and not data.alpha
        solver = "auto" if solver == "default" else solver
        model = (
            models.LinearRegression() if is_plain else models.Ridge(data.alpha * n, solver=solver)
        )
        model.fit(X, data.y)
        return lambda: model.predict(X)
    settings = {"solver": solver, "tol": 1e-6, "max_iter": 2000}
    if data.family in ("binomial", "multinomial"):
        strength = 1 / (n * data.alpha) if data.alpha else 1e12
        model = models.LogisticRegression(C=strength, **settings).fit(X, data.y)
        return lambda: _positive_class(model.predict_proba(X))
    exposure = np.ones(n) if data.exposure is None else data.exposure
    regressor = models.PoissonRegressor if data.family == "poisson" else models.GammaRegressor
    model = regressor(alpha=data.alpha, **settings).fit(X, data.y / exposure, exposure)
    return lambda: model.predict(X) * exposure


def scikit_learn(solver: str) -> Callable[[Data], Means]:
    def fit(data: Data) -> Means:
        from sklearn import linear_model

        return _like_scikit_learn(linear_model, data, solver)

    return fit


def sklearnex(data: Data) -> Means:
    from sklearnex import linear_model

    return _like_scikit_learn(
        linear_model, data, "default" if data.family == "gaussian" else "lbfgs"
    )


def statsmodels(data: Data) -> Means:
    import statsmodels.api as sm

    model_class = {"gaussian": sm.OLS, "binomial": sm.Logit, "poisson": sm.Poisson}[data.family]
    if data.formula:
        model = model_class.from_formula(data.formula, data.X)
    else:
        model = model_class(data.y, sm.add_constant(data.X))
    results = model.fit() if data.family == "gaussian" else model.fit(disp=False)
    return results.predict
