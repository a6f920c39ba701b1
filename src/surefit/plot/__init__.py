"""Plots of fitted models. Each takes a Matplotlib `ax`, or makes one, and returns it."""

from surefit.plot._components import bic, biplot, clusters, scree
from surefit.plot._effects import effect, relativities
from surefit.plot._paths import path, tuning
from surefit.plot._residuals import residuals
from surefit.plot._scores import (
    actual_expected,
    cost,
    learning_curve,
    lift,
    precision_recall,
    reliability,
    roc,
)
from surefit.plot._tree import tree

__all__ = [
    "actual_expected",
    "bic",
    "biplot",
    "clusters",
    "cost",
    "effect",
    "learning_curve",
    "lift",
    "path",
    "precision_recall",
    "relativities",
    "reliability",
    "residuals",
    "roc",
    "scree",
    "tree",
    "tuning",
]
