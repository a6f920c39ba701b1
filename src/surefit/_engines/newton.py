"""The damped Newton solver that every linear model shares.

Gradients are always exact, so the optimum is. Hessians cost more, and are reused while the steps
that they give still shrink fast.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np

from surefit._engines.objective import Factored, Implicit, Information, Objective, Point
from surefit._runtime import progress
from surefit._runtime.compiling import summing_kernel
from surefit._types import Floats

TOLERANCE = 5e-9

_ROUNDING_STEP = 1e-14
_NOISY_DECREMENT = 1e-6  # below this, steps that stop shrinking have met rounding error
_SUFFICIENT_DECREASE = 1e-4
_SHORTEST_STEP = 1e-12
# Least squares needs no second pass if rounding is magnified by less than this.
_TRUSTED_AMPLIFICATION = 3e4


@dataclass(slots=True)
class Solution:
    coef: Floats
    point: Point  # the last one evaluated; at convergence it differs from `coef` negligibly
    status: Literal["converged", "diverging", "stalled", "exhausted"]
    # The Newton decrement over the root of the null deviance: it has no unit, and its square
    # estimates the share of the null deviance that a better fit could still remove.
    decrement: float
    iterations: int


@summing_kernel
def _measure(coef: Floats, descent: Floats, step: Floats) -> tuple[float, float, float]:
    """The fall that the slope promises along `step`, its largest entry, and that of `coef`."""
    slope = largest_step = largest_coef = 0.0
    for k in range(coef.shape[0]):
        for j in range(coef.shape[1]):
            slope += descent[k, j] * step[k, j]
            largest_step = max(largest_step, abs(step[k, j]))
            largest_coef = max(largest_coef, abs(coef[k, j]))
    return slope, largest_step, largest_coef


def minimise(
    objective: Objective,
    point: Point,
    null_deviance: float,
    *,
    max_iter: int,
    tolerance: float = TOLERANCE,
    diverges: Callable[[Floats], bool] | None = None,
    always_observed: bool = False,
) -> Solution:
    """Descend from `point`, which must have a curvature.

    A converged solution's point carries the expected information, unless `always_observed`. While
    steps fail to shrink, `diverges(step)` is asked whether they lead to infinity.
    """
    loss, curvature = objective.loss, point.curvature
    needs_expected = not (loss.is_quadratic or objective.implicit or always_observed)
    previous, damped = math.inf, False
    for iteration in range(1, max_iter + 1):
        assert curvature is not None
        fresh = point.curvature is not None or loss.is_quadratic
        step = curvature.solve(point.descent, accuracy=min(0.05, math.sqrt(previous)))
        slope, length, size = _measure(point.coef, point.descent, step)
        decrement = math.sqrt(max(slope, 0.0) / null_deviance) if null_deviance > 0 else 0.0
        relative_step = length / max(size, loss.unit) if length else 0.0
        error, contraction = max(decrement, relative_step), decrement / previous
        progress.report(f"Newton step {iteration}, decrement {decrement:.0e}")

        is_plain = iteration == 1 and loss.is_quadratic and objective.ridge is None
        if is_plain and (solution := _solve_at_once(objective, point, step, null_deviance)):
            return solution
        at_floor = fresh and contraction > 0.5 and error < _NOISY_DECREMENT
        if error <= tolerance or relative_step <= _ROUNDING_STEP or at_floor:
            if point.information == "expected" or not needs_expected:
                point.curvature = curvature
                if loss.is_quadratic and objective.ridge is None:  # it matters to an exact fit
                    point.totals = np.maximum(point.totals - (point.descent * step).sum(1), 0)
                status: Literal["converged", "stalled"]
                status = "converged" if curvature.is_definite else "stalled"
                return Solution(point.coef + step, point, status, decrement, iteration)
            error = 0.0  # what remains is to find the expected information here
        elif fresh and diverges and decrement < 0.05 and contraction > 0.25 and diverges(step):
            return Solution(point.coef, point, "diverging", decrement, iteration)

        # The next error, as a share of this one, if the Hessian is kept as it is.
        rate = max(decrement, length / (loss.unit or size or length or 1.0))
        rate = rate if fresh else contraction
        wanted = _next_information(objective, error * rate <= tolerance, rate, damped, decrement)
        if always_observed:
            found = _search_line(objective, point, step, slope, decrement, "observed", "observed")
        else:
            found = _search_line(objective, point, step, slope, decrement, wanted, "expected")
        if found is None:
            return Solution(point.coef, point, "stalled", decrement, iteration)
        point, damped = found
        curvature, previous = point.curvature or curvature, decrement or math.inf
    return Solution(point.coef, point, "exhausted", decrement, max_iter)


def _next_information(
    objective: Objective, nearly_done: bool, rate: float, damped: bool, decrement: float
) -> Information | None:
    loss = objective.loss
    if loss.is_quadratic:
        return None
    if nearly_done and not objective.implicit:
        return "expected"
    if not objective.implicit and rate < min(math.exp(-9 / objective.curvature_cost()), 0.25):
        return None
    # Far from the optimum the observed information can be tiny or negative.
    return "expected" if loss.is_canonical or damped or decrement > 0.5 else "observed"


def _search_line(
    objective: Objective,
    start: Point,
    step: Floats,
    slope: float,
    decrement: float,
    information: Information | None,
    after_cut: Information,
) -> tuple[Point, bool] | None:
    """A lower point inside the domain, if any, and whether the step had to be cut."""
    share = 1.0
    point = objective.evaluate(start.coef + step, information)
    while not _is_acceptable(start, point, step, share * slope, slope, decrement):
        # The minimum of the parabola through what is known, kept within bounds.
        rise = point.value - start.value + share * slope
        share *= min(max(share * slope / (2 * rise), 0.1), 0.5) if 0 < rise < math.inf else 0.3
        if share < _SHORTEST_STEP:
            return None
        point = objective.evaluate(start.coef + share * step)
    damped = share < 1
    if damped and not objective.loss.is_quadratic:
        point = objective.evaluate(point.coef, after_cut)
    if point.information == "observed" and not _is_definite(point.curvature):
        point = objective.evaluate(point.coef, "expected")
    return point, damped


def _is_definite(curvature: Factored | Implicit | None) -> bool:
    return curvature is not None and curvature.is_definite


def _is_acceptable(
    start: Point, point: Point, step: Floats, promised: float, slope: float, decrement: float
) -> bool:
    if point.value <= start.value - _SUFFICIENT_DECREASE * promised:
        return True
    if math.isinf(point.value) or decrement > 1e-3:
        return False
    # So near the optimum, rounding can hide the fall in value, but not the fall in slope.
    return decrement < TOLERANCE or abs(_measure(point.coef, point.descent, step)[0]) <= 0.9 * slope


def _solve_at_once(
    objective: Objective, point: Point, step: Floats, null_deviance: float
) -> Solution | None:
    """Finish a quadratic problem from its normal equations, where they keep enough digits."""
    assert isinstance(point.curvature, Factored)
    descent, totals = point.descent.copy(), point.totals.copy()
    shrinkage = _advance(point.curvature.matrix, step, descent, totals)
    if not point.curvature.root.worst <= _TRUSTED_AMPLIFICATION * shrinkage:
        return None
    coef = point.coef + step
    slope, _, _ = _measure(coef, descent, point.curvature.solve(descent, 0.0))
    value = 0.5 * objective.loss.deviance(totals)
    reached = Point(coef, value, descent, totals, point.curvature, "expected")
    return Solution(coef, reached, "converged", math.sqrt(max(slope, 0.0) / null_deviance), 1)


@summing_kernel
def _advance(matrix: Floats, step: Floats, descent: Floats, totals: Floats) -> float:
    """Move sums of squares and gradients along `step`. Gives the least share of a sum left."""
    shrinkage = 1.0
    for k in range(len(step)):
        before = totals[k]
        for i in range(len(matrix)):
            change = 0.0
            for j in range(len(matrix)):
                change += matrix[i, j] * step[k, j]
            totals[k] -= step[k, i] * (2 * descent[k, i] - change)
            descent[k, i] -= change
        shrinkage = min(shrinkage, totals[k] / before if before > 0 else 0.0)
    return shrinkage
