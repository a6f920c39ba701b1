"""Counts vary more than their family allows."""

import math
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import scipy.special

from surefit._checks import pictures
from surefit._checks.context import Context
from surefit._checks.finding import LEVEL, Finding, Skip, graded, spelled
from surefit._checks.linear._fitted import Fitted, errors_of, fit_of, variance_at
from surefit._checks.linear._working import sandwich_errors
from surefit._types import Floats

_LEAST_DISPERSION = 1.3
_MOST_LEFT_BY_THETA = 1.5


def applies(context: Context) -> bool:
    """A 0 or 1 cannot be overdispersed, and an estimated theta takes up what there is."""
    fit, model = fit_of(context), context.model
    is_fixed = fit.response.fixed_dispersion and fit.response.family != "multinomial"
    has_trials = fit.is_weighted and model.weight_type == "precision" and not fit.response.classes
    is_binary = fit.response.family == "binomial" and not has_trials
    is_plain = errors_of(context) in ("classical", None)
    return is_fixed and is_plain and not is_binary and not model._estimates_parameter()


def _p_value(fitted: Fitted, excess: float, df: float) -> float:
    """Pearson's statistic is far from chi-squared where means are small: match three moments."""
    assert fitted.family is not None
    skew_squared: Any
    trials = 1.0 if fitted.weight is None or fitted.repeats is not None else fitted.weight
    variance = np.maximum(variance_at(fitted.family, fitted.eta[0], fitted.mean), 1e-8)
    if fitted.family.name == "binomial":
        skew_squared = (1 - 2 * fitted.mean) ** 2 / (variance * trials)
    else:
        theta = fitted.family.parameter or math.inf
        skew_squared = (1 / variance + 6 / theta) / trials
    skew_squared = skew_squared * (fitted.pearson != 0) * (variance > 1e-8)
    second = df * np.average(2 + skew_squared, weights=fitted.repeats)
    third = df * np.average(8 + skew_squared * (22 + skew_squared), weights=fitted.repeats)
    shape, scale = 4 * second**3 / third**2, third / (2 * second)
    by_moments = scipy.special.gammaincc(shape, shape + excess / scale)
    return float(min(by_moments, second / excess / excess))  # Chebyshev's bound always holds


def _remedy(context: Context, fitted: Fitted) -> tuple[str, dict[str, Any]]:
    family = fit_of(context).response.family
    if family != "poisson" or context.model.firth:
        is_free = family == "negative_binomial" and not context.model.firth
        arguments = {"theta": None} if is_free else sandwich_errors(context)
        return f"Pass {spelled(arguments)}.", arguments
    y, mean = fitted.y[context.sampled], fitted.mean[context.sampled]
    inverse_theta = max(float(np.sum((y - mean) ** 2 - y) / (mean @ mean)), 0.0)
    left = np.nanmean((y - mean) ** 2 / (mean + inverse_theta * mean**2))
    is_counts = fitted.weight is fitted.repeats and bool((y == np.round(y)).all())
    if is_counts and left < _MOST_LEFT_BY_THETA:
        words = (
            "Use family='negative_binomial'; or family='quasipoisson', to keep the coefficients."
        )
        return words, {"family": "negative_binomial"}
    words = "Use family='quasipoisson'. A negative_binomial would not describe this variation."
    return words, {"family": "quasipoisson"}


def _draw(mean: Floats, squares: Floats, ax: Any) -> None:
    ax.axhline(1, color="0.5", lw=0.8)
    y_label = "variance of the residuals, over the family's"
    pictures.trend(mean, squares, np.ones(len(mean)), "fitted mean", y_label, ax)
    ax.set_ylim(bottom=0)


def run(context: Context) -> Iterator[Finding]:
    fitted, fit = context.shared(Fitted), fit_of(context)
    df = fitted.n - fit.statistics.rank * (context.is_training and fit.kind != "penalised")
    if df < 1:
        raise Skip("the fit leaves too few residuals to test.")
    dispersion = float(fitted.pearson @ fitted.pearson) / df
    if fit.response.family == "binomial" and np.isin(fitted.y[context.sampled], (0, 1)).all():
        return
    if not (
        dispersion >= _LEAST_DISPERSION and _p_value(fitted, (dispersion - 1) * df, df) < LEVEL
    ):
        return
    remedy, arguments = _remedy(context, fitted)
    rows = context.sampled
    squares = fitted.pearson[rows] ** 2 / (1 if fitted.repeats is None else fitted.repeats[rows])
    yield Finding(
        "overdispersion",
        graded(dispersion, 1.5, 4),
        (),
        dispersion,
        f"The response varies {dispersion:.1f} times as much as the {fit.response.family} family "
        f"allows, by Pearson's statistic. Errors are {dispersion**0.5:.2f} times too small, and "
        "prediction intervals too narrow.",
        remedy,
        breaks="errors",
        arguments=arguments,
        draw=partial(_draw, fitted.mean[rows], squares),
    )
