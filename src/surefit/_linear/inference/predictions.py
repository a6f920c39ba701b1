"""Intervals for the mean of a new row, and for its response."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.special

from surefit._base.inputs import NewRows
from surefit._base.responses import exposure_is_offset, with_exposure, with_log_exposure
from surefit._data.table import Table
from surefit._formula.factors import CategoricalVariable
from surefit._formula.gaps import is_undetermined
from surefit._linear.inference.estimates import Estimates
from surefit._types import Floats
from surefit.errors import SurefitError

_BLOCK_CELLS = 4_000_000
_BISECTIONS = 45
_NUDGE = 1e-3  # of a standard error, for the link's slope


class Predictors:
    """New rows' linear predictors, without any offset, and their errors."""

    def __init__(self, estimates: Estimates, table: Table, refuse_unseen: bool) -> None:
        estimates.require_errors("Intervals")
        self._estimates, self._table, self._encoder = estimates, table, estimates.fit.encoder
        self._encoded = self._encoder.encode(table, refuse_unseen)
        self.eta = self._times(estimates.coef[None])[0]

    def _times(self, vectors: Floats) -> Floats:
        """(vector, output, row)."""
        by_output = vectors.reshape(-1, self._estimates.fit.coef.shape[1])
        found = self._encoder.multiply(self._table, self._encoded, by_output, None)
        return found.reshape(len(vectors), len(found) // len(vectors), self._table.n_rows)

    def _own_variances(self, own: Floats) -> Floats:
        """Absorbed levels' part. An unseen level is their average, so its shares are squared."""
        variables = [
            dataclasses.replace(v, shares=v.shares**2) if isinstance(v, CategoricalVariable) else v
            for v in self._encoder.variables
        ]
        squaring = dataclasses.replace(self._encoder, variables=tuple(variables))
        found = squaring.multiply(self._table, self._encoded, own[None], None)
        covariance = self._estimates.covariance
        if covariance is not None and covariance.n_groups:  # covariances of levels are not kept
            found[found != self._times(own[None])[0]] = np.nan
        return found

    def errors(self, combine: Callable[[Floats], Floats] = np.asarray) -> Floats:
        """Of linear combinations of each row's outputs. NaN where training leaves them open."""
        left, right, own = self._estimates.factors()
        step = max(_BLOCK_CELLS // (self.eta.size + 1), 1)
        variances: Any = 0.0 if own is None else self._own_variances(own)
        for start in range(0, len(left), step):
            first, second = (combine(self._times(f[start : start + step])) for f in (left, right))
            variances = variances + np.einsum("k...,k...->...", first, second)
        if (probes := self._estimates.fit.probes) is not None:
            variances[..., is_undetermined(self._times(probes)[:, 0])] = np.nan
        return self._estimates.root_of(variances)

    def probability_limits(self, offset: Floats | None, reach: float) -> Floats:
        """(row, class, side), from an interval for each class's log-odds against the rest."""
        eta = np.vstack(
            [np.zeros(self._table.n_rows), self.eta + (0 if offset is None else offset)]
        )
        rests = [np.where(np.arange(len(eta))[:, None] == c, -np.inf, eta) for c in range(len(eta))]
        odds = eta - [scipy.special.logsumexp(rest, axis=0) for rest in rests]
        slopes = np.eye(len(eta))[..., None] - [scipy.special.softmax(r, axis=0) for r in rests]
        errors = self.errors(lambda moves: np.einsum("cki,vki->vci", slopes[:, 1:], moves))
        return np.asarray(
            scipy.special.expit(odds.T[..., None] + errors.T[..., None] * [-reach, reach])
        )


def _means(estimates: Estimates, eta: Floats, rows: NewRows) -> Floats:
    """(..., row), with the offset and exposure."""
    link, offset = estimates.fit.response.link_function, rows.offset
    if rows.exposure is not None and exposure_is_offset(link):
        offset = with_log_exposure(offset, rows.exposure)
    return with_exposure(link, link.inverse(eta if offset is None else eta + offset), rows.exposure)


def mean_limits(estimates: Estimates, predictors: Predictors, rows: NewRows) -> Floats:
    """(row, side): the predictor's limits, through the link."""
    eta, reach = predictors.eta, estimates.reach * predictors.errors()
    mean, low, high = _means(estimates, np.vstack([eta, eta - reach, eta + reach]), rows)
    link = estimates.fit.response.link_function
    if link.limits[1] == 0:  # the mean falls as the predictor rises, from a pole at zero
        low, high = high, np.where((low >= mean) | np.isnan(high), low, np.inf)
    elif link.name == "sqrt":
        low = np.where(np.isnan(low) & ~np.isnan(high), 0.0, low)
    return np.column_stack([low, high])


def response_limits(
    estimates: Estimates, predictors: Predictors, rows: NewRows, weight: Floats
) -> Floats:
    """(row, side): quantiles of the family, widened by the variance of the fitted mean."""
    response, eta, nudge = estimates.fit.response, predictors.eta, _NUDGE * predictors.errors()
    if estimates.fit.method in ("gls", "ar1") and estimates.fit.rho is None:
        raise SurefitError("sigma gives no variance for a new row. Use kind='confidence'.")
    mean, low, high = _means(estimates, np.vstack([eta, eta - nudge, eta + nudge]), rows)
    error = (high - low) / (2 * _NUDGE)
    if response.link == "identity":  # exactly, however far the mean is from zero
        error = nudge[0] / _NUDGE * (1 if rows.exposure is None else rows.exposure)
    with np.errstate(divide="ignore", invalid="ignore"):
        limits = _quantiles(estimates, mean[:, None], error[:, None] ** 2, weight[:, None])
    return limits if rows.exposure is None else np.where(rows.exposure[:, None] > 0, limits, 0.0)


def _quantiles(estimates: Estimates, mean: Floats, doubt: Floats, weight: Floats) -> Floats:
    """Of a response with this mean, whose variance is the family's plus `doubt`."""
    family, parameter = estimates.fit.response.family, estimates.fit.response.parameter
    dispersion, sides = estimates.dispersions[0] / weight, np.array([-1, 1]) * estimates.reach
    tails = scipy.special.ndtr(sides)  # further out than the level, if t's quantile is
    if family == "gaussian":
        return np.asarray(mean + sides * np.sqrt(dispersion + doubt))
    if family in ("poisson", "negative_binomial"):  # a rate is a count over its weight
        excess = np.maximum(doubt / mean**2 + (dispersion / parameter if parameter else 0), 1e-10)
        counts = scipy.stats.nbinom.ppf(tails, 1 / excess, 1 / (1 + excess * mean * weight))
        return np.asarray(counts / weight)
    power = {"gamma": 2, "inverse_gaussian": 3, "tweedie": parameter}.get(family, 0)
    dispersion = dispersion + doubt / mean**power
    if power == 2:
        return np.asarray(mean * dispersion * scipy.special.gammaincinv(1 / dispersion, tails))
    if power == 3:
        return np.asarray(scipy.stats.invgauss.ppf(tails, mean * dispersion) / dispersion)
    if 1 < power < 2:
        return _compound_quantiles(tails, mean, dispersion, power)
    raise SurefitError(
        f"A {family} model gives no distribution of amounts or counts, so it has no prediction "
        "interval. Use kind='confidence' for the limits of its fitted value."
    )


def _compound_quantiles(tails: Floats, mean: Floats, dispersion: Floats, power: float) -> Floats:
    """Of a Poisson number of gamma amounts, by bisection."""
    rate, shape = mean ** (2 - power) / (dispersion * (2 - power)), (2 - power) / (power - 1)
    scale, spread = mean / (rate * shape), np.sqrt(dispersion * mean**power)
    stride = np.maximum(np.floor(np.sqrt(rate / (1 + shape)) / 2), 1)  # sums a wide bell exactly
    first = np.maximum(np.floor(rate - 6 * np.sqrt(rate)), 1)
    n_terms = int(np.nanmax((rate + 6 * np.sqrt(rate) + 8 - first) / stride, initial=1))
    low, high = np.zeros((len(mean), 2)), mean + spread * np.sqrt(tails / (1 - tails))  # Cantelli
    is_open = np.exp(-rate) < tails
    rows = np.nonzero(is_open)[0]
    counts = first[rows] + stride[rows] * np.arange(n_terms)
    chances = np.exp(counts * np.log(rate[rows]) - rate[rows] - scipy.special.gammaln(counts + 1))
    wanted, below, above = (tails - np.exp(-rate))[is_open], low[is_open], high[is_open]
    for _ in range(_BISECTIONS):
        middle = (below + above) / 2
        shares = scipy.special.gammainc(counts * shape, middle[:, None] / scale[rows])
        is_short = np.sum(chances * shares, axis=1) * stride[rows, 0] < wanted
        below, above = np.where(is_short, middle, below), np.where(is_short, above, middle)
    low[is_open] = above
    return np.where(np.isnan(rate), np.nan, low)
