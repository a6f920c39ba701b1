"""Sequential minimal optimisation of the support vector dual, on one working set.

With `coef = y * alpha`, it maximises `y.coef - coef.K.coef / 2` within a box, keeping the sum of
`coef` fixed. The *gradient* is `y - K.coef`. Pairs are chosen by their second-order gain.
"""

from dataclasses import dataclass

import numpy as np

from surefit._data.memory import aligned
from surefit._engines.distances.points import Panels, Points, Rows, is_sparse, whole_steps
from surefit._engines.kernels.matrices import Compiled, Similarity
from surefit._engines.kernels.program import Runnable, evaluate_strip, new_workspace
from surefit._runtime.compiling import helper, inline, kernel
from surefit._runtime.intrinsics import LANES, broadcast, fma, greater, load, store, where_less
from surefit._runtime.pinned import Pinned
from surefit._runtime.turns import stepping_aside
from surefit._types import Floats, Integers

COEF, GRADIENT, LOW, HIGH, DIAGONAL = range(5)
_RISING, _FALLING = 5, 6  # 0 where the coefficient can move that way, else minus infinity
_MOST_LAZY_COLUMNS = 96  # wider points make single rows wait on memory
_STEP_WORK = 100_000_000  # between chances for Ctrl-C


def computes_lazily(similarity: Similarity, points: Points) -> bool:
    """Whether rows of the kernel matrix are best computed as they are needed."""
    return isinstance(similarity, Compiled) and (
        is_sparse(points) or points.shape[1] <= _MOST_LAZY_COLUMNS
    )


@dataclass(frozen=True)
class WorkingSet(Pinned):
    state: Floats  # (field, row), padded with rows that cannot move
    cache: Floats  # rows of the kernel matrix
    slots: Integers  # each row's place in the cache, or -1; then the number in use
    program: Runnable
    rows: Rows
    panels: Panels
    work: Floats
    least_curvature: float
    spare: Floats

    @classmethod
    def of(
        cls, similarity: Similarity, points: Points, positions: Integers, fields: Floats
    ) -> "WorkingSet":
        """`fields` has the rows `COEF` to `DIAGONAL`."""
        count = len(positions)
        state, cache = aligned((7, whole_steps(count))), aligned((count, whole_steps(count)))
        state.fill(0.0)
        state[:_RISING, :count] = fields
        if computes_lazily(similarity, points):
            assert isinstance(similarity, Compiled)
            program, slots = similarity.program, np.full(count + 1, -1)
            slots[count] = 0
        else:
            similarity.at(points, positions).fill_square(cache)
            cache[:, count:] = 0.0
            program, slots, points = np.empty((0, 0)), np.arange(count + 1), np.empty((0, 0))
        panels, floor = Panels.of(points), max(1e-14 * float(fields[DIAGONAL].max()), 1e-300)
        runnable = Runnable.of(program, panels)
        work, spare = new_workspace(panels), np.empty((3, LANES))
        return cls(state, cache, slots, runnable, Rows.of(points), panels, work, floor, spare)

    def solve(self, tol: float, most_steps: int) -> int:
        """Step until no pair violates optimality by `tol`. Gives the number of steps."""
        steps = 0
        while steps < most_steps:
            allowed = min(most_steps - steps, _STEP_WORK // len(self.slots))
            with stepping_aside():
                steps += (taken := _solve(self, tol, allowed))
            if taken < allowed:
                break
        return steps


@helper
def _slot(task: WorkingSet, row: int) -> int:
    slots, panels = task.slots, task.panels
    if slots[row] < 0:
        slots[row] = slots[-1]
        slots[-1] += 1
        for start in range(0, panels.count, panels.strip):
            evaluate_strip(task.program, task.rows, row, 1, panels, start, task.work)
            target, values = task.cache[slots[row], start : start + panels.strip], task.work[0, 0]
            for k in range(len(target)):
                target[k] = values[k]
    return int(slots[row])


@inline
def _mark(state: Floats, row: int) -> None:
    state[_RISING, row] = 0.0 if state[COEF, row] < state[HIGH, row] else -np.inf
    state[_FALLING, row] = 0.0 if state[COEF, row] > state[LOW, row] else -np.inf


@helper
def _best_lane(spare: Floats) -> int:
    """Given each lane's best value and where its vector started, the best row."""
    lane = 0
    for k in range(1, LANES):
        lane = k if spare[0, k] > spare[0, lane] else lane
    return int(spare[1, lane]) + lane


@helper
def _move(task: WorkingSet, step: float, first: Floats, second: Floats) -> tuple[int, float]:
    """Update the gradient. Gives the row that most wants to rise, and the worst violation."""
    state, spare, length = task.state, task.spare, broadcast(step)
    top = bottom = broadcast(-np.inf)
    place = start = broadcast(0.0)
    for k in range(0, state.shape[1], LANES):
        gradient = fma(length, load(second, (k,)) - load(first, (k,)), load(state, (GRADIENT, k)))
        store(state, (GRADIENT, k), gradient)
        rising = gradient + load(state, (_RISING, k))
        place, top = where_less(top, rising, start, place), greater(rising, top)
        bottom = greater(load(state, (_FALLING, k)) - gradient, bottom)
        start += broadcast(LANES)
    store(spare, (0, 0), top)
    store(spare, (1, 0), place)
    store(spare, (2, 0), bottom)
    row, lowest = _best_lane(spare), -np.inf
    for lane in range(LANES):
        lowest = max(lowest, spare[2, lane])
    return row, spare[0, row % LANES] + lowest


@helper
def _partner(task: WorkingSet, row: int, values: Floats) -> int:
    """The row whose fall, as `row` rises, would gain the most."""
    state, floor = task.state, broadcast(task.least_curvature)
    gradient, own = broadcast(state[GRADIENT, row]), broadcast(state[DIAGONAL, row])
    best = place = start = zero = broadcast(0.0)
    for k in range(0, state.shape[1], LANES):
        slope = greater(gradient - load(state, (GRADIENT, k)) + load(state, (_FALLING, k)), zero)
        curvature = fma(broadcast(-2.0), load(values, (k,)), own + load(state, (DIAGONAL, k)))
        gain = slope * slope / greater(curvature, floor)
        place, best = where_less(best, gain, start, place), greater(gain, best)
        start += broadcast(LANES)
    store(task.spare, (0, 0), best)
    store(task.spare, (1, 0), place)
    return _best_lane(task.spare)


@kernel
def _solve(task: WorkingSet, tol: float, most_steps: int) -> int:
    state, coef = task.state, task.state[COEF]
    for row in range(state.shape[1]):
        _mark(state, row)
    i, violation = _move(task, 0.0, coef, coef)
    for steps in range(most_steps):
        if not violation > tol:
            return steps
        first = task.cache[_slot(task, i)]
        j = _partner(task, i, first)
        curvature = max(
            state[DIAGONAL, i] + state[DIAGONAL, j] - 2 * first[j], task.least_curvature
        )
        above, below = state[HIGH, i] - coef[i], coef[j] - state[LOW, j]
        step = min((state[GRADIENT, i] - state[GRADIENT, j]) / curvature, above, below)
        if not step > 0:
            return steps
        # Within rounding of a bound is at it, or the row would count as free.
        coef[i] = state[HIGH, i] if step >= above * (1 - 1e-12) else coef[i] + step
        coef[j] = state[LOW, j] if step >= below * (1 - 1e-12) else coef[j] - step
        _mark(state, i)
        _mark(state, j)
        i, violation = _move(task, step, first, task.cache[_slot(task, j)])
    return most_steps
