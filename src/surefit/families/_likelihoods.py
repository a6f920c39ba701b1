"""Log-likelihoods, with R's constants.

Each is the saturated model's, which needs only the response, less the scaled half deviance.
"""

import math

import numpy as np
from scipy.special import gammaln, xlog1py, xlogy

from surefit._types import Floats

_MOST_TALLIED_COUNT = 10_000


def tally(y: Floats, weight: Floats | None) -> tuple[Floats, Floats]:
    """Values and their weights. Small counts are merged, to spare calls of special functions."""
    if y.max() <= _MOST_TALLIED_COUNT and ((counts := y.astype(np.intp)) == y).all():
        totals = np.bincount(counts, weight).astype(np.float64)
        return np.arange(len(totals), dtype=np.float64), totals
    return y, np.ones(len(y)) if weight is None else weight


def _total(values: Floats, weight: Floats | None) -> float:
    return float((values if weight is None else values * weight).sum())


def _log_dispersion(deviance: float, n: float) -> float:
    return math.log(deviance / n) if deviance > 0 else -math.inf


def gaussian(y: Floats, weight: Floats | None, deviance: float, n: float, _: float) -> float:
    """Where `n` counts rows the weights are precisions; otherwise they are frequencies."""
    precisions = 0.0 if weight is None or n != len(y) else float(np.log(weight).sum())
    return 0.5 * (precisions - n * (math.log(2 * math.pi) + _log_dispersion(deviance, n) + 1))


def binomial(y: Floats, weight: Floats | None, deviance: float, n: float, _: float) -> float:
    """The weights are the numbers of trials."""
    mixed = (y > 0) & (y < 1)
    if not mixed.any():
        return -0.5 * deviance
    share, trials = y[mixed], 1.0 if weight is None else weight[mixed]
    wins, losses = trials * share, trials * (1 - share)
    ways = gammaln(trials + 1) - gammaln(wins + 1) - gammaln(losses + 1)
    return float(np.sum(ways + xlogy(wins, share) + xlog1py(losses, -share))) - 0.5 * deviance


def poisson(y: Floats, weight: Floats | None, deviance: float, n: float, _: float) -> float:
    y, weight = tally(y, weight)
    return _total(xlogy(y, y) - y - gammaln(y + 1), weight) - 0.5 * deviance


def negative_binomial(
    y: Floats, weight: Floats | None, deviance: float, n: float, theta: float
) -> float:
    y, weight = tally(y, weight)
    ways = gammaln(y + theta) - gammaln(theta) - gammaln(y + 1)
    saturated = ways + xlogy(y, y / (y + theta)) - theta * np.log1p(y / theta)
    return _total(saturated, weight) - 0.5 * deviance


def gamma(y: Floats, weight: Floats | None, deviance: float, n: float, _: float) -> float:
    if deviance <= 0:
        return math.inf
    total = len(y) if weight is None else float(weight.sum())
    shape = total / deviance
    constant = shape * (math.log(shape) - 1) - math.lgamma(shape) - 0.5
    return total * constant - _total(np.log(y), weight)


def inverse_gaussian(
    y: Floats, weight: Floats | None, deviance: float, n: float, _: float
) -> float:
    total = len(y) if weight is None else float(weight.sum())
    constant = math.log(2 * math.pi) + _log_dispersion(deviance, total) + 1
    return -0.5 * (total * constant + 3 * _total(np.log(y), weight))
