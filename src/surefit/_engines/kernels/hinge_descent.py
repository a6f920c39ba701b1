"""Dual coordinate descent for linear support vector machines on sparse or wide rows.

The free intercept is the multiplier of the constraint that both classes' alphas have one total.
Within a pass it acts as a lightly penalised column, and each pass moves that penalty's centre.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from surefit._engines.distances.points import Rows, add_sparse_row, sparse_dot, squared_norms
from surefit._engines.kernels.hinge import Hinge, Plane
from surefit._runtime.compiling import helper, inline, kernel
from surefit._runtime.intrinsics import prefetch, start_of
from surefit._runtime.pinned import Pinned
from surefit._runtime.progress import report
from surefit._types import Floats, Integers

_ALPHA, _SIGN, _UPPER, _RIDGE, _CURVATURE = range(5)
_BIAS_SHARE = 0.01  # the intercept's column, squared, as a share of the mean squared row
_AHEAD = 4
_CACHED_ENTRIES = 100_000
_OVERSHOOT = 1.2  # going a little past each row's own optimum saves about a tenth of the passes
_ENTRIES_PER_CALL = 30_000_000


@dataclass(frozen=True)
class _Descent(Pinned):
    rows: Rows
    state: Floats  # (row, field)
    coef: Floats
    bias: float
    scalars: Floats  # the intercept, the sum of sign * alpha, the worst violation, the objective
    order: Integers  # the active rows come first
    counters: Integers  # how many are active, and the state of the shuffle


@inline
def _fetch(task: _Descent, later: int, sooner: int) -> None:
    rows = task.rows
    prefetch(start_of(rows.starts) + 8 * later)
    prefetch(start_of(task.state[later]))
    start, stop = rows.starts[sooner], min(rows.starts[sooner + 1], rows.starts[sooner] + 256)
    for entry in range(start, stop + 15, 16):
        prefetch(start_of(rows.columns) + 4 * entry)
        prefetch(start_of(rows.values) + 8 * entry)
        prefetch(start_of(rows.values) + 8 * entry + 64)


@helper
def _shuffle(order: Integers, counters: Integers) -> None:
    seed = np.uint64(counters[1])
    for k in range(1, counters[0]):
        seed = seed * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
        other = ((seed >> np.uint64(32)) * np.uint64(k + 1)) >> np.uint64(32)
        order[k], order[other] = order[other], order[k]
    counters[1] = seed


@helper
def _pass(task: _Descent) -> float:
    """Visit the active rows. Gives their share of the duality gap, as they found it."""
    order, count, kept = task.order, task.counters[0], 0
    intercept, excess, settled = task.scalars[0], task.scalars[1], task.scalars[2]
    gap, worst, gain = 0.0, 0.0, 0.0
    for place in range(count):
        if len(task.rows.values) > _CACHED_ENTRIES and place + 2 * _AHEAD < count:
            _fetch(task, order[place + 2 * _AHEAD], order[place + _AHEAD])
        row = order[place]
        state = task.state[row]
        alpha, sign, upper, ridge = state[_ALPHA], state[_SIGN], state[_UPPER], state[_RIDGE]
        slope = 1 - sign * (sparse_dot(task.rows, row, task.coef) + intercept) - ridge * alpha
        if (alpha == 0 and slope < -settled) or (alpha == upper and slope > settled):
            continue
        order[place], order[kept] = order[kept], row
        kept += 1
        state[_ALPHA] = min(max(alpha + _OVERSHOOT * slope / state[_CURVATURE], 0.0), upper)
        if state[_ALPHA] != alpha:
            change = sign * (state[_ALPHA] - alpha)
            add_sparse_row(task.rows, row, change, task.coef)
            intercept, excess = intercept + task.bias * change, excess + change
            worst = max(worst, abs(slope))
            gain += change * (sign * slope - change * state[_CURVATURE] / 2)
            if ridge:
                gap += slope * slope / (2 * ridge)
            else:
                gap += slope * (upper - alpha if slope > 0 else -alpha)
    task.counters[0] = kept
    task.scalars[0] = intercept + task.bias * excess
    task.scalars[1], task.scalars[2] = excess, worst
    task.scalars[3] += gain - task.bias * excess * excess
    return gap


@kernel
def _descend(task: _Descent, tol: float, most_passes: int) -> int:
    for passes in range(1, most_passes + 1):
        _shuffle(task.order, task.counters)
        if _pass(task) <= tol * task.scalars[3]:
            return passes
    return most_passes


@kernel
def _exchange(task: _Descent, changes: Floats, pull: Floats, scores: Floats) -> None:
    """`pull += changes @ X` and `scores = X @ coef`, in one pass."""
    for row in range(len(scores)):
        scores[row] = sparse_dot(task.rows, row, task.coef)
        if changes[row]:
            add_sparse_row(task.rows, row, changes[row], pull)


def _prepare(points: Any, problem: Hinge) -> _Descent:
    rows, (count, width) = Rows.of(points), points.shape
    state, norms = np.zeros((count, 5)), squared_norms(points)
    state[:, _SIGN], state[:, _UPPER] = problem.signs, np.inf
    if problem.is_squared:
        state[:, _RIDGE] = 0.5 / problem.costs
    else:
        state[:, _UPPER] = problem.costs
    norms += state[:, _RIDGE]
    bias = max(_BIAS_SHARE, 4 / count) * float(norms.mean() or 1.0) * problem.has_intercept
    state[:, _CURVATURE] = np.maximum(norms + bias, 1e-300)
    scalars, counters = np.array([0, 0, np.inf, 0]), np.array([count, 0])
    return _Descent(rows, state, np.zeros(width), bias, scalars, np.arange(count), counters)


def solve_by_descent(points: Any, problem: Hinge, tol: float, most_passes: int) -> Plane:
    """`points` are sparse."""
    task, passes = _prepare(points, problem), 0
    scores = np.empty(len(task.order))
    while True:
        allowed = min(most_passes - passes, _ENTRIES_PER_CALL // (points.nnz + 1) + 10)
        passes += _descend(task, tol, allowed)
        alpha, intercept = problem.balanced(task.state[:, _ALPHA]), float(task.scalars[0])
        pull = task.coef.copy()
        _exchange(task, problem.signs * (alpha - task.state[:, _ALPHA]), pull, scores)
        slack = 1 - problem.signs * (scores + intercept)
        primal, dual = problem.primal(task.coef, slack), problem.dual(alpha, pull)
        gap = max(1 - dual / primal, 0.0)
        report("duality gap {:.2g}", gap)
        if gap <= tol or passes >= most_passes:
            return Plane(task.coef, intercept, alpha, dual, gap, passes)
        # Rows that were set aside come back unless they are still settled.
        own, margin = task.state[:, _ALPHA], task.scalars[2]
        settled = ((own == 0) & (slack < -margin)) | (
            (own == task.state[:, _UPPER]) & (slack > margin)
        )
        task.order[:], task.counters[0] = np.argsort(settled, kind="stable"), np.sum(~settled)
