"""The noise is far from normal, and the rows are too few for averaging to make up for it."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import scipy.special
import scipy.stats

from surefit._checks import pictures
from surefit._checks.context import Context
from surefit._checks.finding import LEVEL, Finding, Skip
from surefit._checks.linear._fitted import fit_of, is_likelihood_fit
from surefit._checks.linear._search import adjusted_residuals
from surefit._checks.linear._working import outputs
from surefit._checks.remedies import recast
from surefit._linear.estimators.quantile import QuantileRegression
from surefit._types import Floats

_MOST_DF = 150
_MOST_SHAPIRO = 0.93


def applies(context: Context) -> bool:
    fit = fit_of(context)
    is_small = fit.statistics.n - fit.statistics.rank <= _MOST_DF
    return is_small and fit.response.family == "gaussian" and is_likelihood_fit(context)


def _draw(residuals: Floats, ax: Any) -> None:
    normal = scipy.special.ndtri((np.arange(len(residuals)) + 0.5) / len(residuals))
    ax.axline((0, 0), slope=1, color="0.5", lw=0.8)
    pictures.points(normal, np.sort(residuals), "normal quantile", "standardised residual", ax)


def run(context: Context) -> Iterator[Finding]:
    working = context.shared(outputs)[0]
    room = 1 - working.leverage
    residuals = (adjusted_residuals(context) / np.sqrt(room * working.repeats))[room > 0.01]
    residuals = np.repeat(residuals, working.repeats[room > 0.01].astype(np.intp))[:5000]
    if len(residuals) < 8:
        raise Skip("the fit leaves too few residuals to test.")
    residuals /= residuals.std()
    shapiro, p_value = scipy.stats.shapiro(residuals)
    if not (p_value < LEVEL and shapiro < _MOST_SHAPIRO):
        return
    skew, kurtosis = np.mean(residuals**3), np.mean(residuals**4) - 3
    is_plain = fit_of(context).response.link == "identity" and context.all_rows.exposure is None
    yield Finding(
        "non_normal_errors",
        "medium" if working.df <= 50 else "low",
        (),
        float(shapiro),
        f"The residuals are far from normal (skew {skew:.1f}, excess kurtosis {kurtosis:.1f}). "
        f"With only {working.df:.0f} residual df, tests and intervals can miss their stated level.",
        "Use QuantileRegression(0.5), or confint(method='bootstrap')."
        + " For a positive response, GLM('gamma') may suit."
        * bool(skew > 1 and context.rows.y.min() > 0),
        breaks="errors",
        rebuild=partial(recast, QuantileRegression, cov=None) if is_plain else None,
        draw=partial(_draw, residuals),
    )
