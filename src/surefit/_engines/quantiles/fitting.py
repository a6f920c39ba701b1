"""Quantile regression, solved exactly.

An interior-point method finds the optimum, and a projection lands on it to rounding. On a long
table only the rows near the fitted plane take part (Portnoy and Koenker's preprocessing): a fit to
a sample says which side the others are on, and that is checked afterwards.
"""

import dataclasses
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from surefit._design.design import Design
from surefit._engines.glm.fitting import Fit, Request, fit_linear
from surefit._engines.glm.leverage import predictor_variances
from surefit._engines.glm.optimum import Optimum
from surefit._engines.losses.single import Loss, SquaredLoss
from surefit._engines.quantiles.interior_point import Program, Vertex, solve_program
from surefit._types import Floats, Integers, Mask

_LEAST_SCREENED_ROWS = 5_000
_ROUGH_GAP = 1e-4
_MOST_REPAIRS = 6
_SAMPLED_RESPONSES = 2_000
_WILD = 1e4  # times the usual distance from the median


def check_loss(residuals: Floats, weight: Floats | None, quantile: float) -> float:
    losses = residuals * (quantile - (residuals < 0))
    return float(np.sum(losses if weight is None else losses * weight))


def weighted_quantile(values: Floats, weight: Floats | None, quantile: float) -> float:
    """A constant of least check loss."""
    return float(np.quantile(values, quantile, weights=weight, method="inverted_cdf"))


@dataclass(slots=True)
class _Screen:
    """A weighted sample that is sure to hold rare levels, and each prediction's relative error."""

    rows: Integers
    weight: Floats
    spread: Floats


