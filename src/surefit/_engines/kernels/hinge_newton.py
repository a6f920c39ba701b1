"""Newton's method for linear support vector machines.

The squared hinge is piecewise quadratic, so a few steps solve it exactly. The plain hinge is solved
as a series of such problems, by the method of multipliers: each rounds the hinge's corner off,
about the last one's dual values.
"""

import numpy as np
import scipy.linalg

from surefit._engines.kernels.features import Features
from surefit._engines.kernels.hinge import Hinge, Plane
from surefit._engines.kernels.sparse_features import SparseFeatures
from surefit._linalg.conjugate_gradients import conjugate_gradients
from surefit._runtime.compiling import summing_kernel
from surefit._runtime.progress import report
from surefit._types import Floats, Integers, Mask

_SAMPLE_STRIDE = 8
_NARROWING = 0.25
_LEAST_WIDTH = 1e-5  # of the rounded corner, in margins
_ROUNDING = 1e-15
_SMALL_CELLS = 15_000  # up to here, sums over all rows cost less than finding those that changed
_MOST_PRODUCTS = 500
_ACCURACY = 0.02  # of a step that is found by iteration


@summing_kernel
def _along_line(
    level: Floats, stiffness: Floats, upper: Floats, change: Floats, step: float
) -> tuple[float, float]:
    """The loss's fall and curvature, once margins have risen by `step * change`."""
    fall, curvature = 0.0, 0.0
    for row in range(len(level)):
        rate = stiffness[row] * change[row]
        alpha = level[row] - step * rate
        fall += min(max(alpha, 0.0), upper[row]) * change[row]
        curvature += rate * change[row] if (alpha > 0.0) & (alpha < upper[row]) else 0.0
    return fall, curvature


class _Solver:
    """A row's alpha is `anchor + slack * stiffness`, clipped to between 0 and `upper`."""

    def __init__(self, features: Features, problem: Hinge, coef: Floats) -> None:
        self.features, self.problem, self.coef = features, problem, coef  # the intercept is last
        count, self.steps = features.n_rows, 0
        self.slack = 1 - self._margins(coef) if coef.any() else np.ones(count)
        self.anchor, self.alpha = np.zeros(count), np.zeros(count)
        self.pull = np.zeros(features.width)  # the sum of sign * alpha * x
        self.upper = np.full(count, np.inf) if problem.is_squared else problem.costs
        self.curved, self.gram = np.zeros(count, bool), np.zeros((0, 0))
        self._is_small = type(features) is Features and features.points.size <= _SMALL_CELLS

    def _margins(self, coef: Floats) -> Floats:
        return np.asarray(self.problem.signs * (self.features.matvec(coef[:-1]) + coef[-1]))

    def _pull_of(self, alpha: Floats) -> Floats:
        if self._is_small:
            return np.asarray((self.problem.signs * alpha) @ self.features.points)
        (rows,) = (alpha != self.alpha).nonzero()
        change = self.problem.signs[rows] * (alpha[rows] - self.alpha[rows])
        return self.pull + self.features.rmatvec(rows, change)

    def _update_gram(self, curved: Mask) -> None:
        def gram(mask: Mask) -> Floats:
            return self.features.gram(rows := mask.nonzero()[0], self.problem.costs[rows])

        is_fresh = self._is_small or not len(self.gram)
        if is_fresh or np.count_nonzero(curved != self.curved) >= np.count_nonzero(curved):
            self.gram = gram(curved)
        else:
            self.gram += gram(curved & ~self.curved) - gram(self.curved & ~curved)
        self.curved = curved

    def _direction(self, gradient: Floats, curved: Mask, width: float) -> Floats:
        size, direction = len(gradient) - (not self.problem.has_intercept), np.zeros(len(gradient))
        penalty = np.ones(len(gradient))
        penalty[-1] = 1e-6 * self.problem.costs.min() / width  # in case no row is curved
        if isinstance(self.features, SparseFeatures) and not self.features.has_gram:
            rows, gradient[size:] = np.flatnonzero(curved), 0.0
            weights = self.problem.costs[rows] / width
            return _iterate(self.features, rows, weights, penalty, -gradient, size)
        self._update_gram(curved)
        hessian = self.gram[:size, :size] / width
        hessian.flat[:: size + 1] += penalty[:size] + 1e-14 * np.abs(hessian.diagonal())
        _, direction[:size], failed = scipy.linalg.lapack.dposv(hessian, -gradient[:size])
        if failed:
            direction[:size] = scipy.linalg.lstsq(hessian, -gradient[:size])[0]
        return direction

    def _line_search(self, level: Floats, stiffness: Floats, direction: Floats) -> None:
        change, coef = self._margins(direction), self.coef[:-1]
        start, rate = float(coef @ direction[:-1]), float(direction[:-1] @ direction[:-1])
        low, high, step = 0.0, np.inf, 1.0
        for _ in range(60):
            fall, curvature = _along_line(level, stiffness, self.upper, change, step)
            slope, curvature = start + step * rate - fall, rate + curvature
            if abs(slope) <= 1e-4 * step * curvature:
                break
            low, high = (step, high) if slope < 0 else (low, step)
            step -= slope / curvature if curvature else np.inf
            if not low < step < high:
                step = 2 * low if high == np.inf else (low + high) / 2
        self.coef = self.coef + step * direction
        self.slack -= step * change

    def plane(self) -> Plane:
        alpha = self.problem.balanced(self.alpha)
        dual = self.problem.dual(alpha, self._pull_of(alpha))
        primal = self.problem.primal(self.coef[:-1], self.slack)
        gap = max(1 - dual / primal, 0.0)
        return Plane(self.coef[:-1], float(self.coef[-1]), alpha, dual, gap, self.steps)

    def minimise(self, width: float, tol: float, most_steps: int) -> None:
        """Until Newton's method promises less than the share `tol` of the objective."""
        stiffness = self.problem.costs / width
        while True:
            level = self.anchor + self.slack * stiffness
            alpha = np.minimum(np.maximum(level, 0.0), self.upper)
            self.pull, self.alpha = self._pull_of(alpha), alpha
            if self.steps >= most_steps:
                return
            gradient = np.concatenate([self.coef[:-1] - self.pull, [-(self.problem.signs @ alpha)]])
            direction = self._direction(gradient, (level > 0) & (level < self.upper), width)
            enough = tol * self.problem.primal(self.coef[:-1], self.slack)
            # The gradient's own square is what the duality gap sees.
            decrement, seen = -gradient @ direction, gradient[:-1] @ gradient[:-1]
            if max(decrement, seen) <= enough or decrement <= _ROUNDING**2 * 1e3 * enough / tol:
                return
            self.steps += 1
            self._line_search(level, stiffness, direction)


