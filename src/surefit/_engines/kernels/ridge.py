"""Ridge regression on a kernel matrix or on features, for many penalties from one factorisation.

Each minimises `sum(weight * (y - f - b)^2) + penalty * |f|^2`. Targets are (row, target).
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.linalg

from surefit._engines.kernels.features import Expansion
from surefit._engines.kernels.landmarks import solve_by_landmarks
from surefit._runtime.threads import ordered_sum
from surefit._types import Floats

_BLOCK_ROWS = 512

# Sums up some rows' squared errors, which come as (row, penalty).
Tally = Callable[[Any, Floats], Floats]


def weighted_cholesky(matrix: Floats, roots: Floats, ridge: float) -> Floats | None:
    """The lower factor of `roots * matrix * roots + ridge`, in its place; None if there is none."""
    _weigh(matrix, roots)
    matrix.flat[:: len(matrix) + 1] += ridge
    factor, failed = scipy.linalg.lapack.dpotrf(matrix.T, lower=True, overwrite_a=True)
    return None if failed else np.asarray(factor)


def _weigh(matrix: Floats, roots: Floats) -> None:
    if (roots != 1).any():
        matrix *= roots
        matrix *= roots[:, None]


class HostSquare:
    """A kernel matrix in memory, which `solve` and `eigenpairs` spoil."""

    def __init__(self, matrix: Floats) -> None:
        self._matrix = matrix

    def diagonal(self) -> Floats:
        return self._matrix.diagonal()

    def times(self, vector: Floats) -> Floats:
        return self._matrix @ vector

    def solve(self, roots: Floats, ridge: float, right: Floats) -> Floats | None:
        """With `roots * matrix * roots + ridge`; None if that is not positive definite."""
        _weigh(self._matrix, roots)
        if (found := solve_by_landmarks(self._matrix, ridge, right)) is not None:
            return found
        if (factor := weighted_cholesky(self._matrix, np.ones(len(roots)), ridge)) is None:
            return None
        return np.asarray(scipy.linalg.cho_solve((factor, True), right, check_finite=False))

    def eigenpairs(self, across: Floats, down: Floats, roots: Floats, ones: Floats) -> Any:
        """Of the matrix less a row and a column, and weighted; at right angles to `ones`."""
        self._matrix -= across
        self._matrix -= down[:, None]
        _weigh(self._matrix, roots)
        values, vectors = scipy.linalg.eigh(
            self._matrix.T, overwrite_a=True, check_finite=False, driver="evd"
        )
        return values, scipy.linalg.blas.dger(-1.0, ones, ones @ vectors, a=vectors, overwrite_a=1)


def solve_once(
    square: Any, y: Floats, weight: Floats, penalty: float, has_intercept: bool
) -> tuple[Floats, Floats] | None:
    """The dual coefficients and intercepts, unless rounding hides the penalty."""
    roots = np.sqrt(weight)
    if penalty < 1e-13 * (square.diagonal() * weight).max() * len(y) ** 0.5:
        return None
    if (solved := square.solve(roots, penalty, roots[:, None] * np.c_[y, np.ones(len(y))])) is None:
        return None
    solved = roots[:, None] * solved
    totals = solved.sum(axis=0)
    intercepts = totals[:-1] / totals[-1] * has_intercept
    return solved[:, :-1] - solved[:, -1:] * intercepts, intercepts


def _usable(values: Floats) -> Floats:
    """Eigenvalues, with those that are only rounding set to zero."""
    return np.where(values > 1e-15 * len(values) ** 0.5 * values.max(initial=0), values, 0.0)


def _inverses(values: Floats, penalty: float) -> Floats:
    shifted = values + penalty
    return np.divide(1.0, shifted, np.zeros(len(values)), where=shifted > 1e-15 * shifted.max())


def _left_out_squares(residuals: Floats, freedom: Floats, share: Floats) -> Any:
    """`freedom` is (row, penalty), one less the leverage. `share` of each row is left out."""
    kept = 1 - share[:, None] + share[:, None] * freedom
    with np.errstate(all="ignore"):
        return np.square(residuals).sum(axis=2) / np.square(kept)


def likeliest(ridge: "DualRidge | PrimalRidge", penalties: Floats, freedom: float) -> int:
    """Which penalty has the most marginal likelihood, with the noise variance profiled out."""
    misfits = ridge.least_objectives(penalties).clip(np.finfo(np.float64).tiny)
    volumes = np.log1p(ridge.values[:, None] / penalties).sum(axis=0)
    deviances = freedom * np.log(misfits) + volumes
    return int(np.argmax(deviances <= deviances.min() + 1e-6))  # rounding never picks


class DualRidge:
    """By the eigenvectors of the weighted and centred kernel matrix, which it spoils."""

    def __init__(self, square: Any, y: Floats, weight: Floats, has_intercept: bool) -> None:
        self._weight, self._roots = weight, np.sqrt(weight)[:, None]
        shares = weight / weight.sum() * has_intercept
        self._means, self._centre = square.times(shares), shares @ y
        ones = np.sqrt(shares)  # rounding mixes the intercept into the small eigenvectors
        values, self._vectors = square.eigenpairs(
            self._means - shares @ self._means, self._means, self._roots[:, 0], ones
        )
        self.values = _usable(values)
        self._along = self._vectors.T @ (self._roots * (y - self._centre))

    def solve(self, penalty: float) -> tuple[Floats, Floats]:
        inverses = _inverses(self.values, penalty)[:, None]
        coef = self._roots * (self._vectors @ (inverses * self._along))
        return coef, self._centre - self._means @ coef

    def least_objectives(self, penalties: Floats) -> Floats:
        kept = penalties / (self.values[:, None] + penalties)
        return np.asarray(np.square(self._along).sum(axis=1) @ kept)

    def left_out_errors(self, penalties: Floats, share: Floats, tally: Tally) -> Floats:
        kept = penalties / (self.values[:, None] + penalties)
        shrunk = (kept[:, :, None] * self._along[:, None]).reshape(len(kept), -1)

        def errors(start: int) -> Floats:
            vectors = self._vectors[rows := slice(start, start + _BLOCK_ROWS)]
            residuals = vectors @ shrunk / self._roots[rows]
            residuals = residuals.reshape(len(vectors), len(penalties), -1)
            return tally(rows, _left_out_squares(residuals, vectors**2 @ kept, share[rows]))

        return np.asarray(sum(map(errors, range(0, len(kept), _BLOCK_ROWS))))


class PrimalRidge:
    """By the eigenvectors of the features' Gram. Coefficients are of the kernel's columns."""

    def __init__(self, features: Expansion, y: Floats, weight: Floats, has_intercept: bool) -> None:
        self._features, self._weight, width = features, weight, features.width
        self._leverage = has_intercept / weight.sum()
        self._centre = weight @ y * self._leverage
        self._y = y - self._centre
        gram = features.gram(np.arange(len(y)), weight, self._y)
        self._means = gram[width, :width] * self._leverage
        centred = gram[:width, :width] - np.outer(self._means, gram[width, :width])
        values, self.vectors = scipy.linalg.eigh(centred, check_finite=False, driver="evd")
        self.values = _usable(values)
        self.along = self.vectors.T @ gram[:width, width + 1 :] * (self.values > 0)[:, None]

    def solve(self, penalty: float) -> tuple[Floats, Floats]:
        coef = self.vectors @ (_inverses(self.values, penalty)[:, None] * self.along)
        return self._features.unmixed(coef.T).T, self._centre - self._means @ coef

    def least_objectives(self, penalties: Floats) -> Floats:
        total = np.sum(self._weight @ np.square(self._y))
        gains = np.square(self.along).sum(axis=1) @ (1 / (self.values[:, None] + penalties))
        return np.asarray(np.maximum(total - gains, 1e-12 * total))  # below that it is rounding

    def left_out_errors(self, penalties: Floats, share: Floats, tally: Tally) -> Floats:
        inverses = 1 / (self.values[:, None] + penalties)
        coef = (inverses[:, :, None] * self.along[:, None]).reshape(len(inverses), -1)

        def errors(rows: slice) -> Any:
            rotated = (self._features.block(rows) - self._means) @ self.vectors
            fitted = (rotated @ coef).reshape(len(rotated), len(penalties), -1)
            freedom = 1 - self._weight[rows, None] * (self._leverage + rotated**2 @ inverses)
            residuals = self._y[rows, None] - fitted
            return tally(rows, _left_out_squares(residuals, freedom, share[rows]))

        return np.asarray(ordered_sum(errors, self._features.blocks(len(self._y))))
