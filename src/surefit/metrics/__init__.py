"""Measures of predictions. An undefined one is an error, never a zero that gets averaged."""

from surefit.metrics._amounts import (
    coverage,
    mean_absolute_error,
    mean_deviance,
    mean_squared_error,
    mean_width,
)
from surefit.metrics._probabilities import (
    brier_decomposition,
    expected_calibration_error,
    reliability_table,
)
from surefit.metrics._ranking import (
    average_precision_score,
    delong_interval,
    gini,
    lift,
    precision_at_budget,
    roc_auc_score,
)

__all__ = [
    "average_precision_score",
    "brier_decomposition",
    "coverage",
    "delong_interval",
    "expected_calibration_error",
    "gini",
    "lift",
    "mean_absolute_error",
    "mean_deviance",
    "mean_squared_error",
    "mean_width",
    "precision_at_budget",
    "reliability_table",
    "roc_auc_score",
]
