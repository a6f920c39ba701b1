"""Classical statistical learning for tables: fast fits and honest error bars."""

import gc
import time
from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from surefit import errors as errors
    from surefit import families as families
    from surefit import kernels as kernels
    from surefit import metrics as metrics
    from surefit import plot as plot
    from surefit._auto.estimators import AutoClassifier as AutoClassifier
    from surefit._auto.estimators import AutoRegressor as AutoRegressor
    from surefit._base.model_file import load as load
    from surefit._checks.check import check as check
    from surefit._checks.drift import drift as drift
    from surefit._checks.finding import Finding as Finding
    from surefit._chunks.files import scan as scan
    from surefit._decisions.bias_variance import bias_variance as bias_variance
    from surefit._decisions.calibrated import Calibrated as Calibrated
    from surefit._decisions.conformal import Conformal as Conformal
    from surefit._decisions.evaluation import compare as compare
    from surefit._decisions.evaluation import evaluate as evaluate
    from surefit._decisions.target_encoder import TargetEncoder as TargetEncoder
    from surefit._decisions.thresholded import Thresholded as Thresholded
    from surefit._examples import load_example as load_example
    from surefit._generative.counts import BernoulliNB as BernoulliNB
    from surefit._generative.counts import MultinomialNB as MultinomialNB
    from surefit._generative.discriminants import (
        LinearDiscriminantAnalysis as LinearDiscriminantAnalysis,
    )
    from surefit._generative.discriminants import (
        QuadraticDiscriminantAnalysis as QuadraticDiscriminantAnalysis,
    )
    from surefit._generative.naive_bayes import GaussianNB as GaussianNB
    from surefit._kernel_models.feature_maps import Nystroem as Nystroem
    from surefit._kernel_models.feature_maps import RandomFourierFeatures as RandomFourierFeatures
    from surefit._kernel_models.gaussian_process import (
        GaussianProcessRegressor as GaussianProcessRegressor,
    )
    from surefit._kernel_models.linear_svc import LinearSVC as LinearSVC
    from surefit._kernel_models.ridge import KernelRidge as KernelRidge
    from surefit._kernel_models.svc import SVC as SVC
    from surefit._linear.estimators.bayesian import (
        BayesianLinearRegression as BayesianLinearRegression,
    )
    from surefit._linear.estimators.glm import GLM as GLM
    from surefit._linear.estimators.gls import GLS as GLS
    from surefit._linear.estimators.least_squares import LinearRegression as LinearRegression
    from surefit._linear.estimators.logistic import LogisticRegression as LogisticRegression
    from surefit._linear.estimators.quantile import QuantileRegression as QuantileRegression
    from surefit._linear.estimators.shrinkage import ElasticNet as ElasticNet
    from surefit._linear.estimators.shrinkage import Lasso as Lasso
    from surefit._linear.estimators.shrinkage import Ridge as Ridge
    from surefit._linear.estimators.shrinkage import regularization_path as regularization_path
    from surefit._linear.printing.comparing import anova as anova
    from surefit._linear.printing.comparing import side_by_side as side_by_side
    from surefit._neighbors.local import LocallyWeightedRegression as LocallyWeightedRegression
    from surefit._neighbors.predictors import KNeighborsClassifier as KNeighborsClassifier
    from surefit._neighbors.predictors import KNeighborsRegressor as KNeighborsRegressor
    from surefit._neighbors.search import NearestNeighbors as NearestNeighbors
    from surefit._report.document import report as report
    from surefit._trees.adaboost import AdaBoostClassifier as AdaBoostClassifier
    from surefit._trees.boosting_classifier import (
        GradientBoostingClassifier as GradientBoostingClassifier,
    )
    from surefit._trees.boosting_regressor import (
        GradientBoostingRegressor as GradientBoostingRegressor,
    )
    from surefit._trees.decision_tree import DecisionTreeClassifier as DecisionTreeClassifier
    from surefit._trees.decision_tree import DecisionTreeRegressor as DecisionTreeRegressor
    from surefit._trees.forest import RandomForestClassifier as RandomForestClassifier
    from surefit._trees.forest import RandomForestRegressor as RandomForestRegressor
    from surefit._unsupervised.ica import ICA as ICA
    from surefit._unsupervised.k_means import KMeans as KMeans
    from surefit._unsupervised.mixtures import BayesianGaussianMixture as BayesianGaussianMixture
    from surefit._unsupervised.mixtures import GaussianMixture as GaussianMixture
    from surefit._unsupervised.pca import PCA as PCA
    from surefit._unsupervised.probabilistic_pca import ProbabilisticPCA as ProbabilisticPCA

__version__ = "0.1.0"

_IMPORTED_AT = time.time()  # sources that change later may not be the code that is running

