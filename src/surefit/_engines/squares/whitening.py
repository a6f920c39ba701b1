"""Generalised least squares: maps of the rows that leave correlated errors independent."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import scipy.linalg
import scipy.sparse

from surefit._data.numbers import Numbers
from surefit._design.design import Design, as_matrix, as_vector
from surefit._design.sweep import NO_MATRIX, NO_ROWS, Plan, weigh_rows
from surefit._engines.glm.fitting import Fit, Request, fit_linear
from surefit._engines.glm.optimum import Optimum
from surefit._engines.losses.single import SquaredLoss
from surefit._linalg.cholesky import factorise
from surefit._runtime import progress
from surefit._runtime.blas import blas_for_order
from surefit._types import Floats, Integers

MOST_CORRELATION = 1 - 1e-6
_UNITS_AT_ONCE = 8
_FIRST_GUESSES = np.tanh(np.linspace(-3, 3, 9))


class Whitener(NamedTuple):
    """A linear map of the rows: a sparse matrix, or else the inverse of a lower triangular one."""

    matrix: Any
    log_determinant: float  # of the map, but for the weights' part

    def times(self, columns: Floats) -> Floats:
        if scipy.sparse.issparse(self.matrix):
            return np.asarray(self.matrix @ columns)
        with blas_for_order(len(columns)):
            return np.asarray(scipy.linalg.solve_triangular(self.matrix, columns, lower=True))

    def of(self, design: Design) -> Design:
        """The mapped design, in which coded columns stay sparse if the map is."""
        coded, sparse = np.zeros(design.n_columns, bool), None
        if scipy.sparse.issparse(self.matrix):
            coded, sparse = design.coded_columns()
        if sparse is not None:
            sparse = self.matrix @ sparse
            sparse.sum_duplicates()
        (plain,), blocks = np.nonzero(~coded), []
        for start in range(0, len(plain), _UNITS_AT_ONCE):
            units = plain[start : start + _UNITS_AT_ONCE, None] == np.arange(design.n_columns)
            blocks.append(self.times(design.matvec(units.astype(np.float64)).T))
        cells = np.where(coded, len(plain) + np.cumsum(coded), np.cumsum(~coded) - 1)
        return Design(Numbers(design.n_rows, blocks), cells, sparse)


def of_covariance(covariance: Floats, weight: Floats | None) -> Whitener:
    """Raises LinAlgError unless it is positive definite."""
    with blas_for_order(len(covariance)):
        root = scipy.linalg.cholesky(covariance, lower=True)
    log_determinant = -float(np.log(root.diagonal()).sum())
    return Whitener(root if weight is None else root / np.sqrt(weight)[:, None], log_determinant)


def fit_whitened(ordinary: Fit, loss: SquaredLoss, whitener: Whitener) -> Fit:
    """Least squares on the mapped rows, in the basis of the `ordinary` fit to the same loss."""
    basis, square = ordinary.optimum, loss.target_units**2
    y, ones = whitener.times(np.column_stack([loss.targets()[0], np.ones(basis.design.n_rows)])).T
    white = SquaredLoss(y[None], None, None, [0.0], [1.0])
    fit = fit_linear(whitener.of(basis.design), white, Request())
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
    gaps: Floats  # the distinct numbers of steps since then; infinite for a first row
    gap_of: Integers
    root_weight: Floats

    def _carried(self, rho: float) -> Floats:
        """For each gap, the correlation across it."""
        return np.where(
            np.isinf(self.gaps), 0.0, rho ** np.where(np.isinf(self.gaps), 1, self.gaps)
        )

    def _operator(self, own: Floats, before: Floats) -> Any:
        n_rows, root = len(own), self.root_weight
        values = np.column_stack([before * root[self.previous], own * root]).ravel()
        columns = np.column_stack([self.previous, np.arange(n_rows)]).ravel()
        return scipy.sparse.csr_array(
            (values, columns, 2 * np.arange(n_rows + 1)), (n_rows, n_rows)
        )

    def whitener(self, rho: float) -> Whitener:
        carried = self._carried(rho)[self.gap_of]
        own = (1 - carried**2) ** -0.5
        log_determinant = float(np.log(own).sum())
        return Whitener(self._operator(own, -carried * own), log_determinant)

    def estimate(self, least_squares: Optimum, targets: Floats, restricted: bool) -> float:
        """The correlation of greatest likelihood, or restricted likelihood (REML)."""
        misfit = self._misfit(least_squares, targets, restricted)
        # With gaps there can be a peak of each sign.
        best = int(np.argmin([misfit(rho) for rho in _FIRST_GUESSES]))
        low, _, high = np.r_[-MOST_CORRELATION, _FIRST_GUESSES, MOST_CORRELATION][best : best + 3]
        found = scipy.optimize.minimize_scalar(misfit, bounds=(low, high), options={"xatol": 1e-9})
        return float(found.x)

    def _misfit(self, fit: Optimum, targets: Floats, restricted: bool) -> Callable[[float], float]:
        """Minus twice the profile log-likelihood, from sums that each gap needs only once.

        With d = x - previous, (x - c previous)^2 = c d^2 + (1 - c) x^2 - c (1 - c) previous^2.
        """
        design, ones = fit.design.unabsorbed(), np.ones(len(targets))
        residuals = targets - design.matvec(fit.coef)[0]
        differences = Whitener(self._operator(ones, -ones), 0.0)
        differenced, changes = differences.of(design), differences.times(residuals)
        counts, weight = np.bincount(self.gap_of), self.root_weight**2

        def sums(by_gap: Floats) -> Floats:
            own, before, change = by_gap[:, self.gap_of]
            level = weight * (own + np.bincount(self.previous, before, len(own)))
            return _moments(design, residuals, level) + _moments(differenced, changes, change)

        n_parts = 3 * len(self.gaps)
        parts = None
        if n_parts <= 12:
            parts = np.array([sums(unit.reshape(3, -1)) for unit in np.eye(n_parts)])

        def misfit(rho: float) -> float:
            progress.report("correlation {:.4f}", rho)
            c = self._carried(rho)
            by_gap = np.array([1 - c, c * (c - 1), c]) / (1 - c * c)
            moments = (
                sums(by_gap) if parts is None else np.einsum("k,kij->ij", by_gap.ravel(), parts)
            )
            root = factorise(np.ascontiguousarray(moments[:-1, :-1]), 1e-14)
            cross = moments[-1:, :-1].copy()
            squares = max(moments[-1, -1] - np.sum(root.solve(cross) * cross), 1e-300)
            df = len(targets) - restricted * design.n_columns
            volume = np.sum(counts * np.log1p(-c * c)) + restricted * root.log_determinant()
            return float(df * math.log(squares) + volume)

        return misfit


def _moments(design: Design, y: Floats, weight: Floats) -> Floats:
    """The weighted Gram matrix of the columns and then y."""
    rows = NO_ROWS._replace(values=as_matrix(y), weight=as_vector(weight))
    cross, (gram,), _ = design.sweep(weigh_rows, rows, NO_MATRIX, Plan(1, 1))
    return np.block([[gram, cross.T], [cross, np.sum(weight * y * y)]])
