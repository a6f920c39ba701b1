"""Whether a model has too few parameters, for its rows, to fit their noise."""

from typing import Any

from surefit._generative.base import ClassFit
from surefit._trees.base import TreeFit
from surefit._trees.decision_tree import DecisionTreeFit
from surefit._trees.forest import ForestFit

_LEAN = 0.005  # parameters for each row, below which training and held-out losses agree to 1%


def is_grown(model: Any) -> bool:
    """A tree or a forest, as against a boosted model."""
    return isinstance(model._fitted, DecisionTreeFit | ForestFit)


def is_lean(model: Any) -> bool:
    fit = getattr(model, "_fitted", None)
    if isinstance(fit, TreeFit):
        splits = (len(fit.trees.left) - len(fit.trees)) / 2
        rate = min(getattr(model, "learning_rate", None) or 0.1, 1)
        count = splits / len(fit.trees) if is_grown(model) else splits * rate
        count += fit.trees.n_levels.sum()  # one split may choose a side for every level
    elif isinstance(fit, ClassFit):
        n_covariances = len(getattr(fit, "spectra", ()))
        count = fit.width * (2 * len(fit.classes) + n_covariances * fit.width / 2)
    else:
        return False
    return bool(count < _LEAN * fit.inputs.n_rows)
