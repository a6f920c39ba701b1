"""A Cholesky factorisation that passes over dependent columns and knows how many digits it kept."""

from typing import Any, NamedTuple, Self

import numpy as np
import scipy.sparse
from scipy.linalg.blas import dsyrk, dtrmm

from surefit._linalg.bordered import Bordered, Symmetric, block_of
from surefit._linalg.products import sparse_if_it_pays, times
from surefit._runtime.blas import blas_for_order
from surefit._runtime.compiling import summing_kernel
from surefit._types import Floats, Integers, Mask

_LEAF_ORDER = 128
_LEAST_TRIANGULAR_SIDES = 32
_LEAST_NORMAL = 1e-290  # a smaller pivot has no inverse


class InverseRoot(NamedTuple):
    """A lower triangular W with W'W the inverse of a symmetric matrix, over its kept columns.

    Columns are taken in order. The row and column of one that is passed over are zero.

    The levels of a `Bordered` matrix are taken first. W then has a row for each core column only,
    and the inverse is `W'W + diag(own)`.
    """

    root: Floats
    # For each column, the factor by which rounding in the matrix is magnified in its pivot.
    # Zero for a column that was passed over.
    amplification: Floats
    worst: float  # the largest amplification; infinite if a column was passed over
    own: Floats | None = None
    core: Integers | None = None
    # W as a triangle times a sparse matrix, if the core holds a second large factor.
    parts: tuple[Floats, Any] | None = None

    @property
    def kept(self) -> Mask:
        return self.amplification > 0

    def solve(self, right_sides: Floats) -> Floats:
        """Solve for each row of `right_sides`."""
        if self.own is not None:
            return self.solve_many(right_sides)
        solution = np.zeros(right_sides.shape)
        apply_inverse(self.root, right_sides, solution)
        return solution

    def solve_many(self, right_sides: Floats) -> Floats:
        """The same by BLAS, which costs more to start."""
        solution = self.solve_core(right_sides)
        if self.own is not None:
            solution += right_sides * self.own
        return solution

    def solve_core(self, right_sides: Floats) -> Floats:
        """`right_sides @ W'W`."""
        if self.parts is None:
            with blas_for_order(len(self.root)):
                return np.asarray((right_sides @ self.root.T) @ self.root)
        inner, within = self.parts
        solved = times(right_sides, within.T)
        with blas_for_order(len(inner)):
            if len(solved) < _LEAST_TRIANGULAR_SIDES:
                solved = (solved @ inner.T) @ inner
            else:
                halfway = dtrmm(1.0, inner.T, solved.T, trans_a=True, overwrite_b=True)
                solved = dtrmm(1.0, inner.T, halfway, overwrite_b=True).T
        return times(solved, within)

    def largest_variance(self) -> float:
        """The largest diagonal entry of the inverse, roughly."""
        own = 0 if self.own is None else self.own.max()
        return float(max(np.abs(self.root).max(initial=0) ** 2, own))

    def _columns(self) -> Integers:
        """The column that each row of W belongs to."""
        return np.arange(len(self.root)) if self.core is None else self.core

    def select(self, columns: Mask) -> Self:
        """That of a submatrix, which has all the kept columns."""
        rows, amplification = columns[self._columns()], self.amplification[columns]
        found = type(self)(block_of(self.root, rows, columns), amplification, _worst(amplification))
        if self.own is None:
            return found
        core = np.cumsum(columns)[self._columns()[rows]] - 1
        parts = self.parts and (
            block_of(self.parts[0], rows, rows),
            self.parts[1][rows][:, columns],
        )
        return found._replace(own=self.own[columns], core=core, parts=parts)

    def inverse(self) -> Symmetric:
        """Of a `Bordered` matrix's inverse, only the entries that such a matrix has."""
        with blas_for_order(len(self.root)):
            if self.own is None:
                return self.root.T @ self.root
            border = self.root[:, self._columns()].T @ self.root
        levels = np.ones(len(self.own), bool)
        levels[self._columns()] = False
        diagonal = self.own + np.einsum("ij,ij->j", self.root, self.root)
        return Bordered(levels, border, diagonal * levels)

    def log_determinant(self) -> float:
        """Of the matrix, over its kept columns."""
        pivots = self.root[np.arange(len(self.root)), self._columns()] ** 2
        pivots = pivots if self.own is None else np.concatenate([pivots, self.own])
        return -float(np.log(pivots[pivots > 0]).sum())

    def remainders(self, matrix: Symmetric, columns: Integers) -> Floats:
        """For each of these core columns, itself less its regression on kept ones before it."""
        rows = matrix[columns]
        with blas_for_order(len(self.root)):
            explained = (rows @ self.root.T) * (self._columns() < columns[:, None])
            remainders: Floats = -(explained @ self.root)
        if self.own is not None:
            remainders -= rows * self.own
        remainders[np.arange(len(columns)), columns] = 1.0
        return remainders


def factorise(matrix: Symmetric, least_pivot: float) -> InverseRoot:
    """Pass over each column whose pivot is under `least_pivot` times its diagonal entry."""
    if isinstance(matrix, Bordered):
        return _factorise_bordered(matrix, least_pivot)
    diagonal, amplification = matrix.diagonal().copy(), np.empty(len(matrix))
    root = _inverse_root(matrix, diagonal, least_pivot)
    return InverseRoot(root, amplification, _amplify(root, diagonal, amplification))


def _inverse_root(matrix: Floats, diagonal: Floats, least_pivot: float) -> Floats:
    root = np.zeros(matrix.shape)
    if len(matrix) <= _LEAF_ORDER:
        _factorise_leaf(matrix, diagonal, least_pivot, root)
    else:
        with blas_for_order(len(matrix)):
            _factorise_halves(matrix, diagonal, least_pivot, root)
    return root


def _factorise_bordered(matrix: Bordered, least_pivot: float) -> InverseRoot:
    """Eliminate the levels, and factorise their Schur complement."""
    core, diagonal = matrix.core, matrix.diagonal()
    own = np.divide(1, matrix.own, np.zeros(len(matrix)), where=matrix.own > _LEAST_NORMAL)
    within = _within_levels(matrix, own)
    inner = _inverse_root(times(matrix.border, within.T), diagonal[core], least_pivot)
    root = times(inner, within)
    amplification = (own > 0).astype(np.float64)
    amplification[core] = np.einsum("ij,ij,j->i", root, root, diagonal)
    parts = (inner, within) if scipy.sparse.issparse(within) else None
    return InverseRoot(root, amplification, _worst(amplification), own, core, parts)


def _worst(amplification: Floats) -> float:
    return float(amplification.max(initial=0)) if amplification.all() else np.inf


def _within_levels(matrix: Bordered, own: Floats) -> Any:
    """(core column, column): each less its means within the levels."""
    within, ones = (
        sparse_if_it_pays(matrix.border) * -own,
        (np.arange(len(matrix.border)), matrix.core),
    )
    if scipy.sparse.issparse(within):
        return scipy.sparse.csr_array((np.ones(len(ones[0])), ones), within.shape) + within
    within[ones] = 1.0
    return within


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
def apply_inverse(root: Floats, right_sides: Floats, solution: Floats) -> None:
    for j in range(len(root)):
        for side in range(len(right_sides)):
            projection = 0.0
            for k in range(j + 1):
                projection += root[j, k] * right_sides[side, k]
            for k in range(j + 1):
                solution[side, k] += projection * root[j, k]
