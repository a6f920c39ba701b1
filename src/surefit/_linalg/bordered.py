"""A symmetric matrix with one large diagonal block, as the levels of one factor give."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from surefit._linalg.products import sparse_if_it_pays, times
from surefit._types import Array, Floats, Integers, Mask

_FEW_VECTORS = 32


@dataclass(slots=True)
class Bordered:
    """The `levels` columns meet each other only on the diagonal. The rest are the *core*.

    It answers to `len`, `diagonal`, `vectors @ matrix` and `matrix[core columns]` as an array does.
    """

    levels: Mask
    border: Floats  # (core column, column): the core's rows, whole
    own: Floats  # the levels' diagonal entries, and zero for the core

    __array_ufunc__ = None  # so that NumPy leaves `vectors @ matrix` to `__rmatmul__`

    @property
    def core(self) -> Integers:
        return np.flatnonzero(~self.levels)

    def __len__(self) -> int:
        return len(self.levels)

    def __getitem__(self, columns: Array) -> Floats:
        return self.border[np.searchsorted(self.core, np.arange(len(self))[columns])]

    def __rmatmul__(self, vectors: Floats) -> Floats:
        core = self.core
        border = sparse_if_it_pays(self.border) if len(vectors) > _FEW_VECTORS else self.border
        product = times(vectors[:, core], border)
        product += vectors * self.own
        product[:, core] += times(vectors * self.levels, border.T)
        return product

    def diagonal(self) -> Floats:
        diagonal, core = self.own.copy(), self.core
        diagonal[core] = self.border[np.arange(len(core)), core]
        return diagonal

    def add_diagonal(self, amounts: Floats) -> None:
        core = self.core
        self.border[np.arange(len(core)), core] += amounts[core]
        self.own += amounts * self.levels

    def select(self, columns: Mask) -> Self:
        border = block_of(self.border, columns[self.core], columns)
        return type(self)(self.levels[columns], border, self.own[columns])


Symmetric = Floats | Bordered


def block_of(matrix: Floats, rows: Mask, columns: Mask) -> Floats:
    return matrix.compress(rows, axis=0).compress(columns, axis=1)


def submatrix(matrix: Symmetric, columns: Mask) -> Symmetric:
    if isinstance(matrix, Bordered):
        return matrix.select(columns)
    return block_of(matrix, columns, columns)


def zeroed_outside(matrix: Symmetric, columns: Mask) -> Symmetric:
    if isinstance(matrix, Bordered):
        border = matrix.border * columns * columns[matrix.core, None]
        return Bordered(matrix.levels, border, matrix.own * columns)
    return matrix * columns * columns[:, None]
