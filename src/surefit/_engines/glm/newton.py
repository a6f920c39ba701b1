"""The damped Newton solver that every linear model shares.

Gradients are always exact, so the optimum is. Hessians cost more, and are reused while the steps
that they give still shrink fast.
"""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Literal

import numpy as np

from surefit._engines.glm.objective import Factored, Implicit, Information, Objective, Point
from surefit._linalg.cholesky import apply_inverse
from surefit._runtime import progress
from surefit._runtime.compiling import summing_kernel
from surefit._types import Floats

TOLERANCE = 5e-9
# A p-value far in the tail magnifies an error's own error a thousand times. Where passes cost
# little, they are worth the digits.
_FINE_TOLERANCE = 2e-11
_MOST_FINE_WORK = 10_000_000
# What is left of a level's step moves all its rows' weights one way, and so its error by as much.
_FACTOR_TOLERANCE = 2.5e-10
_MOST_ERROR_DRIFT = 2e-10  # relative, of a standard error

_ROUNDING_STEP = 1e-14
_NOISY_ERROR = 3e-7  # below this, steps that stop shrinking have met rounding error
_FLAT_DECREMENT = 1e-12  # or, however long they are, below this: the loss is flat along them
_SUFFICIENT_DECREASE = 1e-4
_SHORTEST_STEP = 1e-12
_REMEMBERED_STEPS = 6
_LEAST_PRICE, _MOST_PRICE = 5, 30  # of a Hessian that is worth sparing, in passes
_STEP_OVERHEAD = 300_000  # processor cycles that the interpreter spends on a step
_LONGEST_STEP = 20.0  # on a log-like scale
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


class _Course:
    """How the steps are going: whether they have settled, and what the next one needs."""

    def __init__(self, objective: Objective, null_deviance: float, tolerance: float) -> None:
        self._objective, self._null_deviance, self._tolerance = objective, null_deviance, tolerance
        self.decrement = self._lowest = math.inf
        self.settled, self._idle = False, 0

    def observe(self, point: Point, step: Floats) -> None:
        loss, previous = self._objective.loss, self.decrement or math.inf
        self.slope, length, size = _measure(point.coef, point.descent, step)
        scale = self._null_deviance
        self.decrement = decrement = math.sqrt(max(self.slope, 0.0) / scale) if scale > 0 else 0.0
        relative_step = length / max(size, loss.unit, length) if length else 0.0
        self._error, contraction = max(decrement, relative_step / 4), decrement / previous
        self._idle = (self._idle + 1) * (decrement > 0.9 * self._lowest)
        self._lowest = min(self._lowest, decrement)
        at_floor = self._idle >= 2 and (self._error < _NOISY_ERROR or decrement < _FLAT_DECREMENT)
        self.settled |= (
            at_floor or self._error <= self._tolerance or relative_step <= _ROUNDING_STEP
        )

        fresh = point.curvature is not None
        self.is_slow = fresh and not self.settled and decrement < 0.05 and contraction > 0.25
        # The next error, as a share of this one, if the Hessian is kept as it is.
        if fresh and (loss.is_canonical or point.information == "observed"):
            self._rate = max(decrement, length / (4 * loss.unit or size or length or 1.0))
        else:
            self._rate = 1.0 if fresh else contraction
        # A leap can lower the loss and still land some rows where they have no curvature left.
        is_bounded = loss.unit and length and not loss.is_quadratic
        self.allowed_share = min((_LONGEST_STEP + 2 * size) / length, 1.0) if is_bounded else 1.0

    def next_information(self, always_observed: bool) -> tuple[Information | None, Information]:
        """The curvature to find at the end of a whole step, and at the end of a cut one."""
        objective = self._objective
        # Far from the optimum the observed information can be tiny or negative.
        is_far = objective.loss.is_canonical or self.decrement > 0.3
        refresh: Information = "expected" if is_far and not always_observed else "observed"
        if objective.loss.is_quadratic:
            return None, refresh
        if always_observed or objective.implicit or self.allowed_share < 1:
            return refresh, refresh
        if self.settled or self._error * self._rate <= self._tolerance:
            return "expected" if objective.ends_on_hessian else None, refresh
        keeps = self._rate < min(math.exp(-9 / objective.curvature_cost()), 0.25)
        return None if keeps else refresh, refresh


