"""The support vector dual of any size, as a series of working sets.

Each round solves the rows that violate optimality most, and then updates the others' gradients in
one threaded kernel product. Rows that look settled are shrunk away, and checked again at the end.
"""

import math
from typing import NamedTuple

import numpy as np

from surefit._engines.distances.points import Points
from surefit._engines.kernels.matrices import Similarity
from surefit._engines.kernels.smo import (
    COEF,
    DIAGONAL,
    GRADIENT,
    HIGH,
    LOW,
    WorkingSet,
    computes_lazily,
)
from surefit._runtime.progress import report
from surefit._types import Floats, Integers
from surefit.errors import DataError

_WORKING_ROWS = 1024
_MOST_WHOLE_ROWS = 2048  # up to here, one working set of every row is quicker
_MOST_POLISHED_ROWS = 100  # up to here, the last digits cost next to nothing
_ROUND_PROGRESS = 0.3  # a round cuts its own violation to this share
_LEAST_SHRUNK_SHARE = 0.2
_LEAST_SHRUNK_ROWS = 300
_MOST_VISITS = 50  # to each row, before a problem counts as hard and gets the whole cache
_STEPS_PER_ROW = 4  # in one round


class Limits(NamedTuple):
    tol: float
    most_steps: int
    cache_bytes: float
    shrinking: bool


class Dual(NamedTuple):
    coef: Floats  # y * alpha
    intercept: float
    objective: float
    squared_norm: float  # of the normal vector
    violation: float
    steps: int


class _Shrunk(NamedTuple):
    rows: Integers
    others: Integers  # those that stayed
    coef: Floats  # theirs, at the time


def _pulls(fields: Floats) -> tuple[Floats, Floats]:
    """The gradients of rows that can rise, and those of rows that can fall, negated."""
    coef, gradient = fields[COEF], fields[GRADIENT]
    return (
        np.where(coef < fields[HIGH], gradient, -np.inf),
        np.where(coef > fields[LOW], -gradient, -np.inf),
    )


