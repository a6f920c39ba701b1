"""Solving with a large kernel matrix by iteration, where a few of its rows nearly span the rest."""

from collections.abc import Callable

import numpy as np
import scipy.linalg
from scipy.linalg.blas import dgemv, dsymv, dsyrk, dtrsm

from surefit._linalg.conjugate_gradients import conjugate_gradients
from surefit._types import Floats

_STRIDE = 12  # between landmarks
_ROWS_A_PRODUCT = 50  # factorising costs at least one product for each of so many rows
_LEAST_STEPS = 12
_MOST_RESIDUAL = 1e-11  # relative


def _preconditioner(matrix: Floats, ridge: float, steps: int) -> Callable[[Floats], Floats] | None:
    """The inverse of Nystroem's approximation plus the ridge, if so many steps should suffice."""
    landmarks, others = matrix[::_STRIDE], slice(_STRIDE // 2, None, _STRIDE)
    identity = np.eye(len(landmarks))
    corner = landmarks[:, ::_STRIDE] + 0.01 * ridge * identity
    root, failed = scipy.linalg.lapack.dpotrf(corner, lower=True)
    if failed:
        return None

    def features_of(rows: slice) -> Floats:
        return np.asarray(dtrsm(1.0, root, landmarks[:, rows].T, side=1, lower=True, trans_a=True))

    # The trace that the approximation misses bounds the condition number, once over the ridge.
    missed = _STRIDE * (matrix.diagonal()[others].sum() - np.square(features_of(others)).sum())
    if not missed < 2 * ridge * (steps - _LEAST_STEPS) ** 2:
        return None
    features = features_of(slice(None))
    small = dsyrk(1.0, features, trans=1, lower=True) + ridge * identity
    root, failed = scipy.linalg.lapack.dpotrf(small, lower=True)

    def by_woodbury(vector: Floats) -> Floats:
        along, _ = scipy.linalg.lapack.dpotrs(root, dgemv(1.0, features, vector, trans=1), True)
        return np.asarray(vector - dgemv(1.0, features, along))

    return None if failed else by_woodbury


def solve_by_landmarks(matrix: Floats, ridge: float, right: Floats) -> Floats | None:
    """With `matrix + ridge`, by conjugate gradients; None where factorising is the better way."""
    steps = len(matrix) // _ROWS_A_PRODUCT // right.shape[1]
    if steps <= _LEAST_STEPS or (precondition := _preconditioner(matrix, ridge, steps)) is None:
        return None

    def times(vector: Floats) -> Floats:
        return np.asarray(dsymv(1.0, matrix.T, vector) + ridge * vector)

    solved = np.empty(right.shape)
    for k, column in enumerate(right.T):
        solved[:, k] = conjugate_gradients(times, precondition, column, 1e-13, 3 * steps // 2)
        if not np.abs(times(solved[:, k]) - column).max() <= _MOST_RESIDUAL * np.abs(column).max():
            return None
    return solved
