"""Profile-likelihood intervals: where the best loss with one coefficient held has risen enough."""

import math
from collections.abc import Iterator

import numpy as np

from surefit._engines.glm.newton import descend
from surefit._engines.glm.objective import Point
from surefit._engines.glm.optimum import Optimum
from surefit._runtime import progress
from surefit._runtime.threads import for_each
from surefit._types import Floats, Integers

_MOST_MOVES = 80
_MOST_INNER_STEPS = 200
_PRECISION = 1e-6  # in standard errors; the step after that squares it
_UNITS_AT_ONCE = 500


def profile_reaches(optimum: Optimum, wanted: Integers, rise: float) -> Floats:
    """(coefficient, side): how far each can move before the loss has risen by `rise`.

    NaN where the search fails, as it does if the family's range ends first.
    """
    best = optimum.objective.evaluate(optimum.coef, "expected")
    ends = [(held, side) for held in _functionals(optimum, wanted) for side in (-1, 1)]
    reaches: list[float] = []

    def keep(reach: float) -> None:
        reaches.append(reach)
        progress.report("limit {} of {}", len(reaches), len(ends))

    for_each(lambda end: end[1] * _reach(optimum, best, end[1] * end[0], rise), ends, keep)
    return np.reshape(reaches, (-1, 2))


def _functionals(optimum: Optimum, wanted: Integers) -> Floats:
    """Each wanted user's coefficient as a linear function of the solver's."""
    order = optimum.coef.size

    def images() -> Iterator[Floats]:
        for start in range(0, order, _UNITS_AT_ONCE):
            units = np.eye(min(_UNITS_AT_ONCE, order - start), order, start)
            yield optimum.rows_to_user(units)[:, wanted]

    return np.ascontiguousarray(np.vstack([*images()]).T).reshape(-1, *optimum.coef.shape)


def _tangent(point: Point, held: Floats) -> tuple[Floats, float]:
    """How the best coefficients move for a unit rise in the held one, and its variance."""
    assert point.curvature is not None
    response = point.curvature.solve(held, 0.0)
    variance = float(np.sum(held * response))
    return response / variance, variance


def _reach(optimum: Optimum, best: Point, held: Floats, rise: float) -> float:
    """Newton's method, in a bracket, on the root of the rise: that is nearly a straight line."""
    objective, target = optimum.objective, math.sqrt(2 * rise)
    error = math.sqrt(_tangent(best, held)[1])
    point, position, low, high, move = best, 0.0, 0.0, math.inf, target * error
    for _ in range(_MOST_MOVES):
        trial = objective.evaluate(point.coef + move * _tangent(point, held)[0], "expected")
        # Far above the target, the tangent was a poor guide, or the move was much too long.
        if not trial.value - max(point.value, best.value) < 50 * rise:
            move /= 3
            continue
        solution = descend(objective, trial, 2 * rise, _PRECISION, _MOST_INNER_STEPS, held)
        if solution.status != "converged":
            move /= 3
            continue
        point, position = solution.point, position + move
        root = math.sqrt(max(2 * (point.value - best.value), 0.0))
        slope = -float(np.sum(point.descent * _tangent(point, held)[0]))
        low, high = (position, high) if root < target else (low, position)
        move = min((target - root) * root / slope, 2 * position) if slope > 0 else 2 * position
        if abs(move) < _PRECISION * error:
            return position + move
        if not low < position + move < high:
            move = (low + min(high, 3 * position)) / 2 - position
    return math.nan
