"""Classical statistical learning for tables: fast fits and honest error bars."""

import time
from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from surefit import errors as errors
    from surefit import families as families
    from surefit import plot as plot
    from surefit._base.model_file import load as load
    from surefit._examples import load_example as load_example
    from surefit._linear.comparing import anova as anova
    from surefit._linear.comparing import side_by_side as side_by_side
    from surefit._linear.glm import GLM as GLM
    from surefit._linear.gls import GLS as GLS
    from surefit._linear.least_squares import LinearRegression as LinearRegression
    from surefit._linear.logistic import LogisticRegression as LogisticRegression
    from surefit._linear.quantile import QuantileRegression as QuantileRegression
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

__version__ = "0.1.0"

_IMPORTED_AT = time.time()  # sources that change later may not be the code that is running

# Names resolve on first use, so that `import surefit` loads neither Numba nor scikit-learn.
_HOMES = {
    "AdaBoostClassifier": "surefit._trees.adaboost",
    "DecisionTreeClassifier": "surefit._trees.decision_tree",
    "DecisionTreeRegressor": "surefit._trees.decision_tree",
    "GLM": "surefit._linear.glm",
    "GLS": "surefit._linear.gls",
    "GradientBoostingClassifier": "surefit._trees.boosting_classifier",
    "GradientBoostingRegressor": "surefit._trees.boosting_regressor",
    "LinearRegression": "surefit._linear.least_squares",
    "LogisticRegression": "surefit._linear.logistic",
    "QuantileRegression": "surefit._linear.quantile",
    "RandomForestClassifier": "surefit._trees.forest",
    "RandomForestRegressor": "surefit._trees.forest",
    "anova": "surefit._linear.comparing",
    "load": "surefit._base.model_file",
    "load_example": "surefit._examples",
    "side_by_side": "surefit._linear.comparing",
}
_SUBMODULES = ("errors", "families", "plot")

__all__ = [
    "GLM",
    "GLS",
    "AdaBoostClassifier",
    "DecisionTreeClassifier",
    "DecisionTreeRegressor",
    "GradientBoostingClassifier",
    "GradientBoostingRegressor",
    "LinearRegression",
    "LogisticRegression",
    "QuantileRegression",
    "RandomForestClassifier",
    "RandomForestRegressor",
    "anova",
    "load",
    "load_example",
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
        globals()[name] = value = getattr(import_module(_HOMES[name]), name)
        return value
