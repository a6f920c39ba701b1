"""Log-likelihoods, with R's constants.

Each is the saturated model's, which needs only the response, less the scaled half deviance.
"""

import math

import numpy as np
from scipy.special import gammaln, xlog1py, xlogy

from surefit._design.design import as_vector
from surefit._runtime.compiling import kernel
from surefit._types import Floats

_MOST_TALLIED_COUNT = 4096


def tally(y: Floats, weight: Floats | None) -> tuple[Floats, Floats]:
    """Values and their weights. Small counts are merged, to spare calls of special functions."""
    totals = np.zeros(_MOST_TALLIED_COUNT)
    size = _add_up_counts(as_vector(y), as_vector(weight), totals)
    if size:
        return np.arange(size, dtype=np.float64), totals[:size]
    return y, np.ones(len(y)) if weight is None else weight


@kernel
def _add_up_counts(y: Floats, weight: Floats, totals: Floats) -> int:
    """How many of `totals` are used; 0 if some value is not a small count."""
    size = 0
    for row in range(len(y)):
        if not (0 <= y[row] < len(totals) and y[row] == math.floor(y[row])):
            return 0
        totals[int(y[row])] += weight[row] if len(weight) else 1.0
        size = max(size, int(y[row]) + 1)
    return size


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
