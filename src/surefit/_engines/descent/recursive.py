"""A pass over few columns: Newton's method on each chunk, beside a quadratic for the rows before.

It is exact for least squares, and for a first chunk but for a weak prior. Coefficients are those of
columns less a fixed `centre`, so that chunks can differ in their own scaling.
"""

import dataclasses
import math
from typing import Any, NamedTuple

import numpy as np
import scipy.linalg

from surefit._design.design import Design
from surefit._design.sweep import Plan
from surefit._engines.descent.far_rows import FarRows, farthest_rows
from surefit._engines.descent.losses import (
    HingeLoss,
    first_intercepts,
    has_fixed_dispersion,
    response_moments,
)
from surefit._engines.descent.prior import prior_precision, sampled_gram
from surefit._engines.descent.state import Moments, Quadratic, Shrinkage
from surefit._engines.glm.objective import join_blocks
from surefit._engines.losses.single import FamilyLoss, Loss
from surefit._linalg.cholesky import factorise
from surefit._runtime.blas import single_threaded_blas
from surefit._types import Floats

_MOST_ORDER = 512
_FEW_ROWS = 50  # for each coefficient; with fewer, stochastic steps end far from the optimum
_MOST_HESSIAN_COST = 4.0  # in plain passes, if the rows are not few
_PRIOR, _SQUARES_PRIOR = 0.04, 1e-12  # precisions, for a move of one unit along a column's spread
_LEAST_RIDGE = 1e-12  # as a share of the Hessian's diagonal
_REFINEMENTS = 4  # of a least-squares step, to undo that ridge
_SAMPLED_PER_COEFFICIENT, _LEAST_STRIDE = 100, 8
_TOLERANCE = 1e-3  # of the squared Newton decrement, in dispersions
# A Hessian is kept across such moves: of a typical predictor, and of any row by one column.
_MILD_MOVE, _MILD_EXTREME = 0.15, 0.5
_FAR_OFF = 0.25  # the share of the deviance that a step promises to remove
_MOST_STEPS, _MOST_HALVINGS = 100, 40


def suits_recursion(design: Design, loss: Loss, n_before: int) -> bool:
    order = design.n_columns * loss.n_outputs
    if order > _MOST_ORDER or (isinstance(loss, HingeLoss) and not loss.is_squared):
        return False
    cost = design.row_work(loss.n_outputs, loss.n_grams) / design.row_work(loss.n_outputs, 0)
    return cost <= _MOST_HESSIAN_COST or n_before + design.n_rows <= _FEW_ROWS * order


class _Point(NamedTuple):
    """Of the loss of the chunk and of the far rows."""

    coef: Floats
    totals: Floats
    descent: Floats
    hessian: Floats
    near_hessian: Floats  # without the far rows


