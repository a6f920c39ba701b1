"""Each estimator and its usual peer, set to do the same job."""

from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from typing import Any

import numpy as np

import surefit as sf
from benchmarks.sweep.inputs import DENSE, KINDS

Maker = Callable[[], Any]
_ALL = 10**9
_SOME = 200_000
_PAIRWISE = 20_000
_CUBIC = 4_000


@dataclass
class Pair:
    ours: Maker
    peer: Maker | None
    response: str | None
    verbs: tuple[str, ...]
    most_rows: int = _ALL  # what the method allows
    peer_rows: int = _ALL  # beyond this the peer takes minutes, and surefit is timed alone
    kinds: tuple[str, ...] = KINDS
    most_queries: int = _ALL


def ours(name: str, *inner: Maker, **settings: Any) -> Maker:
    return lambda: getattr(sf, name)(*(make() for make in inner), **settings)


def peer(path: str, *inner: Maker, **settings: Any) -> Maker:
    """A class of scikit-learn, or of LightGBM."""
    module, name = (path if "lightgbm" in path else f"sklearn.{path}").rsplit(".", 1)
    return lambda: getattr(import_module(module), name)(*(make() for make in inner), **settings)


def twins(module: str, name: str, extra: dict[str, Any] | None = None, **settings: Any) -> Any:
    return ours(name, **settings), peer(f"{module}.{name}", **settings, **extra or {})


def _adapter(name: str, *arguments: Any) -> Maker:
    return lambda: getattr(import_module("benchmarks.sweep.adapters"), name)(*arguments)


def _statsmodels(name: str) -> Maker:
    return _adapter("Statsmodels", name)


_P, _C, _T = ("predict",), ("predict", "predict_proba"), ("transform",)
_THREADS = {"n_jobs": -1}
_LIGHT = {"verbose": -1}
_ROUNDS = {"n_estimators": 100, "learning_rate": 0.1, "max_leaves": 31, "early_stopping": False}
_OURS_LOGISTIC = ours("LogisticRegression", alpha=1e-3)
_PEER_LOGISTIC = peer("linear_model.LogisticRegression", max_iter=1000)
_UNPENALISED = peer("linear_model.LogisticRegression", C=np.inf, max_iter=1000)
_SEARCH = {"most_rows": _SOME, "most_queries": 2000}

