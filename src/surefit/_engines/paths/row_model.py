"""A quadratic model of the loss whose Hessian is known only through the columns.

For one output it is `X' diag(curvature) X`. For classes, `curvature` is weight times probability,
and each row's mean change of predictor under those probabilities is taken off.
"""

import numpy as np

from surefit._engines.paths.columns import Columns, column_dot, entries_of, sum_of, weighted_sums
from surefit._engines.paths.penalty import (
    HIGH,
    L1,
    L2,
    LOW,
    SPREAD,
    allowance,
    best_coordinate,
    penalty_value,
    violation,
)
from surefit._linalg.conjugate_gradients import conjugate_gradients
from surefit._runtime.compiling import inline, kernel
from surefit._types import Floats, Integers

_CALL_WORK = 5e7  # entries, after which Python gets to hear Ctrl-C
_FIRST_EPOCHS, _MOST_ROUNDS = 12, 7  # each round doubles them, and ends with a leap
_DAMPING = 1e-10
_OVERSHOOT = 1.5

Rows = tuple[Floats, Floats, Floats, Floats]  # curvature, probability, residual, mean change


class RowModel:
    def __init__(self, curvature: Floats, probability: Floats, has_intercept: bool) -> None:
        """Both are (output, row). `probability` has no rows unless the outputs are classes."""
        self._curvature, self._probability = curvature, probability
        self._own = curvature * (1 - probability) if len(probability) else curvature
        # A single intercept follows every move, which centres the columns but keeps them sparse.
        self._total = float(curvature.sum()) if has_intercept and not len(probability) else 0.0
        self._sums = np.empty((0, 2))  # each variable's curvature, and its pull on the intercept

    def minimise(
        self,
        columns: Columns,
        outputs: Integers,
        rules: Floats,
        alpha: float,
        tol: float,
        coef: Floats,
        guess: Floats,
        scores: Floats,
    ) -> Floats:
        """The model's penalised minimum. `columns` and `outputs` have one for each variable."""
        known, self._sums = len(self._sums), np.resize(self._sums, (len(coef), 2))
        _fill_sums(columns, outputs, self._own, self._total, known, self._sums)
        target, rows = guess.copy(), self._rows(scores.copy())
        _shift(columns, outputs, guess - coef, rows)
        problem, done = (columns, outputs, rules, self._sums, self._total), 0
        most = int(_CALL_WORK / (columns.work * len(coef) + 1)) + 1
        for stop in _FIRST_EPOCHS << np.arange(_MOST_ROUNDS):
            while done < stop:
                count = int(min(most, stop - done))
                if _descend(*problem, alpha, tol, target, rows, done, count):
                    return self._with_intercept(target, rows)
                done += count
            self._leap(columns, outputs, rules, alpha, target, rows, done)
        return self._with_intercept(target, rows)

    def _rows(self, residual: Floats) -> Rows:
        mean = np.zeros(residual.shape[1] if len(self._probability) else 0)
        return self._curvature, self._probability, residual, mean

    def _with_intercept(self, coef: Floats, rows: Rows) -> Floats:
        if self._total:
            coef[0] += rows[2].sum() / self._total
        return coef

    def _leap(
        self,
        columns: Columns,
        outputs: Integers,
        rules: Floats,
        alpha: float,
        coef: Floats,
        rows: Rows,
        n_steps: int,
    ) -> None:
        """Conjugate gradients on the support, for the directions in which coordinates crawl."""

        def descent_of(own: Rows) -> Floats:
            descent = np.empty(len(coef))
            _fill_descent(columns, outputs, self._sums, own, descent)
            return descent

        def bend(change: Floats) -> Floats:
            own = self._rows(np.zeros(rows[2].shape))
            _shift(columns, outputs, change, own)
            return -descent_of(own)

        is_free = (
            ((coef != 0) | (rules[:, L1] == 0)) & (rules[:, LOW] < coef) & (coef < rules[:, HIGH])
        )
        is_free[: bool(self._total)] = False
        ridge, descent = alpha * rules[:, L2] * rules[:, SPREAD] ** 2, descent_of(rows)
        signs = np.sign(coef) * (rules[:, L1] > 0)
        pull = (descent - ridge * coef - alpha * rules[:, L1] * rules[:, SPREAD] * signs) * is_free
        ridge += _DAMPING * self._sums[:, 0]
        scale = np.divide(
            1, self._sums[:, 0] + ridge, np.zeros(len(coef)), where=is_free & (ridge > 0)
        )
        step = conjugate_gradients(
            lambda v: (bend(v) + ridge * v) * is_free, scale.__mul__, pull, 1e-6, 2 * n_steps
        )
        before = penalty_value(rules, None, alpha, coef)
        for share in 0.25 ** np.arange(8):
            trial = (coef + share * step).clip(rules[:, LOW], rules[:, HIGH])
            trial[trial * signs < 0] = 0
            change = trial - coef
            if (
                change @ (0.5 * bend(change) - descent) + penalty_value(rules, None, alpha, trial)
                <= before
            ):
                _shift(columns, outputs, change, rows)
                coef[:] = trial
                return