class QuantileSolver:
    """Works in the basis of a least-squares fit, on its residuals: nothing then has a unit.

    A wild response would use up the digits of all the others. Only its side of the plane matters,
    so it is pulled in, for as long as the plane stays clear of it.
    """

    def __init__(self, least_squares: Optimum, targets: Floats, weight: Floats | None) -> None:
        self._optimum, self._design, self._targets = least_squares, least_squares.design, targets
        self._mean_weight = 1.0 if weight is None else float(weight.mean())
        self._weight = np.ones(len(targets)) if weight is None else weight / self._mean_weight
        self._screen: _Screen | None = None
        sample = np.sort(targets[:: len(targets) // _SAMPLED_RESPONSES + 1])
        self._middle = sample[len(sample) // 2]
        distances = np.sort(np.abs(sample[sample != self._middle] - self._middle))
        self._pull_in(_WILD * distances[len(distances) // 2] if len(distances) else np.inf)

    def _pull_in(self, reach: float) -> None:
        tame = np.clip(self._targets, self._middle - reach, self._middle + reach)
        self._reach, self._wild = reach, np.flatnonzero(tame != self._targets)
        self._excess, self._origin = (
            self._targets[self._wild] - tame[self._wild],
            self._optimum.coef,
        )
        if len(self._wild):
            sums = self._design.rmatvec(tame * self._weight) * self._mean_weight
            self._origin = self._optimum.inverse_root.solve(sums)
        self.size = float(max(tame.max(), -tame.min()))  # which sets the responses' rounding
        self._y = tame - self._design.matvec(self._origin)[0]

    @cached_property
    def variances(self) -> Floats:
        """Of each row's least-squares prediction, for noise of variance one."""
        return predictor_variances(self._design, self._optimum.inverse_root)

    def residuals(self, coef: Floats) -> Floats:
        """With wild responses pulled in."""
        return np.asarray(self._y - self._design.matvec(coef - self._origin)[0])

    def loss(self, coef: Floats, quantile: float) -> float:
        residuals = self.residuals(coef)
        residuals[self._wild] += self._excess
        return check_loss(residuals, self._weight, quantile) * self._mean_weight

    def solve(self, quantile: float, max_iter: int) -> Vertex:
        while True:
            found = self._solve_tame(quantile, max_iter)
            room = self.residuals(found.coef)[self._wild] if len(self._wild) else self._excess
            if np.all(room * np.sign(self._excess) > self._reach / _WILD):
                return found
            self._pull_in(self._reach * _WILD)

    def _solve_tame(self, quantile: float, max_iter: int) -> Vertex:
        n_rows, width = self._design.n_rows, self._design.n_columns
        whole = Program(self._design, self._y, self._weight, quantile, np.zeros((1, width)))
        size, found = int(((width + 1) * n_rows) ** (2 / 3)), None
        if n_rows >= _LEAST_SCREENED_ROWS and 4 * size < n_rows:
            found = self._solve_screened(whole, size, max_iter)
        found = found or solve_program(whole, np.zeros((1, width)), max_iter)
        return found._replace(coef=found.coef + self._origin)

    def _draw(self, size: int) -> _Screen:
        variances = self.variances
        chance = variances * self._weight
        chance = np.minimum(size / 2 * (chance / chance.sum() + self._weight / len(chance)), 1)
        (rows,) = np.nonzero(np.random.default_rng(0).random(len(chance)) < chance)
        spread = np.sqrt(np.maximum(variances, 1e-12 * variances.mean()))
        return _Screen(rows, self._weight[rows] / chance[rows], spread)

    def _solve_screened(self, whole: Program, size: int, max_iter: int) -> Vertex | None:
        screen = self._screen = self._screen or self._draw(size // 2)
        sample = _part(whole, screen.rows, screen.weight)
        coef = solve_program(sample, np.zeros(whole.pull.shape), max_iter, _ROUGH_GAP).coef
        residuals = self._y - self._design.matvec(coef)[0]
        distance, iterations = np.abs(residuals) / screen.spread, 0
        noise = 1e-12 * np.abs(residuals).mean()
        # The sample alone spans the columns, and ties with the plane must all be near it.
        near: Mask = np.abs(residuals) < 10 * _ROUGH_GAP * np.abs(residuals).mean()
        for _ in range(_MOST_REPAIRS):
            near |= distance <= np.partition(distance, size)[size]
            if 2 * np.count_nonzero(near) > len(near):
                break
            sides = np.where(near, 0.0, whole.quantile - (residuals < 0))
            rows = np.flatnonzero(near)
            part = _part(whole, rows, self._weight[rows])
            part.pull = self._design.rmatvec(sides * self._weight)
            found = solve_program(part, coef, max_iter)
            iterations += found.iterations
            if found.converged:
                crossed = (self._y - self._design.matvec(found.coef)[0]) * np.sign(sides) < -noise
                if not crossed.any():
                    return found._replace(iterations=iterations)
                if 10 * np.count_nonzero(crossed) < size:
                    near |= crossed
                    continue
            size = min(2 * size, len(near) - 1)
        return None


@dataclass(slots=True, kw_only=True)
class QuantileFit(Fit):
    """Its totals are check losses."""

    solver: QuantileSolver


def fit_quantile(design: Design, loss: Loss, request: Request, quantile: float) -> QuantileFit:
    """`loss` is least squares', whose fit settles the basis and which columns are aliased."""
    assert isinstance(loss, SquaredLoss)
    ordinary, targets, weight = fit_linear(design, loss, request), loss.targets()[0], loss.weight
    solver = QuantileSolver(ordinary.optimum, targets, weight)
    vertex = solver.solve(quantile, request.max_iter)
    coef = ordinary.optimum.to_user(vertex.coef)
    loss.restore(coef)
    null = targets - (weighted_quantile(targets, weight, quantile) if design.has_intercept else 0)
    changes = {
        "coef": coef,
        "totals": solver.loss(vertex.coef, quantile) * loss.target_units,
        "null_deviance": check_loss(null, weight, quantile) * loss.target_units,
        "optimum": dataclasses.replace(ordinary.optimum, coef=vertex.coef),
        "converged": vertex.converged,
        "decrement": vertex.gap,
        "iterations": max(vertex.iterations, 1),
    }
    kept: Any = {field.name: getattr(ordinary, field.name) for field in dataclasses.fields(Fit)}
    return QuantileFit(**(kept | changes), solver=solver)


def _part(program: Program, rows: Integers, weight: Floats) -> Program:
    design: Design = program.design.take(rows)
    return dataclasses.replace(program, design=design, y=program.y[rows], weight=weight)
