"""A quadratic model of the loss whose Hessian is held as a matrix."""

import functools
from typing import NamedTuple

import numpy as np

from surefit._engines.paths.groups import newton_change
from surefit._engines.paths.penalty import (
    GROUP,
    Groups,
    allowance,
    best_coordinate,
    best_group,
    group_length,
    group_violation,
    violation,
    worst_violation,
)
from surefit._engines.paths.support import (
    IN_DESCENT,
    SINCE_STEP,
    Support,
    dot,
    step_on_support,
    subtract_multiple,
    update_support,
    updating_work,
)
from surefit._runtime.compiling import address_of, helper, inline, kernel
from surefit._types import Floats

_MOST_EPOCHS = 2000
CALL_WORK = 2e8  # multiplications, after which Python gets to hear Ctrl-C
_MOST_CALLS = 2000
_NEWTON_OVERHEAD = 5e5  # the work that the interpreter's part of a step on groups is worth


class Gram(NamedTuple):
    """A `GramModel`, as kernels take it. Its arrays may have room to spare."""

    centred: Floats  # the Hessian, with the intercepts eliminated
    lean: Floats  # of the intercepts, on each other variable
    inverse: Floats  # of the intercepts' own Hessian
    curvatures: Floats  # of each variable; in a group, enough to stand for the whole
    support: Support


