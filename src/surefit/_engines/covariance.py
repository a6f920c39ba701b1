"""Covariances of the coefficients, worked out in the solver's well-conditioned basis."""

from collections.abc import Callable

import numpy as np

from surefit._design.design import Design, as_matrix
from surefit._design.sweep import NO_MATRIX, NO_ROWS, Batch, Plan, RowFunction, Rows
from surefit._engines.objective import Objective, join_blocks
from surefit._linalg.cholesky import InverseRoot
from surefit._runtime.blas import blas_for_order
from surefit._runtime.compiling import kernel
from surefit._types import Floats

# Takes coefficients, along the last axis, from the solver's basis to the user's columns.
ToUser = Callable[[Floats], Floats]


def inverse_root(objective: Objective, root: InverseRoot, to_user: ToUser) -> Floats:
    """R with R'R the inverse information of the user's coefficients."""
    order = len(root.root)
    return to_user(root.root.reshape(order, -1, objective.design.n_columns)).reshape(order, -1)


def sandwich(
    objective: Objective, coef: Floats, root: InverseRoot, to_user: ToUser, repeats: Floats | None
) -> Floats:
    """HC0: one matrix for each independent output, or one for coupled outputs together.

    A row that stands for `repeats` observations adds that many squared scores, not one large one.
    """
    scores = objective.row_results(coef)
    if repeats is not None:
        scores /= np.sqrt(repeats)
    groups = [scores] if objective.loss.n_grams > 1 else scores[:, None]
    meats = [_outer_products(objective.design, group) for group in groups]
    user_root = inverse_root(objective, root, to_user)
    with blas_for_order(len(root.root)):
        bread = root.root.T @ user_root
        return np.stack([bread.T @ meat @ bread for meat in meats])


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
