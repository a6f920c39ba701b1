"""More counts are zero than the family predicts, or than a spread of rates would explain."""

import math
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import scipy.optimize
import scipy.special
import scipy.stats

from surefit._checks.context import Context
from surefit._checks.finding import LEVEL, Finding, Skip, graded
from surefit._checks.linear._fitted import Fitted, fit_of
from surefit._types import Floats
from surefit.plot._axes import label_axes

_LEAST_EXCESS = 0.03  # as a share of the rows
_MOST_COMPARED_ROWS = 3_000
_MOST_PLOTTED_COUNT = 15


def applies(context: Context) -> bool:
    return fit_of(context).response.family in ("poisson", "negative_binomial")


def _chances(counts: Any, mean: Floats, theta: float) -> Floats:
    if math.isinf(theta):
        return np.asarray(scipy.stats.poisson.pmf(counts, mean))
    return np.asarray(scipy.stats.nbinom.pmf(counts, theta, theta / (theta + mean)))


def _spread_explains_them(y: Floats, mean: Floats) -> bool:
    """Whether a negative binomial fits better than a Poisson with added zeros does."""
    y, mean = (v[:: -(-len(v) // _MOST_COMPARED_ROWS)] for v in (y, np.maximum(mean, 1e-12)))
    is_zero, gammaln = y == 0, scipy.special.gammaln

    def spread_loss(log_theta: float) -> float:
        theta = math.exp(log_theta)
        terms = gammaln(y + theta) - gammaln(theta) - theta * np.log1p(mean / theta)
        return -float(np.sum(terms + y * np.log(mean / (mean + theta))))

    def inflated_loss(share: float) -> float:
        rate = mean / (1 - share)
        counted = math.log1p(-share) + y * np.log(rate) - rate
        return -float(np.where(is_zero, np.logaddexp(math.log(share), counted), counted).sum())

    def least(loss: Any, low: float, high: float) -> float:
        options = {"xatol": (high - low) / 300}
        return float(scipy.optimize.minimize_scalar(loss, bounds=(low, high), options=options).fun)

    # A tie goes to the zeros: overdispersion has its own check.
    return least(spread_loss, -5, 6) < least(inflated_loss, 1e-3, 0.99) - 2


def _draw(y: Floats, mean: Floats, theta: float, ax: Any) -> None:
    counts = np.arange(min(max(np.quantile(y, 0.98), 3), _MOST_PLOTTED_COUNT) + 1)
    ax.bar(counts, [np.mean(y == count) for count in counts], 0.7, label="observed")
    ax.plot(
        counts, _chances(counts[:, None], mean, theta).mean(axis=1), "o-", color="C3", label="model"
    )
    ax.legend()
    label_axes(ax, "count", "share of rows")


def run(context: Context) -> Iterator[Finding]:
    fitted, response, rows = context.shared(Fitted), fit_of(context).response, context.sampled
    scale = 1.0 if fitted.weight is None or fitted.repeats is not None else fitted.weight[rows]
    # A rate times its weight is a count.
    y, mean = fitted.y[rows] * scale, fitted.mean[rows] * scale
    if not np.allclose(y, np.round(y), 0, 1e-6):
        raise Skip("the response does not hold counts.")
    y, repeats = np.round(y), np.ones(len(y)) if fitted.repeats is None else fitted.repeats[rows]
    theta = response.parameter or math.inf
    chance = np.exp(-mean if math.isinf(theta) else -theta * np.log1p(mean / theta))
    n, observed, expected = repeats.sum(), repeats @ (y == 0), repeats @ chance
    z = (observed - expected - 1) / math.sqrt(repeats @ (chance * (1 - chance)) + 1)
    if observed - expected < _LEAST_EXCESS * n or scipy.special.ndtr(-z) > LEVEL:
        return
    if math.isinf(theta) and _spread_explains_them(y, mean):
        return
    arguments = {"family": "quasipoisson"} | ({"theta": None} if context.model.theta else {})
    yield Finding(
        "excess_zeros",
        graded((observed - expected) / n, 0.1),
        (),
        float((observed - expected) / n),
        f"{observed / n:.0%} of the counts are zero, where the model expects {expected / n:.0%}. "
        "Its means hold, but its errors, prediction intervals and chances of a zero do not.",
        "Use family='quasipoisson', which assumes nothing about zeros. To predict them, fit a "
        "LogisticRegression to whether the count is above zero.",
        breaks="errors",
        arguments=arguments | ({"firth": False} if context.model.firth else {}),
        draw=partial(_draw, y, mean, theta),
    )