def _iterate(
    features: SparseFeatures, rows: Integers, weights: Floats, penalty: Floats, target: Floats,
    size: int,
) -> Floats:  # fmt: skip
    """Solve `(diag(penalty) + gram) x = target` roughly, in the first `size` coefficients."""
    scales = 1 / (penalty + features.gram_diagonal(rows, weights))
    scales[size:] = 0.0
    return conjugate_gradients(
        lambda x: penalty * x + features.gram_times(rows, weights, x),
        lambda x: scales * x, target, _ACCURACY, _MOST_PRODUCTS,
    )  # fmt: skip


def _start(features: Features, problem: Hinge, most_steps: int) -> Floats:
    """A fit to every eighth row, where that many are plenty."""
    rows = slice(None, None, _SAMPLE_STRIDE)
    signs, costs = problem.signs[rows].copy(), problem.costs[rows] * _SAMPLE_STRIDE
    if len(signs) < max(2000, 10 * features.width) or np.ptp(signs) == 0:
        return np.zeros(features.width + 1)
    sample = features.take(np.arange(features.n_rows)[rows])
    plane = solve_by_newton(sample, problem._replace(signs=signs, costs=costs), 1e-2, most_steps)
    return np.append(plane.coef, plane.intercept)


def solve_by_newton(
    features: Features, problem: Hinge, tol: float, most_steps: int, start: Plane | None = None
) -> Plane:
    if start is None:
        solver = _Solver(features, problem, _start(features, problem, most_steps))
    else:
        solver = _Solver(features, problem, np.append(start.coef, start.intercept))
    if problem.is_squared:
        for share in (1e-1, 1e-4, 1e-7):  # at a large cost, the gap lags behind Newton's promise
            solver.minimise(0.5, tol * share, most_steps)
            if (plane := solver.plane()).gap <= max(tol, 1e3 * _ROUNDING):
                break
        return plane
    width, best, stalls = _NARROWING if solver.coef.any() else 1.0, None, 0
    if solver.coef.any():  # centre the rounded corner on the true one
        solver.anchor = problem.costs / 2
    while True:
        solver.minimise(width, max(tol, 0.01 if best is None else best.gap / 20) / 4, most_steps)
        plane = solver.plane()
        report("duality gap {:.2g}", plane.gap)
        stalls = 0 if best is None or plane.gap < 0.99 * best.gap else stalls + 1
        best = plane if best is None or plane.gap < best.gap else best
        if best.gap <= tol or solver.steps >= most_steps or stalls > 8:
            return best._replace(steps=solver.steps)
        solver.anchor, width = solver.alpha, max(width * _NARROWING, _LEAST_WIDTH)