class _Solver:
    def __init__(
        self, similarity: Similarity, points: Points, positions: Integers, fields: Floats,
        limits: Limits,
    ) -> None:  # fmt: skip
        self.similarity, self.points, self.positions = similarity, points, positions
        self.fields, self.limits, self.steps = fields, limits, 0
        self.most_rows = max(math.isqrt(int(limits.cache_bytes) // 8), 16)
        self.active: Integers = np.arange(len(positions))
        self.active_points = points
        self.shrunk: list[_Shrunk] = []

    def _add_changes(self, rows: Integers, points: Points, changed: Integers, by: Floats) -> None:
        changed, by = changed[by != 0], by[by != 0]
        if len(changed):
            columns = self.similarity.at(self.points[changed], self.positions[changed])
            self.fields[GRADIENT, rows] -= columns.product(points, by[None])[:, 0]

    def _optimise(self, rows: Integers, tol: float, most_steps: float) -> bool:
        """Whether it could take a step."""
        is_all, before = len(rows) == len(self.active), self.fields[:, rows]
        points = self.active_points if is_all else self.points[rows]
        task = WorkingSet.of(self.similarity, points, self.positions[rows], before)
        steps = task.solve(tol, int(min(most_steps, self.limits.most_steps - self.steps)))
        if len(self.positions) <= _MOST_POLISHED_ROWS and steps < self.limits.most_steps:
            task.solve(1e-13, 100 * len(rows))
        self.steps += steps
        self.fields[COEF, rows] = coef = task.state[COEF, : len(rows)]
        if is_all:
            self.fields[GRADIENT, rows] = task.state[GRADIENT, : len(rows)]
        else:
            self._add_changes(self.active, self.active_points, rows, coef - before[COEF])
        return steps > 0

    def _shrink(self, keep: Integers) -> None:
        kept = self.active[keep]
        self.shrunk.append(_Shrunk(self.active[~keep], kept, self.fields[COEF, kept]))
        self.active, self.active_points = kept, self.points[kept]

    def _restore(self) -> None:
        for rows, others, coef in self.shrunk:
            self._add_changes(rows, self.points[rows], others, self.fields[COEF, others] - coef)
        self.active, self.active_points = np.arange(len(self.positions)), self.points
        self.shrunk = []

    def _choose(self, rising: Floats, falling: Floats, last: Integers, size: int) -> Integers:
        """The last round's free rows, up to half, and the worst violators in each direction."""
        chosen = np.zeros(len(self.positions), bool)
        coef, _, low, high, _ = self.fields[:, last]
        free = last[(low < coef) & (coef < high)]
        chosen[free[:: -(-2 * len(free) // size) or 1]] = True
        chosen = chosen[self.active]
        count = (size - np.count_nonzero(chosen)) // 2
        for pull in (rising, falling):
            chosen[np.argpartition(np.where(chosen, np.inf, -pull), count)[:count]] = True
        return self.active[chosen]

    def run(self) -> None:
        tol, whole = self.limits.tol, min(_MOST_WHOLE_ROWS, self.most_rows)
        size, visited, rows = min(_WORKING_ROWS, whole), 0, self.active[:0]
        if not (is_cheap := computes_lazily(self.similarity, self.points)):
            whole = self.most_rows
        while self.steps < self.limits.most_steps:
            rising, falling = _pulls(self.fields[:, self.active] if self.shrunk else self.fields)
            top, bottom = rising.max(), falling.max()
            if not top + bottom > tol:
                if not self.shrunk:
                    return
                self._restore()
                continue
            report("violation {:.2g}, {:,} rows active", top + bottom, len(self.active))
            keep = (rising >= -bottom) | (falling >= -top)
            if self.limits.shrinking and visited and keep.mean() < 1 - _LEAST_SHRUNK_SHARE:
                self._shrink(keep)
                rising, falling = rising[keep], falling[keep]
            if visited > _MOST_VISITS * len(self.positions):
                whole = self.most_rows
            if len(self.active) <= whole:
                # Pause now and then, if a smaller working set would repay computing its rows again.
                pauses = (
                    self.limits.shrinking and is_cheap and len(self.active) > _LEAST_SHRUNK_ROWS
                )
                moved = self._optimise(
                    self.active, tol, _STEPS_PER_ROW * len(self.active) if pauses else math.inf
                )
            else:
                rows = self._choose(rising, falling, rows, size)
                goal = max(tol / 2, _ROUND_PROGRESS * (top + bottom))
                moved = self._optimise(rows, goal, _STEPS_PER_ROW * size)
            visited += size
            if not moved:
                break
        self._restore()


def solve_dual(
    similarity: Similarity, points: Points, positions: Integers, signs: Floats, costs: Floats,
    limits: Limits,
) -> Dual:  # fmt: skip
    """`signs` are 1 or -1, and `costs` bound each row's alpha."""
    fields = np.zeros((5, len(signs)))
    fields[GRADIENT], fields[DIAGONAL] = signs, similarity.diagonal(points, positions)
    fields[LOW], fields[HIGH] = np.minimum(signs * costs, 0), np.maximum(signs * costs, 0)
    if not np.isfinite(fields[DIAGONAL]).all():
        raise DataError("The kernel overflows on these rows. Lower its gamma or its degree.")
    solver = _Solver(similarity, points, positions, fields, limits)
    solver.run()
    coef, gradient, (rising, falling) = fields[COEF], fields[GRADIENT], _pulls(fields)
    top, bottom, free = rising.max(), falling.max(), np.isfinite(rising + falling)
    intercept = gradient[free].mean() if free.any() else (top - bottom) / 2
    squared_norm = max(float(np.sum(coef * (signs - gradient))), 0.0)
    objective = float(np.abs(coef).sum()) - squared_norm / 2
    return Dual(coef, float(intercept), objective, squared_norm, max(top + bottom, 0), solver.steps)
