"""A Cholesky factorisation that passes over dependent columns and knows how many digits it kept."""

from typing import NamedTuple

import numpy as np
from scipy.linalg.blas import dsyrk, dtrmm

from surefit._runtime.blas import blas_for_order
from surefit._runtime.compiling import summing_kernel
from surefit._types import Floats, Mask

_LEAF_ORDER = 128


class InverseRoot(NamedTuple):
    """A lower triangular W with W'W the inverse of a symmetric matrix, over its kept columns.

    Columns are taken in order. The row and column of one that is passed over are zero.
    """

    root: Floats
    # For each column, the factor by which rounding in the matrix is magnified in its pivot.
    # Zero for a column that was passed over.
    amplification: Floats
    worst: float  # the largest amplification; infinite if a column was passed over

    @property
    def kept(self) -> Mask:
        return self.amplification > 0

    def solve(self, right_sides: Floats) -> Floats:
        """Solve for each row of `right_sides`."""
        solution = np.zeros(right_sides.shape)
        _apply_inverse(self.root, right_sides, solution)
        return solution


def factorise(matrix: Floats, least_pivot: float) -> InverseRoot:
    """Pass over each column whose pivot is under `least_pivot` times its diagonal entry."""
    order = len(matrix)
    root, amplification = np.zeros((order, order)), np.empty(order)
    diagonal = matrix.diagonal().copy()
    if order <= _LEAF_ORDER:
        _factorise_leaf(matrix, diagonal, least_pivot, root)
    else:
        with blas_for_order(order):
            _factorise_halves(matrix, diagonal, least_pivot, root)
    return InverseRoot(root, amplification, _amplify(root, diagonal, amplification))


def _factorise_halves(matrix: Floats, diagonal: Floats, least_pivot: float, root: Floats) -> None:
    if len(matrix) <= _LEAF_ORDER:
        leaf = np.zeros(matrix.shape)
        _factorise_leaf(np.ascontiguousarray(matrix), diagonal, least_pivot, leaf)
        root[:] = leaf
        return
    first, second = slice(len(matrix) // 2), slice(len(matrix) // 2, None)
    _factorise_halves(matrix[first, first], diagonal[first], least_pivot, root[first, first])
    # BLAS is column-major, so it works on transposes. Only lower triangles are read or written.
    upper = np.asfortranarray(root[first, first].T)
    explained = dtrmm(1.0, upper, matrix[second, first].T, trans_a=True)
    remainder = dsyrk(-1.0, explained, 1.0, matrix[second, second].T, trans=True).T
    _factorise_halves(remainder, diagonal[second], least_pivot, root[second, second])
    fitted = dtrmm(1.0, upper, explained, overwrite_b=True)
    root[second, first] = dtrmm(-1.0, root[second, second].T, fitted, side=1, overwrite_b=True).T


@summing_kernel
def _factorise_leaf(matrix: Floats, diagonal: Floats, least_pivot: float, root: Floats) -> None:
    for j in range(len(matrix)):
        pivot = matrix[j, j]
        for i in range(j):
            explained = 0.0
            for k in range(i + 1):
                explained += root[i, k] * matrix[j, k]
            pivot -= explained * explained
            for k in range(i + 1):
                root[j, k] -= explained * root[i, k]
        root[j, j] = 1.0
        scale = pivot**-0.5 if pivot > least_pivot * abs(diagonal[j]) else 0.0
        for k in range(j + 1):
            root[j, k] *= scale


@summing_kernel
def _amplify(root: Floats, diagonal: Floats, amplification: Floats) -> float:
    worst = 0.0
    for j in range(len(root)):
        total = 0.0
        for k in range(j + 1):
            total += root[j, k] * diagonal[k] * root[j, k]
        amplification[j] = total
        worst = max(worst, total if total > 0 else np.inf)
    return worst


@summing_kernel
def _apply_inverse(root: Floats, right_sides: Floats, solution: Floats) -> None:
    for j in range(len(root)):
        for side in range(len(right_sides)):
            projection = 0.0
            for k in range(j + 1):
                projection += root[j, k] * right_sides[side, k]
            for k in range(j + 1):
                solution[side, k] += projection * root[j, k]