@kernel
def _fill_sums(
    columns: Columns, outputs: Integers, own: Floats, total: float, first: int, out: Floats
) -> None:
    for v in range(first, len(out)):
        linear, squares = weighted_sums(columns, v, own[outputs[v]])
        mean = linear / total if total else 0.0
        out[v, 0], out[v, 1] = max(squares - mean * linear, 1e-13 * squares), mean


@inline
def _add_weighted(columns: Columns, v: int, weight: Floats, times: float, target: Floats) -> None:
    place = columns.places[v]
    if place >= 0:
        values = columns.dense[place]
        for row in range(len(values)):
            target[row] += times * values[row] * weight[row]
    else:
        for entry in entries_of(columns, place):
            row = columns.rows[entry]
            target[row] += times * columns.values[entry] * weight[row]


@inline
def _move(columns: Columns, v: int, output: int, change: float, rows: Rows) -> None:
    curvature, probability, residual, mean = rows
    _add_weighted(columns, v, curvature[output], -change, residual[output])
    if len(mean):
        _add_weighted(columns, v, probability[output], change, mean)


@inline
def _descent(columns: Columns, v: int, output: int, rows: Rows) -> float:
    curvature, _, residual, mean = rows
    total, place = column_dot(columns, v, residual[output]), columns.places[v]
    if len(mean) and place >= 0:
        for row in range(len(mean)):
            total += columns.dense[place, row] * curvature[output, row] * mean[row]
    elif len(mean):
        for entry in entries_of(columns, place):
            total += (
                columns.values[entry]
                * curvature[output, columns.rows[entry]]
                * mean[columns.rows[entry]]
            )
    return total


@kernel
def _fill_descent(
    columns: Columns, outputs: Integers, sums: Floats, rows: Rows, out: Floats
) -> None:
    level = sum_of(rows[2][0])
    for v in range(len(out)):
        out[v] = _descent(columns, v, outputs[v], rows) - sums[v, 1] * level


@kernel
def _shift(columns: Columns, outputs: Integers, changes: Floats, rows: Rows) -> None:
    for v in range(len(changes)):
        if changes[v] != 0:
            _move(columns, v, outputs[v], changes[v], rows)


@kernel
def _descend(
    columns: Columns,
    outputs: Integers,
    rules: Floats,
    sums: Floats,
    total: float,
    alpha: float,
    tol: float,
    coef: Floats,
    rows: Rows,
    first: int,
    count: int,
) -> bool:
    """Coordinate descent. Once it proves slow, it overshoots, which any factor below 2 may."""
    level = sum_of(rows[2][0]) if total else 0.0
    for epoch in range(first, first + count):
        is_settled, reach = True, 1.0 if epoch < 3 else _OVERSHOOT
        for v in range(1 if total else 0, len(coef)):
            rule, descent = rules[v], _descent(columns, v, outputs[v], rows) - sums[v, 1] * level
            is_wrong = violation(rule, alpha, coef[v], descent) > allowance(rule, alpha, tol)
            is_settled &= not is_wrong
            if is_wrong or coef[v] != 0:
                best = best_coordinate(rule, alpha, coef[v], descent, sums[v, 0] / reach)
                _move(columns, v, outputs[v], best - coef[v], rows)
                level -= (best - coef[v]) * sums[v, 1] * total
                coef[v] = best
        if is_settled:
            return True
    return False
