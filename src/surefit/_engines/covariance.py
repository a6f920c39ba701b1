"""Covariances of the coefficients, worked out in the solver's well-conditioned basis."""

from collections.abc import Callable
from typing import Literal

import numpy as np

from surefit._design.design import Design, as_matrix
from surefit._design.sweep import NO_MATRIX, NO_ROWS, Batch, Plan, RowFunction, Rows
from surefit._engines.objective import Objective, join_blocks
from surefit._linalg.cholesky import InverseRoot
from surefit._runtime.blas import blas_for_order
from surefit._runtime.compiling import kernel
from surefit._runtime.messages import counted
from surefit._types import Floats
from surefit.errors import DataError, SurefitError

Sandwich = Literal["HC0", "HC1", "HC2", "HC3"]

_LEAST_ROOM = 1e-9  # of a leverage below 1

# Takes coefficients, along the last axis, from the solver's basis to the user's columns.
ToUser = Callable[[Floats], Floats]


def inverse_root(objective: Objective, root: InverseRoot, to_user: ToUser) -> Floats:
    """R with R'R the inverse information of the user's coefficients."""
    order = len(root.root)
    return to_user(root.root.reshape(order, -1, objective.design.n_columns)).reshape(order, -1)


def sandwich(
    objective: Objective,
    coef: Floats,
    root: InverseRoot,
    to_user: ToUser,
    kind: Sandwich,
    repeats: Floats | None,
) -> Floats:
    """One matrix for each independent output, or one for coupled outputs together.

    A row that stands for `repeats` observations adds that many squared scores, not one large one.
    """
    if kind in ("HC2", "HC3"):
        scores = _scores_over_leverage(objective, coef, root, repeats, 0.5 if kind == "HC2" else 1)
    else:
        scores = objective.row_results(coef)
    if repeats is not None:
        scores /= np.sqrt(repeats)
    if kind == "HC1":
        n = objective.design.n_rows if repeats is None else repeats.sum()
        scores *= np.sqrt(n / max(n - objective.design.n_columns, 1))
    groups = [scores] if objective.loss.n_grams > 1 else scores[:, None]
    meats = [_outer_products(objective.design, group) for group in groups]
    user_root = inverse_root(objective, root, to_user)
    with blas_for_order(len(root.root)):
        bread = root.root.T @ user_root
        return np.stack([bread.T @ meat @ bread for meat in meats])


def _scores_over_leverage(
    objective: Objective, coef: Floats, root: InverseRoot, repeats: Floats | None, power: float
) -> Floats:
    if objective.loss.n_grams > 1:
        raise SurefitError("HC2 and HC3 errors need one predictor a row. Use cov='HC1'.")
    results = objective.row_results(coef, n_states=1)
    lengths = np.empty((1, objective.design.n_rows))
    objective.design.sweep(_squared_lengths, NO_ROWS._replace(out=lengths), root.root, Plan())
    room = 1 - lengths[0] * results[-1] / (1 if repeats is None else repeats)
    if (exact := room < _LEAST_ROOM).any():
        raise DataError(
            f"HC2 and HC3 errors are undefined: {counted(int(exact.sum()), 'row')} would be fitted "
            "exactly whatever the response, as the only row of a level is. Merge rare levels, or "
            "use cov='HC1'."
        )
    return np.asarray(results[:-1] / room**power)


@RowFunction
@kernel
def _squared_lengths(rows: Rows, first: int, count: int, batch: Batch) -> None:
    out = rows.out[0, first:]
    for row in range(count):
        out[row] = 0.0
    for k in range(len(batch.eta)):
        for row in range(count):
            out[row] += batch.eta[k, row] * batch.eta[k, row]


def _outer_products(design: Design, scores: Floats) -> Floats:
    plan = Plan(n_grams=len(scores) * (len(scores) + 1) // 2)
    rows = NO_ROWS._replace(values=as_matrix(scores))
    return join_blocks(design.sweep(_score_products, rows, NO_MATRIX, plan).grams)


@RowFunction
@kernel
def _score_products(rows: Rows, first: int, count: int, batch: Batch) -> None:
    pair = 0
    for k in range(len(rows.values)):
        for other in range(k + 1):
            left, right = rows.values[k, first:], rows.values[other, first:]
            for row in range(count):
                batch.curvature[pair, row] = left[row] * right[row]
            pair += 1