def tolerance_for(objective: Objective) -> float:
    design, loss = objective.design, objective.loss
    if loss.is_quadratic or objective.ridge is not None:
        return TOLERANCE
    work = design.n_rows * design.row_work(loss.n_outputs, loss.n_grams) + design.n_core**3 / 10
    if work < _MOST_FINE_WORK:
        return _FINE_TOLERANCE
    return _FACTOR_TOLERANCE if design.factors else TOLERANCE


def minimise(
    objective: Objective,
    point: Point,
    null_deviance: float,
    *,
    max_iter: int,
    tolerance: float = TOLERANCE,
    diverges: Callable[[Floats, Floats], bool] | None = None,
    always_observed: bool = False,
) -> Solution:
    """Descend from `point`, which must have a curvature.

    If the objective `ends_on_hessian`, that is the expected information, unless `always_observed`.
    While steps fail to shrink, `diverges(coef, step)` is asked if they lead to infinity.
    """
    loss, curvature = objective.loss, point.curvature
    assert curvature is not None
    if loss.is_quadratic and (solution := _solve_at_once(objective, point, null_deviance)):
        return solution
    may_reuse = not (loss.is_quadratic or objective.implicit or always_observed)
    needs_expected = may_reuse and objective.ends_on_hessian
    course = _Course(objective, null_deviance, tolerance)
    history: list[tuple[Floats, Floats]] = []
    for iteration in range(1, max_iter + 1):
        accuracy = min(0.05, math.sqrt(course.decrement)) or 0.05
        step = _corrected_step(partial(curvature.solve, accuracy=accuracy), history, point.descent)
        course.observe(point, step)
        progress.report("Newton step {}, decrement {:.0e}", iteration, course.decrement)
        if course.settled and (point.information == "expected" or not needs_expected):
            point.curvature = curvature
            return _finish(objective, point, step, course.decrement, iteration)
        if course.is_slow and diverges is not None and diverges(point.coef, step):
            return Solution(point.coef, point, "diverging", course.decrement, iteration)
        share, wanted = course.allowed_share, course.next_information(always_observed)
        found = None
        if iteration == 1 and may_reuse and wanted[0] and not course.settled:
            found = _coast(objective, point, null_deviance, tolerance)
        found = found or _search_line(
            objective, point, share * step, share * course.slope, course.decrement, *wanted
        )
        if found is None:
            return Solution(point.coef, point, "stalled", course.decrement, iteration)
        if found.curvature is not None:
            curvature, history = found.curvature, []
        elif not loss.is_quadratic:
            history.append((found.coef - point.coef, point.descent - found.descent))
        point = found
    return Solution(point.coef, point, "exhausted", course.decrement, max_iter)


