"""A quadratic model of the loss whose Hessian is held as a matrix."""

import numpy as np

from surefit._engines.paths.penalty import (
    GROUP,
    allowance,
    best_coordinate,
    best_group,
    group_length,
    group_violation,
    violation,
    worst_violation,
)
from surefit._engines.paths.support import (
    Support,
    step_on_support,
    subtract_multiple,
    updating_work,
)
from surefit._runtime.compiling import helper, kernel
from surefit._types import Floats

_MOST_EPOCHS = 200_000
_CALL_WORK = 2e8  # multiplications, after which Python gets to hear Ctrl-C
_MOST_CALLS = 2000


class GramModel:
    """The first `n_intercepts` variables are eliminated, which centres the others."""

    def __init__(self, hessian: Floats, n_intercepts: int, room: int = 0) -> None:
        self._n_intercepts, self.size = n_intercepts, n_intercepts
        corner = hessian[:n_intercepts, :n_intercepts]
        self._inverse = (
            np.linalg.pinv(corner, 1e-12, hermitian=True) if n_intercepts > 1 else 1 / corner
        )
        self.room = max(room, len(hessian))
        # An odd multiple of eight keeps rows aligned, and out of each other's cache sets.
        self._gram = np.empty((self.room, (self.room + 7) // 8 * 8 | 8))
        self._lean = np.empty((n_intercepts, self.room))  # of the intercepts, on each variable
        self._support, self._bounds = Support.empty(self.room), np.empty(0)
        self.extend(hessian[n_intercepts:])

    def extend(self, rows: Floats) -> None:
        """Add variables, given their rows of the Hessian."""
        first = self._n_intercepts
        old, new = self.size - first, rows.shape[1] - first
        self._lean[:, old:new] = self._inverse @ rows[:, :first].T
        self._gram[old:new, :new] = rows[:, first:] - rows[:, :first] @ self._lean[:, :new]
        self._gram[:old, old:new] = self._gram[old:new, :old].T
        self.size = rows.shape[1]

    def minimise(
        self, rules: Floats, alpha: float, tol: float, coef: Floats, descent: Floats
    ) -> tuple[Floats, Floats]:
        """The model's penalised minimum, and minus its gradient there."""
        first, target, slope = self._n_intercepts, coef.copy(), descent.copy()
        lean, rules = self._lean[:, : self.size - first], rules[first:]
        slope[first:] -= descent[:first] @ lean
        slope[:first] = 0
        if len(self._bounds) != len(rules):
            self._bounds = _group_curvatures(self._gram, rules)
        for _ in range(_MOST_CALLS):
            own = target[first:], slope[first:]
            if _descend(self._gram, self._support, rules, self._bounds, alpha, tol, *own):
                break
        target[:first] += self._inverse @ descent[:first] - lean @ (target[first:] - coef[first:])
        return target, slope


def _group_curvatures(gram: Floats, rules: Floats) -> Floats:
    """For each group, a multiple of its Hessian's diagonal that is at least the whole of it."""
    bounds, stop = np.maximum(gram.diagonal()[: len(rules)], 0), 0
    for start in np.flatnonzero(rules[:, GROUP] > 1).tolist():
        if start >= stop:
            own = slice(start, stop := start + int(rules[start, GROUP]))
            scale = np.sqrt(np.maximum(bounds[own], 1e-12 * bounds[own].max() + 1e-300))
            bounds[own] = scale**2 * np.linalg.eigvalsh(gram[own, own] / scale / scale[:, None])[-1]
    return bounds


@helper
def _epoch(
    gram: Floats,
    rules: Floats,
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
        if len(best) > 1:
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


@kernel
def _descend(
    gram: Floats,
    support: Support,
    rules: Floats,
    curvatures: Floats,
    alpha: float,
    tol: float,
    coef: Floats,
    descent: Floats,
) -> bool:
    """Coordinate descent, and a Newton step whenever the epochs have cost as much as it would.

    False if it paused before the end.
    """
    has_groups, work = False, 0.0
    for rule in rules:
        has_groups |= rule[GROUP] > 1
    for _ in range(_MOST_EPOCHS if has_groups else _MOST_EPOCHS // 100):
        if not has_groups and updating_work(support, rules, alpha, coef) <= support.credit[0]:
            step_on_support(support, gram, rules, alpha, coef, descent)
            support.credit[0] = 0.0
        if worst_violation(rules, alpha, tol, coef, descent) <= 1:
            return True
        if work > _CALL_WORK:
            return False
        n_moves = _epoch(gram, rules, curvatures, alpha, tol, coef, descent, support.spare[0])
        if not n_moves:
            return True
        work += n_moves * (len(coef) + 200.0)
        support.credit[0] += 4 * n_moves * (len(coef) + 200.0)
    return True