class GramModel:
    """The first `n_intercepts` variables are eliminated, which centres the others."""

    def __init__(self, hessian: Floats, n_intercepts: int, room: int = 0) -> None:
        self._n_intercepts, self.size = n_intercepts, n_intercepts
        corner = hessian[:n_intercepts, :n_intercepts]
        inverse = np.linalg.pinv(corner, 1e-12, hermitian=True) if n_intercepts > 1 else 1 / corner
        self.room = room = max(room, len(hessian))
        # An odd multiple of eight keeps rows aligned, and out of each other's cache sets.
        centred, lean = np.empty((room, (room + 7) // 8 * 8 | 8)), np.empty((n_intercepts, room))
        inverse = np.ascontiguousarray(inverse, np.float64)
        self.gram = Gram(centred, lean, inverse, np.empty(room), Support.empty(room))
        self.extend(hessian[n_intercepts:])

    def extend(self, rows: Floats) -> None:
        """Add variables, given their rows of the Hessian."""
        first, (centred, lean, inverse, curvatures, _) = self._n_intercepts, self.gram
        old, new = self.size - first, rows.shape[1] - first
        lean[:, old:new] = inverse @ rows[:, :first].T
        _add_rows(np.ascontiguousarray(rows), lean, centred, curvatures)
        self.size, self._covers_groups = rows.shape[1], False

    def minimise(
        self, rules: Floats, groups: Groups, alpha: float, tol: float, coef: Floats, descent: Floats
    ) -> tuple[Floats, Floats]:
        """The model's penalised minimum, and minus its gradient there."""
        target, slope, work = coef.copy(), descent.copy(), CALL_WORK
        if groups := True if groups and rules[:, GROUP].max() > 1 else None:  # relaxing has none
            work = min(len(rules) ** 3 / 20 + _NEWTON_OVERHEAD, CALL_WORK)
            if not self._covers_groups:
                _cover_groups(self.gram, rules[self._n_intercepts :])
                self._covers_groups = True
        credit = 0.0
        for _ in range(_MOST_CALLS):
            descend(*self.gram, rules, groups, alpha, tol, work, target, slope)
            if self.gram.support.work[IN_DESCENT] < work:
                break
            credit += work
            if groups and credit >= len(rules) ** 3 / 20:
                self._step_on_groups(rules, alpha, target, slope)
                credit = 0.0
        return target, slope

    def _step_on_groups(self, rules: Floats, alpha: float, coef: Floats, descent: Floats) -> None:
        first, size = self._n_intercepts, self.size - self._n_intercepts
        centred = self.gram.centred[:size, :size]
        change = newton_change(centred, rules[first:], alpha, coef[first:], descent[first:])
        coef[first:] += change
        coef[:first] -= self.gram.lean[:, :size] @ change
        descent[first:] -= centred @ change


@kernel
def _add_rows(rows: Floats, lean: Floats, centred: Floats, curvatures: Floats) -> None:
    first = len(lean)
    new = rows.shape[1] - first
    old = new - len(rows)
    for v in range(old, new):
        own, source = centred[v, :new], rows[v - old, first:]
        for other in range(new):
            own[other] = source[other]
        for k in range(first):
            subtract_multiple(own, lean[k], rows[v - old, k])
        curvatures[v] = max(own[v], 0.0)
    for other in range(old):
        for v in range(old, new):
            centred[other, v] = centred[v, other]


def _cover_groups(gram: Gram, rules: Floats) -> None:
    """Give each group a multiple of its Hessian's diagonal that is at least the whole of it."""
    bounds, stop = gram.curvatures, 0
    for start in np.flatnonzero(rules[:, GROUP] > 1).tolist():
        if start >= stop:
            own = slice(start, stop := start + int(rules[start, GROUP]))
            block = gram.centred[own, own]
            diagonal = block.diagonal().clip(0)
            scale = np.sqrt(np.maximum(diagonal, 1e-12 * diagonal.max() + 1e-300))
            bounds[own] = scale**2 * np.linalg.eigvalsh(block / scale / scale[:, None])[-1]


@helper
def _epoch(
    gram: Floats,
    rules: Floats,
    groups: Groups,
    curvatures: Floats,
    alpha: float,
    tol: float,
    coef: Floats,
    descent: Floats,
    spare: Floats,
) -> int:
    """Move each variable or group in turn, and count the moves. A zero needs a clear reason."""
    n_moves, v = 0, 0
    while v < len(coef):
        rule, best = rules[v], spare[: int(rules[v, GROUP])]
        if groups is not None and len(best) > 1:
            moves = group_length(rules[v:], coef[v:], False) > 0
            moves = moves or group_violation(rules[v:], alpha, tol, coef[v:], descent[v:]) > 1
            if moves:
                best_group(rules[v:], alpha, coef[v:], descent[v:], curvatures[v:], best)
        else:
            moves = coef[v] != 0 or violation(rule, alpha, 0.0, descent[v]) > allowance(
                rule, alpha, tol
            )
            best[0] = best_coordinate(rule, alpha, coef[v], descent[v], curvatures[v])
        for k in range(len(best) if moves else 0):
            if best[k] != coef[v + k]:
                subtract_multiple(descent, gram[v + k], best[k] - coef[v + k])
                coef[v + k], n_moves = best[k], n_moves + 1
        v += len(best)
    return n_moves


@inline
def _shift_intercepts(lean: Floats, sign: float, coef: Floats) -> None:
    for k in range(len(lean)):
        coef[k] += sign * dot(coef[len(lean) :], lean[k])


@kernel
def descend(
    centred: Floats,
    lean: Floats,
    inverse: Floats,
    curvatures: Floats,
    support: Support,
    all_rules: Floats,
    groups: Groups,
    alpha: float,
    tol: float,
    most_work: float,
    all_coef: Floats,
    all_descent: Floats,
) -> None:
    """Coordinate descent, and a Newton step whenever the epochs have cost as much as it would.

    With groups, the caller takes that step. The support records the work, which reaches `most_work`
    only if it paused before the end.
    """
    first, work = len(lean), 0.0
    rules, coef, descent = all_rules[first:], all_coef[first:], all_descent[first:]
    _shift_intercepts(lean, 1.0, all_coef)
    for k in range(first):
        subtract_multiple(descent, lean[k], all_descent[k])
        subtract_multiple(all_coef[:first], inverse[k], -all_descent[k])
        all_descent[k] = 0.0
    for _ in range(_MOST_EPOCHS):
        if (
            groups is None
            and updating_work(support, rules, alpha, coef) <= support.work[SINCE_STEP]
        ):
            update_support(support, centred, rules, alpha, coef)
            step_on_support(support, centred, rules, alpha, coef, descent)
            support.work[SINCE_STEP] = 0.0
        if work >= most_work or worst_violation(rules, groups, alpha, tol, coef, descent) <= 1:
            break
        spare = support.spare[0]
        n_moves = _epoch(centred, rules, groups, curvatures, alpha, tol, coef, descent, spare)
        if not n_moves:
            break
        work += n_moves * (len(coef) + 200.0)
        support.work[SINCE_STEP] += 4 * n_moves * (len(coef) + 200.0)
    _shift_intercepts(lean, -1.0, all_coef)
    support.work[IN_DESCENT] = work


@functools.cache
def descent_address() -> int:
    """Of `descend` without groups. A kernel that named it would compile it all over again."""
    gram, vector = GramModel(np.ones((1, 1)), 1).gram, np.empty(1)
    return address_of(descend, *gram, np.empty((1, 1)), None, 0.0, 0.0, 0.0, vector, vector)