def _coast(objective: Objective, point: Point, scale: float, tolerance: float) -> Point | None:
    """Where Hessians are costly, spend the price of one on quasi-Newton steps from the first.

    That spares most of those that Newton's method needs while it is far from the optimum.
    """
    price = min(objective.curvature_cost(_STEP_OVERHEAD), _MOST_PRICE)
    if price < _LEAST_PRICE or not objective.loss.unit or objective.stride > 1:
        return None
    start, curvature, gain, goal = point, point.curvature, 1.0, tolerance / 10
    assert curvature is not None
    history: list[tuple[Floats, Floats]] = []

    def solve(descent: Floats) -> Floats:
        return gain * curvature.solve(descent, 0.0)

    for count in itertools.count():
        step = _corrected_step(solve, history[-_REMEMBERED_STEPS:], point.descent)
        slope, length, travelled = _measure(point.coef - start.coef, point.descent, step)
        # At this pace it would take over three times the price to reach the goal.
        is_behind = count > price / 2 and length > goal ** (count / (3 * price))
        if length <= goal or is_behind or travelled > _LONGEST_STEP:
            break
        decrement, share = math.sqrt(max(slope, 0) / scale), min(_LONGEST_STEP / 4 / length, 1.0)
        progress.report("quasi-Newton step {}, decrement {:.0e}", count + 1, decrement)
        found = _search_line(objective, point, share * step, share * slope, decrement, None, None)
        if found is None:
            break
        move, rise = found.coef - point.coef, point.descent - found.descent
        if (bend := float((move * rise).sum())) > 0:
            gain *= bend / float((rise * solve(rise)).sum())
        point, history = found, [*history, (move, rise)]
    if point is start:
        return None
    if length <= goal and not objective.ends_on_hessian:
        return point
    point = objective.evaluate(point.coef, "expected")
    return point if _is_definite(point.curvature) else None


def settle_errors(objective: Objective, start: Point, solution: Solution, tolerance: float) -> None:
    """Find the Hessian again, if the last step seems to have moved a standard error.

    That is judged from how far they moved since `start`. It takes a rare or skewed column.
    """
    last, first, final = solution.point, start.curvature, solution.point.curvature
    if tolerance <= _FINE_TOLERANCE or not _is_definite(first):
        return
    assert isinstance(first, Factored)
    assert isinstance(final, Factored)
    change = np.abs(_variances(first) / _variances(final) - 1).max() / 2
    step = np.abs(solution.coef - last.coef).max()
    if change * step > _MOST_ERROR_DRIFT * np.abs(last.coef - start.coef).max():
        point = objective.evaluate(solution.coef, "expected")
        solution.point = point if _is_definite(point.curvature) else last


def _variances(curvature: Factored) -> Floats:
    root, own = curvature.root.root, curvature.root.own
    return np.asarray(np.einsum("ij,ij->j", root, root) + (0 if own is None else own))


def descend(
    objective: Objective,
    point: Point,
    scale: float,
    tolerance: float,
    max_iter: int,
    held: Floats | None = None,
) -> Solution:
    """As `minimise`, where the curvature is only a guide, or `sum(held * coef)` must not change.

    It ends when the Newton decrement is under `tolerance` times the root of `scale`.
    """
    history: list[tuple[Floats, Floats]] = []
    decrement = math.inf
    for iteration in range(1, max_iter + 1):
        if not _is_definite(point.curvature):
            return Solution(point.coef, point, "stalled", decrement, iteration)
        step = _corrected_step(partial(_solve_holding, point, held), history, point.descent)
        slope, length, _ = _measure(point.coef, point.descent, step)
        decrement, previous = math.sqrt(max(slope, 0.0) / scale), decrement
        if decrement <= tolerance or previous <= decrement <= TOLERANCE:  # rounding has taken over
            return Solution(point.coef + step, point, "converged", decrement, iteration)
        share = min(_LONGEST_STEP / 4 / length, 1.0) if objective.loss.unit else 1.0
        found = _search_line(
            objective, point, share * step, share * slope, decrement, "expected", "expected"
        )
        if found is None:
            return Solution(point.coef, point, "stalled", decrement, iteration)
        history.append((found.coef - point.coef, point.descent - found.descent))
        point, history = found, history[-_REMEMBERED_STEPS:]
    return Solution(point.coef, point, "exhausted", decrement, max_iter)


def _solve_holding(point: Point, held: Floats | None, descent: Floats) -> Floats:
    assert point.curvature is not None
    step = point.curvature.solve(descent, 0.0)
    if held is None:
        return step
    response = point.curvature.solve(held, 0.0)
    return step - response * float(np.sum(held * step) / np.sum(held * response))