# fmt: off
PAIRS = {
    "LinearRegression": Pair(*twins("linear_model", "LinearRegression"), "amount", _P),
    "LogisticRegression": Pair(ours("LogisticRegression"), _UNPENALISED, "class", _C),
    "LogisticRegression/ridge": Pair(_OURS_LOGISTIC, _PEER_LOGISTIC, "class", _C),
    "LogisticRegression/classes": Pair(ours("LogisticRegression"), _UNPENALISED, "classes", _C),
    "GLM": Pair(ours("GLM", family="poisson"),
        peer("linear_model.PoissonRegressor", alpha=0, max_iter=1000), "count", _P),
    "GLS": Pair(ours("GLS"), _statsmodels("GLSAR"), "amount", _P, kinds=DENSE),
    "QuantileRegression": Pair(ours("QuantileRegression"), _statsmodels("QuantReg"), "amount", _P,
        peer_rows=_SOME, kinds=DENSE),
    "BayesianLinearRegression": Pair(ours("BayesianLinearRegression"),
        peer("linear_model.BayesianRidge"), "amount", _P, kinds=DENSE),
    "Ridge": Pair(ours("Ridge", alpha=0.01), peer("linear_model.Ridge"), "amount", _P),
    "Ridge/cv": Pair(ours("Ridge"), peer("linear_model.RidgeCV", alphas=np.logspace(-3, 5, 100)),
        "amount", (), peer_rows=_SOME),
    "Lasso": Pair(*twins("linear_model", "Lasso", alpha=0.01), "amount", _P),
    "Lasso/cv": Pair(ours("Lasso", cv=5), peer("linear_model.LassoCV"), "amount", (),
        peer_rows=_SOME),
    "ElasticNet": Pair(*twins("linear_model", "ElasticNet", alpha=0.01), "amount", _P),
    "DecisionTreeClassifier": Pair(*twins("tree", "DecisionTreeClassifier"), "class", _C,
        peer_rows=_SOME),
    "DecisionTreeRegressor": Pair(*twins("tree", "DecisionTreeRegressor"), "amount", _P,
        peer_rows=_SOME),
    "RandomForestClassifier": Pair(
        *twins("ensemble", "RandomForestClassifier", _THREADS, n_estimators=10), "class", _C,
        peer_rows=_SOME),
    "RandomForestRegressor": Pair(
        *twins("ensemble", "RandomForestRegressor", _THREADS, n_estimators=10), "amount", _P,
        peer_rows=_PAIRWISE),
    "AdaBoostClassifier": Pair(*twins("ensemble", "AdaBoostClassifier"), "class", _C,
        peer_rows=_PAIRWISE),
    "GradientBoostingClassifier": Pair(ours("GradientBoostingClassifier", **_ROUNDS),
        peer("lightgbm.LGBMClassifier", **_LIGHT), "class", _C, most_queries=_SOME),
    "GradientBoostingRegressor": Pair(ours("GradientBoostingRegressor", **_ROUNDS),
        peer("lightgbm.LGBMRegressor", **_LIGHT), "amount", _P, most_queries=_SOME),
    "SVC": Pair(*twins("svm", "SVC"), "class", _P, _PAIRWISE, most_queries=2000),
    "LinearSVC": Pair(*twins("svm", "LinearSVC"), "class", _P),
    "KernelRidge": Pair(*twins("kernel_ridge", "KernelRidge", alpha=1.0, kernel="rbf"), "amount",
        _P, _CUBIC),
    "GaussianProcessRegressor": Pair(
        *twins("gaussian_process", "GaussianProcessRegressor", alpha=0.5, optimizer=None),
        "amount", _P, _CUBIC, kinds=DENSE),
    "Nystroem": Pair(*twins("kernel_approximation", "Nystroem"), None, _T, most_queries=_SOME),
    "RandomFourierFeatures": Pair(ours("RandomFourierFeatures"),
        peer("kernel_approximation.RBFSampler", gamma="scale"), None, _T, most_queries=_SOME),
    "NearestNeighbors": Pair(*twins("neighbors", "NearestNeighbors", _THREADS), None,
        ("kneighbors",), **_SEARCH),
    "KNeighborsClassifier": Pair(*twins("neighbors", "KNeighborsClassifier"), "class", _C,
        **_SEARCH),
    "KNeighborsRegressor": Pair(*twins("neighbors", "KNeighborsRegressor"), "amount", _P,
        **_SEARCH),
    "LocallyWeightedRegression": Pair(ours("LocallyWeightedRegression", bandwidth=3.0), None,
        "amount", _P, _PAIRWISE, kinds=DENSE, most_queries=2000),
    "GaussianNB": Pair(*twins("naive_bayes", "GaussianNB"), "classes", _C, kinds=DENSE),
    "MultinomialNB": Pair(*twins("naive_bayes", "MultinomialNB"), "classes", _C),
    "BernoulliNB": Pair(*twins("naive_bayes", "BernoulliNB"), "classes", _C),
    "LinearDiscriminantAnalysis": Pair(
        *twins("discriminant_analysis", "LinearDiscriminantAnalysis"), "classes", (*_C, *_T),
        kinds=DENSE),
    "QuadraticDiscriminantAnalysis": Pair(
        *twins("discriminant_analysis", "QuadraticDiscriminantAnalysis", reg_param=0.01), "class",
        _C, kinds=DENSE),
    "KMeans": Pair(*twins("cluster", "KMeans", n_clusters=5, n_init=1), None, (*_P, *_T)),
    "KMeans/restarts": Pair(*twins("cluster", "KMeans", n_init=10), None, (), _SOME),
    "KMeans/defaults": Pair(*twins("cluster", "KMeans"), None, (), _SOME),
    "GaussianMixture": Pair(*twins("mixture", "GaussianMixture", n_components=5, n_init=1), None,
        (*_C, "score_samples"), peer_rows=_SOME, kinds=DENSE),
    "BayesianGaussianMixture": Pair(
        *twins("mixture", "BayesianGaussianMixture", n_components=5, n_init=1, max_iter=30), None,
        _C, peer_rows=_PAIRWISE, kinds=DENSE),
    "PCA": Pair(*twins("decomposition", "PCA", n_components=5), None, _T),
    "ProbabilisticPCA": Pair(ours("ProbabilisticPCA", n_components=5),
        peer("decomposition.PCA", n_components=5), None, (*_T, "score_samples"), kinds=DENSE),
    "ICA": Pair(ours("ICA", n_components=4), peer("decomposition.FastICA", n_components=4), None,
        _T, kinds=DENSE),
    "TargetEncoder": Pair(ours("TargetEncoder"), _adapter("target_encoder"), "amount", _T,
        kinds=("mixed",)),
    "Calibrated": Pair(ours("Calibrated", _OURS_LOGISTIC),
        peer("calibration.CalibratedClassifierCV", _PEER_LOGISTIC), "class", _C, peer_rows=_SOME),
    "Thresholded": Pair(
        ours("Thresholded", _OURS_LOGISTIC, false_positive_cost=1, false_negative_cost=2),
        peer("model_selection.TunedThresholdClassifierCV", _PEER_LOGISTIC), "class", _P,
        peer_rows=_SOME),
    "Conformal": Pair(ours("Conformal", ours("LinearRegression")), _adapter("SplitConformal"),
        "amount", ("predict_interval",)),
    "AutoClassifier": Pair(ours("AutoClassifier"), None, "class", _C, _SOME, kinds=("mixed",)),
    "AutoRegressor": Pair(ours("AutoRegressor"), None, "amount", _P, _SOME, kinds=("mixed",)),
}
# fmt: on