# Names resolve on first use, so that `import surefit` loads neither Numba nor scikit-learn.
_HOMES = {
    "AdaBoostClassifier": "surefit._trees.adaboost",
    "AutoClassifier": "surefit._auto.estimators",
    "AutoRegressor": "surefit._auto.estimators",
    "BayesianGaussianMixture": "surefit._unsupervised.mixtures",
    "BayesianLinearRegression": "surefit._linear.estimators.bayesian",
    "BernoulliNB": "surefit._generative.counts",
    "Calibrated": "surefit._decisions.calibrated",
    "Conformal": "surefit._decisions.conformal",
    "DecisionTreeClassifier": "surefit._trees.decision_tree",
    "DecisionTreeRegressor": "surefit._trees.decision_tree",
    "ElasticNet": "surefit._linear.estimators.shrinkage",
    "Finding": "surefit._checks.finding",
    "GLM": "surefit._linear.estimators.glm",
    "GLS": "surefit._linear.estimators.gls",
    "GaussianMixture": "surefit._unsupervised.mixtures",
    "GaussianNB": "surefit._generative.naive_bayes",
    "GaussianProcessRegressor": "surefit._kernel_models.gaussian_process",
    "GradientBoostingClassifier": "surefit._trees.boosting_classifier",
    "GradientBoostingRegressor": "surefit._trees.boosting_regressor",
    "ICA": "surefit._unsupervised.ica",
    "KMeans": "surefit._unsupervised.k_means",
    "KNeighborsClassifier": "surefit._neighbors.predictors",
    "KNeighborsRegressor": "surefit._neighbors.predictors",
    "KernelRidge": "surefit._kernel_models.ridge",
    "Lasso": "surefit._linear.estimators.shrinkage",
    "LinearDiscriminantAnalysis": "surefit._generative.discriminants",
    "LinearRegression": "surefit._linear.estimators.least_squares",
    "LinearSVC": "surefit._kernel_models.linear_svc",
    "LocallyWeightedRegression": "surefit._neighbors.local",
    "LogisticRegression": "surefit._linear.estimators.logistic",
    "MultinomialNB": "surefit._generative.counts",
    "NearestNeighbors": "surefit._neighbors.search",
    "Nystroem": "surefit._kernel_models.feature_maps",
    "PCA": "surefit._unsupervised.pca",
    "ProbabilisticPCA": "surefit._unsupervised.probabilistic_pca",
    "QuadraticDiscriminantAnalysis": "surefit._generative.discriminants",
    "QuantileRegression": "surefit._linear.estimators.quantile",
    "RandomForestClassifier": "surefit._trees.forest",
    "RandomForestRegressor": "surefit._trees.forest",
    "RandomFourierFeatures": "surefit._kernel_models.feature_maps",
    "Ridge": "surefit._linear.estimators.shrinkage",
    "SVC": "surefit._kernel_models.svc",
    "TargetEncoder": "surefit._decisions.target_encoder",
    "Thresholded": "surefit._decisions.thresholded",
    "anova": "surefit._linear.printing.comparing",
    "bias_variance": "surefit._decisions.bias_variance",
    "check": "surefit._checks.check",
    "compare": "surefit._decisions.evaluation",
    "drift": "surefit._checks.drift",
    "evaluate": "surefit._decisions.evaluation",
    "load": "surefit._base.model_file",
    "load_example": "surefit._examples",
    "regularization_path": "surefit._linear.estimators.shrinkage",
    "report": "surefit._report.document",
    "scan": "surefit._chunks.files",
    "side_by_side": "surefit._linear.printing.comparing",
}
_SUBMODULES = ("errors", "families", "kernels", "metrics", "plot")

__all__ = [
    "GLM",
    "GLS",
    "ICA",
    "PCA",
    "SVC",
    "AdaBoostClassifier",
    "AutoClassifier",
    "AutoRegressor",
    "BayesianGaussianMixture",
    "BayesianLinearRegression",
    "BernoulliNB",
    "Calibrated",
    "Conformal",
    "DecisionTreeClassifier",
    "DecisionTreeRegressor",
    "ElasticNet",
    "Finding",
    "GaussianMixture",
    "GaussianNB",
    "GaussianProcessRegressor",
    "GradientBoostingClassifier",
    "GradientBoostingRegressor",
    "KMeans",
    "KNeighborsClassifier",
    "KNeighborsRegressor",
    "KernelRidge",
    "Lasso",
    "LinearDiscriminantAnalysis",
    "LinearRegression",
    "LinearSVC",
    "LocallyWeightedRegression",
    "LogisticRegression",
    "MultinomialNB",
    "NearestNeighbors",
    "Nystroem",
    "ProbabilisticPCA",
    "QuadraticDiscriminantAnalysis",
    "QuantileRegression",
    "RandomForestClassifier",
    "RandomForestRegressor",
    "RandomFourierFeatures",
    "Ridge",
    "TargetEncoder",
    "Thresholded",
    "anova",
    "bias_variance",
    "check",
    "compare",
    "drift",
    "evaluate",
    "load",
    "load_example",
    "regularization_path",
    "report",
    "scan",
    "side_by_side",
]


def __dir__() -> list[str]:
    return sorted([*_HOMES, *_SUBMODULES, "__version__"])


if not TYPE_CHECKING:  # a visible __getattr__ would let any misspelt name pass a type checker

    def __getattr__(name):
        if name in _SUBMODULES:
            return import_module(f"surefit.{name}")
        if name not in _HOMES:
            raise AttributeError(f"module 'surefit' has no attribute {name!r}")
        was_collecting = gc.isenabled()
        gc.disable()  # importing makes no garbage, yet looking for some takes a tenth of its time
        try:
            globals()[name] = value = getattr(import_module(_HOMES[name]), name)
        finally:
            if was_collecting:
                gc.enable()
        return value