class Recursion:
    """Gives the state that follows one chunk. `before` is None for the first."""

    def __init__(
        self, before: Quadratic | None, design: Design, loss: Loss, shrinkage: Shrinkage
    ) -> None:
        self._design, self._loss = design, loss
        centre, factor = design.normalise()
        units = np.divide(1, factor, np.zeros(len(factor)), where=factor > 0)
        response, (mean, square) = response_moments(loss), design.moments(loss.weight)
        columns = Moments(
            response.weight, centre + mean * units, (square - mean * mean).clip(0) * units**2
        )
        if before is None:
            origin = np.where(design.cells < design.dense.width, columns.mean, 0.0)
            before = Quadratic.blank(origin * design.has_intercept, loss.n_outputs, loss.n_totals)
        if (*before.coef.shape, len(before.totals)) != (loss.n_outputs, len(units), loss.n_totals):
            raise ValueError("The model's state does not match its columns.")
        self._before, self._n_rows = before, before.n_rows + design.n_rows
        self._response = before.response.merged(response)
        self._columns = before.columns.merged(columns)
        self._largest = np.maximum(before.largest, _largest_entries(design))
        # A centred column is these multiples of the normalised one and of the ones.
        self._basis = np.diag(units)
        self._basis[:, 0] += centre - before.centre
        self._null = np.zeros(before.coef.shape)
        if design.has_intercept:
            self._null[:, 0] = first_intercepts(loss, response)
        self._dispersion = self._null_dispersion()
        self._gram = before.gram
        with single_threaded_blas():
            if not loss.is_quadratic:
                self._gram = before.gram + self._basis @ sampled_gram(design) @ self._basis.T
            self._ridge = self._penalty(shrinkage)
        if design.has_intercept and not (before.n_rows or loss.is_quadratic):
            mean_row = columns.mean - before.centre  # a prior on its predictor, for an absent class
            block = np.outer(mean_row, mean_row) * (self._dispersion * _PRIOR / 4)
            before.coef[:], before.hessian[:] = self._null, np.kron(np.eye(loss.n_outputs), block)
        self._far = before.far
        if isinstance(loss, FamilyLoss) and loss.family.link.name == "log":
            self._set_aside_far_rows(loss)

    @property
    def _deviations(self) -> Floats:
        """Of the dense columns that vary. The others count as infinitely wide."""
        design, variance = self._design, self._columns.variance
        is_wanted = (design.cells < design.dense.width) & (variance > 0)
        return np.sqrt(np.where(is_wanted, variance, np.inf))

    def _set_aside_far_rows(self, loss: FamilyLoss) -> None:
        rows = farthest_rows(self._design, self._columns.mean, self._deviations)
        if len(rows):
            found = FarRows.of(self._design, loss, rows, self._before.centre)
            self._far = found if self._far is None else self._far.joined(found)
            weight = loss.row_weights.astype(np.float64)
            weight[rows] = 0
            self._loss = dataclasses.replace(loss, weight=weight)

    def _of_far_rows(self, rows: FarRows | None, coef: Floats) -> tuple[Any, Any, Any]:
        """The totals, descent and Hessian."""
        return (0.0, 0.0, 0.0) if rows is None else rows.evaluate(coef)

    def _null_dispersion(self) -> float:
        """Times the mean weight, so that it is the deviance of a typical row."""
        loss, response = self._loss, self._response
        weight, mean = response.weight / self._n_rows, response.mean
        if not isinstance(loss, FamilyLoss) or has_fixed_dispersion(loss):
            return weight
        if not loss.family.link.limits[0] < mean[0] < loss.family.link.limits[1]:
            return weight
        away = mean + (np.sqrt(response.variance) if response.variance[0] else mean)
        eta = np.array([loss.family.link.apply(float(mean[0]))])
        with np.errstate(all="ignore"):  # `away` may be out of range, which Pearson's term allows
            return weight * float(loss.family.terms(np, away, eta).pearson[0])

    def _penalty(self, shrinkage: Shrinkage) -> Floats:
        """The user's penalty on each column, topped up to a weak one in that column's own unit."""
        design, columns = self._design, self._columns
        squares = np.where(columns.variance > 0, columns.variance, columns.mean**2)
        given = np.full(len(squares), shrinkage.alpha * columns.weight + shrinkage.fixed)
        if shrinkage.standardised is not None:
            given *= np.where(shrinkage.standardised, squares, 1.0)
        weak = np.where(design.cells < design.dense.width, squares, self._largest**2)
        weak *= self._dispersion * (_SQUARES_PRIOR if self._loss.is_quadratic else _PRIOR)
        given[: design.has_intercept] = weak[: design.has_intercept] = 0
        if self._loss.is_quadratic or (given >= weak).all():
            return np.diag(np.maximum(given, weak))
        return np.diag(given) + prior_precision((weak - given).clip(0), self._gram)

    def _evaluate(self, design: Design, loss: Loss, coef: Floats, kept: Floats | None) -> _Point:
        """`kept` is a Hessian that is still near enough."""
        is_convex = isinstance(loss, FamilyLoss) and loss.family.is_convex
        plan = Plan(len(coef), loss.n_grams * (kept is None), loss.n_totals)
        descent, grams, totals = design.sweep(
            loss.function, loss.rows(is_convex), coef @ self._basis, plan
        )
        if kept is None:
            grams = self._basis @ grams @ self._basis.T
            if len(coef) > 1 and len(grams) in (1, len(coef)):  # the outputs are not coupled
                kept = scipy.linalg.block_diag(*(grams[k % len(grams)] for k in range(len(coef))))
            else:
                kept = join_blocks(grams)
        far = self._of_far_rows(self._far, coef)
        return _Point(coef, totals + far[0], descent @ self._basis.T + far[1], kept + far[2], kept)

    def _past_descent(self, coef: Floats) -> Floats:
        before = self._before
        return before.descent - (before.hessian @ (coef - before.coef).ravel()).reshape(coef.shape)

    def _value(self, point: _Point) -> float:
        """Up to a constant; infinite if the rows overflow."""
        coef, before = point.coef, self._before
        past = -((before.descent + self._past_descent(coef)) * (coef - before.coef)).sum()
        own = self._loss.deviance(point.totals) + (coef @ self._ridge * coef).sum()
        is_finite = math.isfinite(own + point.descent.sum() + point.hessian.trace())
        return float(own + past) / 2 if is_finite else math.inf

    def _newton_step(self, point: _Point) -> tuple[Floats, float]:
        """And the squared decrement."""
        coef, total = point.coef, self._before.hessian + point.hessian
        descent = point.descent + self._past_descent(coef) - coef @ self._ridge
        total.flat[:: len(total) + 1] += (damping := _LEAST_RIDGE * total.diagonal())
        for first in range(0, coef.size, width := len(self._ridge)):
            total[first : first + width, first : first + width] += self._ridge
        root = factorise(total, _LEAST_RIDGE / 100)
        step = root.solve(descent.reshape(1, -1))
        for _ in range(_REFINEMENTS * self._loss.is_quadratic):
            step = root.solve(descent.ravel() + damping * step)
        return step.reshape(coef.shape), float(step[0] @ descent.ravel())

    def _minimise(self, design: Design, loss: Loss, start: Floats) -> tuple[_Point, Floats]:
        """The last point evaluated, and the step from there."""
        point = self._evaluate(design, loss, start, None)
        if loss.is_quadratic:
            return point, self._newton_step(point)[0]
        value, may_restart = self._value(point), start is not self._null
        for _ in range(_MOST_STEPS):
            step, decrement = self._newton_step(point) if value < math.inf else (start, math.inf)
            moves = np.abs(step @ self._basis)  # the most that each column moves any predictor
            is_safe = moves.sum(1).max() < 1
            if decrement <= self._dispersion * _TOLERANCE * (1 if is_safe else 1e-6):
                return point, step * is_safe
            is_mild = value < math.inf and design.has_intercept and moves.max() < _MILD_EXTREME
            is_mild = is_mild and _is_mild(point.hessian, step)
            # From far above a row, steps would come down only by ones.
            if may_restart and not decrement < _FAR_OFF * loss.deviance(point.totals):
                null, may_restart = self._evaluate(design, loss, self._null, None), False
                if (lower := self._value(null)) < value:
                    point, value = null, lower
                    continue
            for _ in range(_MOST_HALVINGS if value < math.inf else 0):
                kept = (
                    point.near_hessian if is_mild and decrement < 1e3 * self._dispersion else None
                )
                trial = self._evaluate(design, loss, point.coef + step, kept)
                if (lower := self._value(trial)) < value:
                    point, value = trial, lower
                    break
                step = step / 2
            else:
                break
        return point, np.full(step.shape, 0.0 if value < math.inf else math.nan)

    def _start(self) -> Floats:
        """A chunk that dwarfs the past starts from a fit to a sample of its rows."""
        design, loss, before = self._design, self._loss, self._before
        start = before.coef if before.n_rows else self._null
        stride = design.n_rows // max(_SAMPLED_PER_COEFFICIENT * start.size, before.n_rows, 2000)
        if stride < _LEAST_STRIDE or loss.is_quadratic:
            return start
        rows = np.arange(0, design.n_rows, stride)
        sample = loss.take(rows, np.ones(len(rows)))
        point, step = self._minimise(design.take(rows), sample, start)
        return point.coef + step

    def _totals(self, point: _Point, step: Floats) -> Floats:
        """Of all rows so far, after this last step."""
        before, loss, coef = self._before, self._loss, point.coef + step
        totals = before.totals - self._of_far_rows(before.far, before.coef)[0] + point.totals
        own = 2 * point.descent - (point.hessian @ step.ravel()).reshape(step.shape)
        past = (before.descent + self._past_descent(coef)) * (coef - before.coef)
        gains = (own * step + past).sum(1)
        if loss.is_quadratic:
            totals -= gains
        else:
            totals[0] -= gains.sum() / loss.deviance(np.ones(1))
        return np.asarray(totals.clip(0))

    def run(self) -> Quadratic:
        before, far, absorbed = self._before, None, None
        if self._far is not None:
            far, absorbed = self._far.split(self._columns.mean - before.centre, self._deviations)
        with single_threaded_blas(), np.errstate(all="ignore"):
            point, step = self._minimise(self._design, self._loss, self._start())
            coef, totals = point.coef + step, self._totals(point, step)
            # At the minimum, all the rows together balance the penalty.
            descent = coef @ self._ridge - self._of_far_rows(far, coef)[1]
            hessian = before.hessian + point.near_hessian + self._of_far_rows(absorbed, coef)[2]
        return Quadratic(
            before.centre, coef, descent, hessian, totals, self._n_rows, self._response,
            self._columns, self._largest, self._gram, far,
        )  # fmt: skip


def _is_mild(hessian: Floats, step: Floats) -> bool:
    """By the root mean square change of the rows' predictors, each weighed by its curvature."""
    total = hessian.diagonal()[:: step.shape[1]].sum()  # that of the intercepts
    return bool(step.ravel() @ hessian @ step.ravel() < _MILD_MOVE**2 * total)


def _largest_entries(design: Design) -> Floats:
    """Of sparse columns; 1 for the others."""
    if design.sparse is None:
        return np.ones(design.n_columns)
    by_cell, first = (
        np.ones(design.cells.max() + 1 + design.sparse.shape[1]),
        design.dense.width + 1,
    )
    own = by_cell[first : first + design.sparse.shape[1]]
    own[:] = 0
    np.maximum.at(own, design.sparse.indices, np.abs(design.sparse.data, dtype=np.float64))
    return by_cell[design.cells]
