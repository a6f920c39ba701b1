"""Compile ahead, by putting each kind of model to work on generated tables."""

import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse
from sklearn.base import is_classifier

import surefit as sf
from surefit._runtime.kernel_cache import cache_folder
from surefit.errors import SurefitError
from surefit.families import FAMILIES


class _Tables:
    """One small table of each form, since kernels differ by form more than by size."""

    def __init__(self) -> None:
        random = np.random.default_rng(0)
        self.long = random.random((20_000, 12))
        self.dense, self.wide = self.long[:300], random.random((300, 400))
        self.sparse = scipy.sparse.csr_array(self.wide * (self.wide > 0.97))
        self.long_sparse = scipy.sparse.vstack([self.sparse] * 60, "csr")
        self.long_frame = pd.DataFrame(self.long[:, :2], columns=["a", "b"])
        self.numbers = pd.DataFrame(self.long).add_prefix("x")
        self.long_frame["g"] = random.choice(list("uvwxyz"), len(self.long))
        self.frame = self.long_frame[:300]
        self.long_amounts = np.exp(self.long[:, 0] + random.normal(0, 0.3, len(self.long)))
        self.amounts = self.long_amounts[:300]

    def use(self, model: Any, *tables: Any) -> Any:
        """Fit to each table and predict it; a classifier with two classes and then with three."""
        for X in tables or (self.sparse, self.dense, self.frame):
            amounts = self.long_amounts[: X.shape[0]]
            classes = [amounts > 1.6, np.digitize(amounts, [1.3, 2])]
            for y in classes if is_classifier(model) else [amounts]:
                model.fit(X, y)
                for method in ("predict", "predict_proba", "transform", "contributions"):
                    if hasattr(model, method):
                        getattr(model, method)(X[:1])
                        getattr(model, method)(X[:300])
        return model


def _linear(tables: _Tables) -> None:
    tables.use(sf.LinearRegression(), tables.wide, tables.sparse, tables.long)
    for long in (tables.numbers, tables.long_frame):
        tables.use(sf.LinearRegression(), long).predict(long)
    model = tables.use(sf.LinearRegression(formula="~ s(a) + b * g + I(2 * b)"), tables.frame)
    for errors in ({"cov": "HC3"}, {"cluster": "g"}, {"lags": 2}):
        model.summary(**errors)
    for family in FAMILIES:
        y = tables.amounts / tables.amounts.max() if family == "binomial" else tables.amounts
        sf.GLM(family).fit(tables.frame, y).summary()
    for link in ("probit", "cloglog", "log"):
        sf.GLM("binomial", link).fit(tables.frame, tables.amounts > 2)
    for other in (sf.LogisticRegression(), sf.QuantileRegression(), sf.GLS()):
        tables.use(other, tables.frame).summary()
    for learner in (sf.LinearRegression(), sf.LogisticRegression(), sf.LinearSVC()):
        learner.partial_fit(tables.frame, tables.amounts > 1.6)


def _penalties(tables: _Tables) -> None:
    lasso = sf.LogisticRegression(alpha=0.01, l1_ratio=1)
    for model in (sf.Ridge(), sf.Lasso(cv=2), lasso, sf.BayesianLinearRegression()):
        tables.use(model, tables.sparse, tables.wide, tables.frame)


def _trees(tables: _Tables) -> None:
    for boosted in (sf.GradientBoostingRegressor, sf.GradientBoostingClassifier):
        tables.use(boosted(n_estimators=3), tables.sparse, tables.long)
        tables.use(boosted(), tables.frame).interactions(1)
    for family in ("poisson", "gamma", "tweedie", "absolute", "huber"):
        tables.use(sf.GradientBoostingRegressor(family), tables.frame)
    ordered = sf.GradientBoostingRegressor(sampling="gradient", monotonic_cst={"a": 1})
    tables.use(ordered, tables.frame)
    for forest in (sf.RandomForestRegressor, sf.RandomForestClassifier, sf.AdaBoostClassifier):
        tables.use(forest(3))
    tables.use(sf.DecisionTreeRegressor(ccp_alpha="cv"))
    sf.check(sf.RandomForestRegressor(3), tables.frame, tables.amounts)


def _distances(tables: _Tables) -> None:
    for model in (
        sf.SVC(probability=True),
        sf.SVC(approximation="fourier", n_components=20),
        sf.LinearSVC(),
        sf.KernelRidge(),
        sf.GaussianProcessRegressor(),
        sf.KNeighborsClassifier("cv"),
    ):
        tables.use(model)
    tables.use(sf.LinearSVC(), tables.long_sparse)
    sf.SVC().fit(tables.dense, tables.amounts > 1.6).predict(tables.long)
    tables.use(sf.LocallyWeightedRegression(), tables.frame)
    sf.NearestNeighbors().fit(tables.long).kneighbors(tables.dense)
    sf.NearestNeighbors().fit(tables.long[:, :2]).kneighbors(tables.dense[:, :2])


def _densities(tables: _Tables) -> None:
    for model in (sf.MultinomialNB(), sf.BernoulliNB(), sf.GaussianNB(), sf.KMeans(3), sf.PCA(2)):
        tables.use(model)
    for dense in (
        sf.LinearDiscriminantAnalysis(),
        sf.QuadraticDiscriminantAnalysis(),
        sf.GaussianMixture(2),
        sf.BayesianGaussianMixture(2),
        sf.ProbabilisticPCA(2),
        sf.ICA(2),
    ):
        tables.use(dense, tables.dense)


def _automatic(tables: _Tables) -> None:
    for model in (sf.AutoRegressor(), sf.AutoClassifier()):
        sf.drift(tables.use(model, tables.frame), tables.frame)


_AREAS: dict[str, Callable[[_Tables], None]] = {
    "Linear models": _linear,
    "Penalties": _penalties,
    "Trees and boosting": _trees,
    "Kernels and neighbours": _distances,
    "Generative and unsupervised models": _densities,
    "The automatic choice and its checks": _automatic,
}


def warm_up() -> Iterator[str]:
    """A line as each area is done."""
    folder, tables = cache_folder(), _Tables()
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise SurefitError(
            f"Nothing can be kept in {folder} ({error.strerror}). Set SUREFIT_CACHE_DIR."
        ) from None
    yield f"Compiling into {folder}"
    for area, work in _AREAS.items():
        start = time.monotonic()
        with warnings.catch_warnings(action="ignore"):  # they are about the generated tables
            work(tables)
        yield f"{area}: {time.monotonic() - start:.0f} s"
