"""The rows that k-means clusters. Distances are in the user's columns times `factor`."""

from dataclasses import dataclass

import numpy as np

from surefit._data.memory import SPAN, is_row_major
from surefit._data.scan import HIGH, LOW
from surefit._engines.distances.measures import scaled_separation
from surefit._engines.distances.points import Rows
from surefit._engines.matrices.matrix import Matrix, read_rows, rows_at_once
from surefit._runtime.compiling import allocating_kernel
from surefit._runtime.pinned import Pinned
from surefit._runtime.threads import for_each, row_chunks
from surefit._types import Array, Floats, Integers

_NO_ROWS = Rows.of(np.empty((0, 0)))
_MIDDLE_ROWS = 63


@dataclass(frozen=True)
class Points(Pinned):
    layout: Integers  # of dense rows
    sparse: Rows  # with no `starts` for dense ones
    weight: Floats
    origin: Floats  # a point among the rows; zero for sparse ones
    factor: Floats
    singles: Array  # dense rows as `(x - origin) * factor` in float32, which only screens centres
    squares: Floats  # each row's squared distance from the origin


class Cloud:
    def __init__(self, matrix: Matrix, weight: Floats | None, factor: Floats) -> None:
        self.matrix, self.n_rows, self.width = matrix, matrix.n_rows, matrix.width
        self.factor, sparse = factor, matrix.sparse
        self.weight = np.ones(self.n_rows) if weight is None else np.ascontiguousarray(weight)
        self.origin = np.zeros(self.width)
        if sparse is None:
            some = matrix.block(np.arange(0, self.n_rows, -(-self.n_rows // _MIDDLE_ROWS)))
            self.origin = np.sort(some, axis=0)[len(some) // 2].copy()
        self.points = Points(
            matrix.numbers.layout, _NO_ROWS if sparse is None else Rows.of(sparse),
            self.weight, self.origin, factor,
            np.empty((self.n_rows, self.width if sparse is None else 0), np.float32),
            np.empty(self.n_rows),
        )  # fmt: skip
        self.row_size: float = self.width if sparse is None else 8 * sparse.nnz / self.n_rows
        chunks = row_chunks(self.n_rows, 10 + 2 * self.row_size)
        for_each(
            lambda row: _prepare(self.points, row, min(row + chunks.step, self.n_rows)), chunks
        )

    def sample(self, size: int, random: np.random.Generator) -> tuple[Integers, Floats]:
        """About `size` rows, and weights with which they stand for all.

        Far rows are favoured, so that small far clusters are among them.
        """
        mass = self.weight * self.points.squares
        chances = self.weight * (size / 2 / self.weight.sum()) + mass * (
            size / 2 / (mass.sum() or 1)
        )
        (rows,) = np.nonzero(random.random(self.n_rows) < chances)
        if len(rows) < size // 8:  # a few rows hold nearly all the weight
            return np.arange(self.n_rows), self.weight
        return rows, self.weight[rows] / chances[rows].clip(max=1)

    def distinct_rows(self) -> Integers:
        """The first of each set of equal rows."""
        mix = np.random.default_rng(0).normal(size=(2, self.width)) * self.factor

        def keys(rows: slice) -> Floats:
            """Not by BLAS, which may round equal rows differently."""
            return np.asarray(np.einsum("ij,kj->ik", self.matrix.block(rows, self.origin), mix))

        is_dense = self.matrix.sparse is None
        found = self.matrix.apply(keys, self.width, 2) if is_dense else self.matrix.project(mix)
        return np.sort(np.unique(found[:, 0] + 1j * found[:, 1], return_index=True)[1])


def unit_factor(matrix: Matrix, factors: Floats) -> float:
    """A power of two that brings the widest column's range near one, and so changes no digit."""
    if matrix.sparse is None:
        found = matrix.numbers.scan().found
        size = np.max((found[HIGH] / 2 - found[LOW] / 2) * factors)
    else:
        size = np.abs(matrix.sparse.data * factors[matrix.sparse.indices]).max(initial=0)
    return float(np.ldexp(1.0, -np.clip(np.frexp(size)[1], -1000, 1000)))


@allocating_kernel
def _prepare(points: Points, start: int, stop: int) -> None:
    layout, origin, factor, singles = points.layout, points.origin, points.factor, points.singles
    sparse = points.sparse
    if len(sparse.starts):
        for row in range(start, stop):
            total = 0.0
            for entry in range(sparse.starts[row], sparse.starts[row + 1]):
                total += (sparse.values[entry] * factor[sparse.columns[entry]]) ** 2
            points.squares[row] = total
        return
    size, row_major = rows_at_once(len(layout)), is_row_major(layout)
    block, spare = np.empty((size, len(layout))), np.empty(SPAN)
    for first in range(start, stop, size):
        count = min(size, stop - first)
        read_rows(layout, row_major, first, spare, block[:count])
        for row in range(count):
            points.squares[first + row] = scaled_separation(block[row], origin, factor)
            own = singles[first + row]
            for column in range(len(layout)):
                own[column] = (block[row, column] - origin[column]) * factor[column]
