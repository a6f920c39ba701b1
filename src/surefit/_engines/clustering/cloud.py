"""The rows that k-means clusters. Distances are in the user's columns times `factor`."""

from dataclasses import dataclass
from operator import attrgetter
from typing import Any, cast

import numpy as np

from surefit._chunks.lazy import (
    Chunk,
    Chunked,
    HasRows,
    each,
    gathered,
    on_sample,
    row_numbers,
    stream_of,
    uniforms,
)
from surefit._data.memory import SPAN, is_row_major
from surefit._data.scan import HIGH, LOW
from surefit._engines.distances.centres import sparse_square
from surefit._engines.distances.measures import scaled_separation
from surefit._engines.distances.points import Rows
from surefit._engines.matrices.matrix import Matrix, read_rows, rows_at_once
from surefit._engines.matrices.projection import Projector
from surefit._runtime.compiling import allocating_kernel
from surefit._runtime.pinned import Pinned
from surefit._runtime.threads import for_each, row_chunks
from surefit._types import Array, Floats, Integers

_NO_ROWS = Rows.of(np.empty((0, 0)))
_MIDDLE_ROWS = 63


@dataclass(frozen=True)
class PinnedCloud(Pinned):
    """A `Cloud` as kernels read it."""

    layout: Integers  # of dense rows
    sparse: Rows  # with no `starts` for dense ones
    weight: Floats
    origin: Floats  # a point among the rows; zero for sparse ones
    factor: Floats
    singles: Array  # dense rows as `(x - origin) * factor` in float32, which only screens centres
    squares: Floats  # each row's squared distance from the origin


class Cloud:
    def __init__(
        self, matrix: Matrix, weight: Floats | None, factor: Floats, origin: Floats | None = None
    ) -> None:
        self.matrix, self.n_rows, self.width = matrix, matrix.n_rows, matrix.width
        self.factor, sparse = factor, matrix.sparse
        self.weight = np.ones(self.n_rows) if weight is None else np.ascontiguousarray(weight)
        self.origin = middle_of(matrix) if origin is None else origin
        self.points = PinnedCloud(
            matrix.numbers.layout, _NO_ROWS if sparse is None else matrix.rows,
            self.weight, self.origin, factor,
            np.empty((self.n_rows, self.width if sparse is None else 0), np.float32),
            np.empty(self.n_rows),
        )  # fmt: skip
        self.row_size: float = self.width if sparse is None else 8 * sparse.nnz / self.n_rows
        chunks = row_chunks(self.n_rows, 10 + 2 * self.row_size)
        for_each(
            lambda row: _prepare(self.points, row, min(row + chunks.step, self.n_rows)), chunks
        )

    @property
    def masses(self) -> Floats:
        """Each row's weight times its squared distance from the origin."""
        return self.weight * self.points.squares

    def _chances(self, size: int) -> Floats:
        """Far rows are favoured, so that small far clusters are among those drawn."""
        masses = self.masses
        by_mass = masses * (size / 2 / (masses.sum() or 1))
        return self.weight * float(size / 2 / self.weight.sum()) + by_mass

    def sample(self, size: int, random: np.random.Generator) -> tuple[Integers, Floats]:
        """About `size` rows, and weights with which they stand for all."""
        chances = self._chances(size)
        (rows,) = np.nonzero(random.random(self.n_rows) < chances)
        if len(rows) < size // 8:  # a few rows hold nearly all the weight
            return np.arange(self.n_rows), self.weight
        return rows, self.weight[rows] / chances[rows].clip(max=1)

    def distinct_rows(self, most: int) -> Integers:
        """The first of each set of equal rows, for at most so many sets."""
        mix = np.random.default_rng(0).normal(size=(2, self.width)) * self.factor

        def keys(rows: slice) -> Floats:
            """Not by BLAS, which may round equal rows differently."""
            return np.asarray(np.einsum("ij,kj->ik", self.matrix.block(rows, self.origin), mix))

        is_dense = self.matrix.sparse is None
        found = self.matrix.apply(keys, self.width, 2) if is_dense else Projector(mix)(self.matrix)
        return np.sort(np.unique(found[:, 0] + 1j * found[:, 1], return_index=True)[1])[:most]


class ChunkedCloud(Cloud, HasRows):
    """Each chunk makes a cloud of its own during a pass. They share an origin."""

    def __init__(self, matrix: Matrix, weight: Floats | None, factor: Floats) -> None:
        self.matrix, self.n_rows, self.width = matrix, matrix.n_rows, matrix.width
        self.factor, self.origin = factor, middle_of(matrix)
        self._parts = each(Cloud, matrix, weight, factor, self.origin)
        self.weight = each(lambda own: np.ones(own.n_rows), matrix) if weight is None else weight
        self._masses = each(attrgetter("masses"), self._parts)
        self._masses.expect()
        cast(Chunked, self.weight).expect()

    @property
    def stream(self) -> Any:
        return self._parts.stream

    def on_chunk(self, chunk: Chunk) -> Any:
        return chunk.value_of(self._parts)

    @property
    def masses(self) -> Any:
        return self._masses

    def sample(self, size: int, random: np.random.Generator) -> tuple[Integers, Floats]:
        draws, chances = uniforms(self, self.n_rows, random), self._chances(size)
        for own in (chances, np.maximum(chances, size / 2 / self.n_rows)):
            found = np.vstack([row_numbers(self.stream), self.weight / np.minimum(own, 1)])
            rows, weight = gathered(found[:, draws < own])
            if len(rows) >= size // 8:  # or else a few rows hold nearly all the weight
                break
        return rows.astype(np.intp), weight

    def distinct_rows(self, most: int) -> Integers:
        rows = gathered(row_numbers(self.stream)[each(Cloud.distinct_rows, self, most)])
        own = Cloud(self.matrix.take(rows), None, self.factor, self.origin)
        return np.asarray(rows[own.distinct_rows(most)])

    def in_memory(self) -> Cloud:
        matrix = self.matrix.take(np.arange(self.n_rows))
        return Cloud(matrix, gathered(self.weight), self.factor, self.origin)


def cloud_of(matrix: Matrix, weight: Floats | None, factor: Floats) -> Cloud:
    return (Cloud if stream_of(matrix) is None else ChunkedCloud)(matrix, weight, factor)


def middle_of(matrix: Matrix) -> Floats:
    if matrix.sparse is not None:
        return np.zeros(matrix.width)
    some = matrix.block(np.arange(0, matrix.n_rows, -(-matrix.n_rows // _MIDDLE_ROWS)))
    return np.asarray(np.sort(some, axis=0)[len(some) // 2].copy())


def unit_factor(matrix: Matrix, factors: Floats) -> float:
    """A power of two that brings the widest column's range near one, and so changes no digit."""
    matrix = on_sample(matrix)
    if matrix.sparse is None:
        found = matrix.numbers.scan().found
        size = np.max((found[HIGH] / 2 - found[LOW] / 2) * factors)
    else:
        values = matrix.sparse.data
        values = values if (factors == 1).all() else values * factors[matrix.sparse.indices]
        size = max(values.max(initial=0), -values.min(initial=0))
    return float(np.ldexp(1.0, -np.clip(np.frexp(size)[1], -1000, 1000)))


@allocating_kernel
def _prepare(points: PinnedCloud, start: int, stop: int) -> None:
    layout, origin, factor, singles = points.layout, points.origin, points.factor, points.singles
    sparse = points.sparse
    if len(sparse.starts):
        for row in range(start, stop):
            points.squares[row] = sparse_square(sparse, row, factor)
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
