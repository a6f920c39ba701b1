"""Ridge regression on more dense columns than rows, from one equation for each row.

With Z the columns in the penalty's units and rows times root weights, the coefficients are Z'u,
where `(ZZ' + strength) u` is the response less its intercept.
"""

import math

import numpy as np
from scipy.linalg.blas import dsyrk
from scipy.linalg.lapack import dpocon, dpotrf, dpotrs

from surefit._design.design import Design
from surefit._engines.glm.fitting import Fit, Request, deviations_of, fit_linear
from surefit._engines.glm.objective import Objective
from surefit._engines.glm.optimum import Optimum
from surefit._engines.losses.single import Loss, SquaredLoss
from surefit._engines.paths.columns import columns_of
from surefit._runtime.blas import blas_for_order
from surefit._types import Floats

_MOST_COPIED_CELLS = 50_000_000
_MOST_AMPLIFICATION = 1e5
_ORDERS_OF_OWN_GRAM = range(32, 500)  # where the pass is quicker than BLAS
_MOST_WORK = 2e11  # of the Gram matrix, past which conjugate gradients are quicker


def fit_ridge(design: Design, loss: Loss, request: Request) -> Fit:
    """As `fit_linear`, which takes every problem that the dual does not suit."""
    n_rows, cells = design.n_rows, design.n_rows * design.n_columns
    if (
        n_rows < design.n_columns
        and isinstance(loss, SquaredLoss)
        and request.alpha
        and not (request.needs_hessian or loss.stream or design.factors)
        and design.sparse is None
        and cells <= min(_MOST_COPIED_CELLS, _MOST_WORK / n_rows)
    ):
        with blas_for_order(n_rows), np.errstate(all="ignore"):
            fit = _fit_dual(design, loss, request)
        if fit is not None and np.isfinite(fit.coef).all():
            return fit
    return fit_linear(design, loss, request)


def _fit_dual(design: Design, loss: SquaredLoss, request: Request) -> Fit | None:
    """None if the equations would lose too many digits."""
    columns, scaling = columns_of(design, design.normalise())
    dense, first, weight = columns.dense, int(design.has_intercept), loss.weight
    spreads = scaling.factor  # as the normalised columns' coefficients see them
    if request.standardised is not None and request.standardised.any():
        spreads = np.where(
            request.standardised, deviations_of(*columns.moments(weight))[0], spreads
        )
    scales = np.divide(1, spreads, np.zeros(len(spreads)), where=spreads > 0)
    scales[:first] = 0
    roots = np.ones(design.n_rows) if weight is None else np.sqrt(weight)
    total = float(roots @ roots)
    y = loss.targets()
    y = y if loss.offset is None else y - loss.offset
    means = y @ roots**2 / total * first
    y, strength = (y - means[:, None]) * roots, request.alpha * total
    matrix = _row_products(dense, scales)
    if first:  # any constant cancels in the solution, and keeps centring from costing a rank
        matrix += matrix.trace() / len(matrix) ** 2
    if weight is not None:
        matrix *= np.outer(roots, roots)
    if (solved := _solve(matrix, strength, np.vstack([y, roots]))) is None:
        return None
    shifts = solved[:-1] @ roots / (solved[-1] @ roots) * first
    dual = solved[:-1] - shifts[:, None] * solved[-1]
    slopes = (dual * roots) @ dense.T * scales**2
    residuals = y - (slopes @ dense + shifts[:, None]) * roots
    totals, null = (residuals**2).sum(axis=1), (y**2).sum(axis=1)
    # What the equations miss by bounds Newton's decrement.
    decrement = math.sqrt(((residuals - strength * dual) ** 2).sum() / (null.sum() or 1))
    slopes[:, :first] = (means + shifts)[:, None]
    coef, units = scaling.to_user(slopes), loss.target_units**2
    loss.restore(coef)
    return Fit(
        coef=coef,
        standing=np.zeros(coef.shape, np.int8),
        kind="penalised",
        rank=design.n_rows,
        loss=loss,
        totals=totals * units,
        null_deviance=null * units,
        optimum=Optimum(Objective(design, loss), coef, None, np.asarray),
        converged=True,
        decrement=decrement,
        iterations=1,
    )


def _row_products(dense: Floats, scales: Floats) -> Floats:
    """In column order. Only the lower triangle need be right."""
    if dense.shape[1] in _ORDERS_OF_OWN_GRAM:
        return np.asarray(Design.of_matrix(dense, intercept=False).gram(scales**2)).T
    return np.asarray(dsyrk(1.0, (dense * scales[:, None]).T, lower=True))


def _solve(matrix: Floats, strength: float, right_sides: Floats) -> Floats | None:
    """With `strength` added to the diagonal. The matrix is overwritten."""
    np.einsum("ii->i", matrix)[:] += strength
    largest = float(matrix.diagonal().max())
    root, failure = dpotrf(matrix, lower=True, clean=False, overwrite_a=True)
    if failure or not math.isfinite(largest):
        return None
    is_sound = largest < _MOST_AMPLIFICATION * strength
    if not (is_sound or dpocon(root, largest, "L")[0] * _MOST_AMPLIFICATION > 1):
        return None
    return np.asarray(dpotrs(root, right_sides.T, lower=True)[0].T)
