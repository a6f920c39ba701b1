"""The noise is larger in some rows than the family's variance allows."""

import contextlib
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np
import scipy.special

from surefit._checks import pictures
from surefit._checks.bins import bin_totals, binned, number_codes
from surefit._checks.context import Context
from surefit._checks.finding import LEVEL, Finding, Skip, graded, spelled
from surefit._checks.linear import autocorrelation
from surefit._checks.linear._fitted import errors_of, family_of, fit_of, is_likelihood_fit
from surefit._checks.linear._search import adjusted_residuals
from surefit._checks.linear._terms import error_in_words
from surefit._checks.linear._working import Working, outputs, sandwich_errors
from surefit._data.categories import Categories
from surefit._types import Array, Floats

_LEAST_VARIATION = 0.15  # of the noise's size among bins, over its mean
_CLIP = 6.0  # mean sizes; one wild row is a matter of influence
_LEAST_BIN_SHARE = 0.025


def applies(context: Context) -> bool:
    """In these two families, Pearson residuals have one distribution whatever the mean."""
    family = family_of(context.model)
    has_one_shape = family is not None and family.power in (0, 2)
    return has_one_shape and is_likelihood_fit(context) and errors_of(context) == "classical"


def _levene(codes: Array, sizes: Floats, counts: Floats) -> tuple[Floats, Floats, Floats]:
    """For each feature: the p-value, the variation among its bins, and their largest ratio."""
    sums, totals = bin_totals(codes, counts * sizes, counts)
    n, means = counts.sum(), sums / np.where(totals > 0, totals, 1)
    mean, df = sums[0].sum() / n, np.maximum((totals > 0).sum(axis=1) - 1, 1)
    between = (totals * (means - mean) ** 2).sum(axis=1)
    within = (counts @ (sizes - mean) ** 2 - between) / (n - df - 1)
    variation = np.sqrt(np.maximum(between - df * within, 0) / n) / mean
    is_large = totals >= _LEAST_BIN_SHARE * n
    least = np.where(is_large, means, mean).min(axis=1)
    ratios = np.where(totals > 0, means, 0).max(axis=1) / least
    return scipy.special.fdtrc(df, n - df - 1, between / df / within), variation, ratios


def _error_factor(context: Context, working: Working, room: Floats) -> tuple[str, float]:
    """The slope whose HC3 error is furthest from its classical one, and their ratio."""
    names, moves = working.sensitivities(fit_of(context).encoder)
    squares = working.residuals**2 / working.repeats / room**2
    factors = np.sqrt(moves**2 @ squares / (moves**2).sum(axis=1) / working.dispersion)
    worst = int(np.nanargmax(np.abs(np.log(factors))))
    return names[worst], float(factors[worst])


def _sandwich(context: Context) -> Mapping[str, Any]:
    """Errors for dependent rows allow for uneven noise too, so one remedy serves both."""
    with contextlib.suppress(Skip):
        if (found := context.shared(autocorrelation.finding)) and found.arguments:
            return found.arguments
    return sandwich_errors(context)


def _draw(x: Floats | Categories, sizes: Floats, counts: Floats, label: str, ax: Any) -> None:
    y_label = "size of the residual, over the mean size"
    if not isinstance(x, Categories):
        pictures.points(x, sizes, label, y_label, ax)
    ax.axhline(1, color="0.5", lw=0.8)
    pictures.trend(x, sizes, counts, label, y_label, ax)


def run(context: Context) -> Iterator[Finding]:
    working, bins = context.shared(outputs)[0], context.shared(binned)
    room = np.maximum(1 - working.leverage, 0.01)
    counts = working.repeats * (room > 0.01)  # a row that is fitted exactly shows no noise
    sizes = np.abs(adjusted_residuals(context)) / np.sqrt(room * working.repeats)
    sizes = np.minimum(sizes * (counts.sum() / (counts @ sizes)), _CLIP)
    codes = np.vstack([bins.codes, number_codes(working.eta[None])])
    p_values, variation, ratios = _levene(codes, sizes, counts)
    # Sizes are skewed, which makes the test's far tail too generous.
    variation *= p_values < LEVEL / 3 / len(codes)
    if not variation.max() >= _LEAST_VARIATION:
        return
    order = np.argsort(-variation[:-1], kind="stable")
    named = [k for k in order if variation[k] >= 0.6 * variation.max()]
    worst = named[0] if named else -1
    label = bins.names[worst] if named else "linear predictor"
    term, factor = _error_factor(context, working, room)
    is_off, arguments = max(factor, 1 / factor) >= 1.05, _sandwich(context)
    yield Finding(
        "heteroscedasticity",
        graded(max(factor, 1 / factor), 1.2, 2),
        tuple(bins.names[k] for k in named),
        float(ratios[worst]),
        f"The noise is {ratios[worst]:.1f} times as large at some values of "
        f"{repr(label) if named else 'the prediction'} as at others. "
        + (f"{error_in_words(term, factor)}, and prediction" if is_off else "Prediction")
        + " intervals have the wrong width. The coefficients are not biased.",
        f"Pass {spelled(arguments)} for valid errors. "
        "For prediction intervals, use QuantileRegression.",
        breaks="errors",
        arguments=arguments,
        draw=partial(_draw, bins.values(label) if named else working.eta, sizes, counts, label),
    )
