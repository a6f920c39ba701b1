"""Generalised least squares: maps of the rows that leave correlated errors independent."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import scipy.linalg
import scipy.sparse

from surefit._data.numbers import Numbers
from surefit._design.design import Design
from surefit._engines.glm.fitting import Fit, Request, fit_linear
from surefit._engines.glm.optimum import Optimum
from surefit._engines.losses.single import SquaredLoss
from surefit._linalg.cholesky import factorise
from surefit._runtime import progress
from surefit._runtime.blas import blas_for_order
from surefit._types import Floats, Integers

_MOST_CORRELATION = 1 - 1e-6
_MOST_SUMMED_GAPS = 8
_LEAST_PIVOT = 1e-14
_EXACT_FIT = 1e150
_UNITS_AT_ONCE = 8
_FIRST_GUESSES = np.tanh(np.linspace(-3, 3, 9))


class _Dense(NamedTuple):
    """The inverse of a lower triangular matrix."""

    root: Floats
    log_determinant: float  # of the map, but for the weights' part

    def times(self, vectors: Floats) -> Floats:
        with blas_for_order(len(self.root)):
            return np.asarray(scipy.linalg.solve_triangular(self.root, vectors.T, lower=True).T)


class _Lagged(NamedTuple):
    """Each row times `own`, plus its `previous` row times `before`."""

    previous: Integers
    own: Floats
    before: Floats
    log_determinant: float = 0.0

    def times(self, vectors: Floats) -> Floats:
        mapped: Floats = vectors.take(self.previous, axis=-1)
        mapped *= self.before
        mapped += vectors * self.own
        return mapped

    def times_sparse(self, columns: Any) -> Any:
        own, before = map(scipy.sparse.diags_array, (self.own, self.before))
        mapped = (own @ columns + before @ columns[self.previous]).tocsr()
        mapped.sum_duplicates()
        return mapped


Whitener = _Dense | _Lagged


def _mapped(design: Design, whitener: Whitener) -> Design:
    """Coded columns stay sparse if the map is."""
    coded, sparse = np.zeros(design.n_columns, bool), None
    if isinstance(whitener, _Lagged):
        coded, sparse = design.coded_columns()
        sparse = None if sparse is None else whitener.times_sparse(sparse)
    (plain,), blocks = np.nonzero(~coded), []
    for start in range(0, len(plain), _UNITS_AT_ONCE):
        units = plain[start : start + _UNITS_AT_ONCE, None] == np.arange(design.n_columns)
        blocks.append(whitener.times(design.matvec(units.astype(np.float64))).T)
    cells = np.where(coded, len(plain) + np.cumsum(coded), np.cumsum(~coded) - 1)
    return Design(Numbers(design.n_rows, blocks), cells, sparse)


def of_covariance(covariance: Floats, weight: Floats | None) -> Whitener:
    """Raises LinAlgError unless it is positive definite."""
    with blas_for_order(len(covariance)):
        root = scipy.linalg.cholesky(covariance, lower=True)
    log_determinant = -float(np.log(root.diagonal()).sum())
    return _Dense(root if weight is None else root / np.sqrt(weight)[:, None], log_determinant)


def fit_whitened(ordinary: Fit, loss: SquaredLoss, whitener: Whitener) -> Fit:
    """Least squares on the mapped rows, in the basis of the `ordinary` fit to the same loss."""
    basis, square = ordinary.optimum, loss.target_units**2
    y, ones = whitener.times(np.array([loss.targets()[0], np.ones(basis.design.n_rows)]))
    white = SquaredLoss(y[None], None, None, [0.0], [1.0])
    fit = fit_linear(_mapped(basis.design, whitener), white, Request())
    coef = basis.to_user(fit.coef)
    loss.restore(coef)
    null = y - ones * (basis.design.has_intercept * np.sum(ones * y) / np.sum(ones * ones))
    return dataclasses.replace(
        ordinary,
        coef=coef,
        totals=fit.totals * square,
        null_deviance=np.sum(null * null) * square,
        optimum=fit.optimum.then(basis.to_user),
        decrement=fit.decrement,
    )


class Series(NamedTuple):
    """Rows in one or more series. Errors `k` steps apart in one have correlation `rho ** k`."""

    previous: Integers  # the row before each one; a series' first row has itself
    gaps: Floats  # the distinct numbers of steps since then
    gap_of: Integers  # each row's, or one past the last for a first row
    root_weight: Floats

    def _map(self, own: Any, before: Any, log_determinant: float = 0.0) -> _Lagged:
        previous, root = self.previous, self.root_weight
        return _Lagged(previous, own * root, before * root[previous], log_determinant)

    def whitener(self, rho: float) -> Whitener:
        carried = np.append(rho**self.gaps, 0)
        own = (1 - carried**2) ** -0.5
        before, own = (-carried * own)[self.gap_of], own[self.gap_of]
        return self._map(own, before, float(np.log(own).sum()))

    def estimate(self, least_squares: Optimum, targets: Floats, restricted: bool) -> float:
        """The correlation of greatest likelihood, or restricted likelihood (REML)."""
        misfit = self._misfit(least_squares, targets, restricted)
        # With gaps there can be a peak of each sign.
        best = int(np.argmin([misfit(rho) for rho in _FIRST_GUESSES]))
        low, _, high = (-_MOST_CORRELATION, *_FIRST_GUESSES, _MOST_CORRELATION)[best : best + 3]
        found = scipy.optimize.minimize_scalar(misfit, bounds=(low, high), options={"xatol": 1e-9})
        return float(found.x)

    def _misfit(self, fit: Optimum, targets: Floats, restricted: bool) -> Callable[[float], float]:
        """Minus twice the profile log-likelihood."""
        moments_at, counts = self._moments(fit, targets), np.bincount(self.gap_of)[:-1]
        df = len(targets) - restricted * fit.design.n_columns

        def misfit(rho: float) -> float:
            progress.report("correlation {:.4f}", rho)
            carried = rho**self.gaps
            pivots = factorise(moments_at(carried), _LEAST_PIVOT).root.diagonal().tolist()
            squares = (pivots.pop() or _EXACT_FIT) ** -2  # what the columns leave of y
            volume = (counts * np.log1p(-carried * carried)).sum()
            volume -= 2 * sum(map(math.log, filter(None, pivots))) if restricted else 0
            return float(df * math.log(squares) + volume)

        return misfit

    def _moments(self, fit: Optimum, targets: Floats) -> Callable[[Floats], Floats]:
        """From each gap's correlation c, to the Gram matrix of the whitened columns and residuals.

        With d = x - previous, (x - c previous)^2 = c d^2 + (1 - c) x^2 - c (1 - c) previous^2. So
        if gaps are few, the rows are summed only once.
        """
        design, differences = fit.design.unabsorbed(), self._map(1.0, -1.0)
        residuals = targets - design.matvec(fit.coef)[0]
        differenced, changes = _mapped(design, differences), differences.times(residuals)
        weight, n_gaps = self.root_weight**2, len(self.gaps)
        nothing = np.zeros((design.n_columns + 1,) * 2)

        def sums(amounts: Floats, of_first_rows: float = 0.0) -> Floats:
            by_gap = np.zeros((3, n_gaps + 1))
            by_gap[:, :-1], by_gap[0, -1] = amounts.reshape(3, n_gaps), of_first_rows
            own, before, change = by_gap.take(self.gap_of, axis=1)
            level = weight * (own + np.bincount(self.previous, before, len(own)))
            parts = (design, residuals, level), (differenced, changes, change)
            return sum((_gram_with(*part) for part in parts if part[2].any()), nothing)

        def amounts_at(c: Floats) -> Floats:
            own = 1 / (1 + c)
            return np.concatenate([own, -c * own, c * own / (1 - c)])

        if not 0 < n_gaps <= _MOST_SUMMED_GAPS:
            return lambda c: sums(amounts_at(c), 1.0)
        parts = np.array([sums(unit) for unit in np.eye(3 * n_gaps)])
        first_rows = sums(np.zeros(3 * n_gaps), 1.0)
        return lambda c: np.einsum("k,kij->ij", amounts_at(c), parts) + first_rows


def _gram_with(design: Design, y: Floats, weight: Floats) -> Floats:
    """The weighted Gram matrix of the columns and then y."""
    whole = np.empty((design.n_columns + 1,) * 2)
    (whole[-1, :-1],), whole[:-1, :-1] = design.normal_equations(y, weight)
    whole[:-1, -1], whole[-1, -1] = whole[-1, :-1], np.einsum("i,i,i->", weight, y, y)
    return whole