def _finish(
    objective: Objective, point: Point, step: Floats, decrement: float, iteration: int
) -> Solution:
    if objective.loss.is_quadratic and objective.ridge is None:  # it matters to an exact fit
        point.totals = np.maximum(point.totals - (point.descent * step).sum(axis=1), 0)
    if not _is_definite(point.curvature):
        return Solution(point.coef, point, "stalled", decrement, iteration)
    return Solution(point.coef + step, point, "converged", decrement, iteration)


def _corrected_step(
    solve: Callable[[Floats], Floats], history: list[tuple[Floats, Floats]], descent: Floats
) -> Floats:
    """Newton's step, with BFGS updates for each (move, rise in gradient) since the Hessian."""
    if not history:
        return solve(descent)
    *earlier, (move, rise) = history
    bend = float((move * rise).sum())
    if not bend > 0:
        return _corrected_step(solve, earlier, descent)
    along = float((move * descent).sum()) / bend
    step = _corrected_step(solve, earlier, descent - along * rise)
    return step + (along - float((rise * step).sum()) / bend) * move


def _search_line(
    objective: Objective,
    start: Point,
    step: Floats,
    slope: float,
    decrement: float,
    information: Information | None,
    after_cut: Information | None,
) -> Point | None:
    """A lower point inside the domain, if there is one."""
    share = 1.0
    point = objective.evaluate(start.coef + step, information)
    while not _is_acceptable(start, point, step, share * slope, slope, decrement):
        # The minimum of the parabola through what is known, kept within bounds.
        rise = point.value - start.value + share * slope
        share *= min(max(share * slope / (2 * rise), 0.1), 0.5) if 0 < rise < math.inf else 0.3
        if share < _SHORTEST_STEP:
            return None
        point = objective.evaluate(start.coef + share * step)
    if share < 1 and after_cut and not objective.loss.is_quadratic:
        point = objective.evaluate(point.coef, after_cut)
    if point.information == "observed" and not _is_definite(point.curvature):
        point = objective.evaluate(point.coef, "expected")
    return point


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


def _solve_at_once(objective: Objective, point: Point, null_deviance: float) -> Solution | None:
    """Finish a quadratic problem from its normal equations, where they keep enough digits."""
    curvature = point.curvature
    if not (isinstance(curvature, Factored) and isinstance(curvature.matrix, np.ndarray)):
        return None
    coef, descent, totals = point.coef.copy(), point.descent.copy(), point.totals.copy()
    step, ridge = np.zeros(coef.shape), objective.ridge
    if ridge is not None:
        totals += (ridge.times(coef) * coef).sum(axis=1)
    shrinkage, slope = _advance(curvature.matrix, curvature.root.root, step, coef, descent, totals)
    value = 0.5 * objective.loss.deviance(totals)
    if ridge is not None and shrinkage > 0:
        penalised, totals = totals, totals - (ridge.times(coef) * coef).sum(axis=1)
        shrinkage *= (totals / penalised).min()
    if not curvature.root.worst <= _TRUSTED_AMPLIFICATION * shrinkage:
        return None
    reached = Point(coef, value, descent, totals, curvature, "expected")
    return Solution(coef, reached, "converged", math.sqrt(slope / (null_deviance or 1)), 1)


@summing_kernel
def _advance(
    matrix: Floats, root: Floats, step: Floats, coef: Floats, descent: Floats, totals: Floats
) -> tuple[float, float]:
    """Take Newton's step. Gives the least share of a sum of squares left, and the next slope."""
    apply_inverse(root, descent, step)
    shrinkage, slope = 1.0, 0.0
    for k in range(len(step)):
        before = totals[k]
        for i in range(len(matrix)):
            change = projection = 0.0
            for j in range(len(matrix)):
                change += matrix[i, j] * step[k, j]
            totals[k] -= step[k, i] * (2 * descent[k, i] - change)
            coef[k, i] += step[k, i]
            descent[k, i] -= change
            for j in range(i + 1):
                projection += root[i, j] * descent[k, j]
            slope += projection * projection
        shrinkage = min(shrinkage, totals[k] / before if before > 0 else 0.0)
    return shrinkage, slope
