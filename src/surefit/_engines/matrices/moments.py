"""Totals, means, variances and scatter matrices, by class. Nothing is squared before centring."""

from typing import Any, NamedTuple

import numpy as np

from surefit._chunks.lazy import summed
from surefit._data.memory import SPAN, is_row_major
from surefit._design.design import as_vector
from surefit._engines.distances.points import Rows
from surefit._engines.matrices.matrix import Matrix, Span, indices, read_rows, rows_at_once
from surefit._runtime.compiling import allocating_kernel, kernel
from surefit._runtime.threads import ordered_sum, row_chunks
from surefit._types import Floats, Integers

_NO_ANCHORS = np.empty((0, 0))


class Moments(NamedTuple):
    counts: Floats  # the weight of each class
    means: Floats  # (class, column)
    squares: Floats  # (class, column): the weighted sum of squares about the mean

    @property
    def variances(self) -> Floats:
        return self.squares / np.where(self.counts > 0, self.counts, 1.0)[:, None]

    @property
    def mean(self) -> Floats:
        """Over all classes; exact for a constant column."""
        anchor = self.means[self.counts.argmax()]
        return np.asarray(anchor + self.counts @ (self.means - anchor) / self.counts.sum())

    @property
    def variance(self) -> Floats:
        """Over all classes."""
        between = self.counts @ np.square(self.means - self.mean)
        return np.asarray((self.squares.sum(axis=0) + between) / self.counts.sum())

    def merged(self, other: "Moments") -> "Moments":
        counts, gap = self.counts + other.counts, other.means - self.means
        share = (other.counts / np.where(counts > 0, counts, 1.0))[:, None]
        squares = self.squares + other.squares + gap * gap * share * self.counts[:, None]
        return Moments(counts, self.means + share * gap, squares)


@summed()
def class_totals(
    matrix: Matrix, codes: Integers, n_classes: int, weight: Floats | None, above: float = np.nan
) -> Floats:
    """(class, column): the weighted sums of the values, or the weight of those `above` a level."""
    shape = (1, n_classes, matrix.width)
    return np.asarray(_sums(matrix, indices(codes), weight, _NO_ANCHORS, float(above), shape)[0])


@summed(Moments.merged)
def class_moments(
    matrix: Matrix, codes: Integers, n_classes: int, weight: Floats | None
) -> Moments:
    codes = indices(codes)
    counts = np.bincount(codes, weight, n_classes).astype(np.float64)
    # Sums about a class's heaviest row lose at most as many digits as its row count has.
    heaviest = np.zeros(n_classes, np.int64)
    _find_heaviest(codes, as_vector(weight), heaviest, np.zeros(n_classes))
    anchors, shape = matrix.block(heaviest), (3, n_classes, matrix.width)
    sums, squares, present = _sums(matrix, codes, weight, anchors, np.nan, shape)
    if matrix.sparse is not None:
        absent = counts[:, None] - present
        absent *= absent > 1e-12 * counts[:, None]  # rounding, which a far anchor would magnify
        sums, squares = sums - absent * anchors, squares + absent * anchors * anchors
    shift = sums / np.where(counts > 0, counts, 1.0)[:, None]
    return Moments(
        counts, (anchors + shift) * (counts > 0)[:, None], (squares - shift * sums).clip(0)
    )


@summed(Moments.merged)
def column_moments(matrix: Matrix, weight: Floats | None) -> Moments:
    return class_moments(matrix, np.zeros(matrix.n_rows, np.int64), 1, weight)


def weighted(block: Floats, weight: Floats | None, rows: Span) -> Floats:
    """The block, scaled in place so that its squares carry the rows' weights."""
    if weight is not None:
        block *= np.sqrt(weight[rows])[:, None]
    return block


def _sums(
    matrix: Matrix,
    codes: Integers,
    weight: Floats | None,
    anchors: Floats,
    above: float,
    shape: tuple[int, int, int],
) -> Any:
    n_rows, weights, sparse = matrix.n_rows, as_vector(weight), matrix.sparse
    work = 8 + (matrix.width if sparse is None else 3 * sparse.nnz / n_rows)
    chunks = row_chunks(n_rows, work, shape[0] * shape[1] * shape[2])
    rows = None if sparse is None else matrix.rows

    def add_chunk(start: int) -> Floats:
        sums, stop = np.zeros(shape), min(start + chunks.step, n_rows)
        if rows is not None:
            _add_entries(rows, start, stop, codes, weights, anchors, above, sums)
        else:
            _add_rows(matrix.numbers.layout, start, stop, codes, weights, anchors, above, sums)
        return sums

    return ordered_sum(add_chunk, chunks)


@kernel
def _find_heaviest(codes: Integers, weight: Floats, rows: Integers, most: Floats) -> None:
    for row in range(len(codes)):
        own = weight[row] if len(weight) else 1.0
        if own > most[codes[row]]:
            rows[codes[row]], most[codes[row]] = row, own


@allocating_kernel
def _add_rows(
    layout: Integers, start: int, stop: int, codes: Integers, weight: Floats, anchors: Floats,
    above: float, sums: Floats,
) -> None:  # fmt: skip
    width, size, row_major = len(layout), rows_at_once(len(layout)), is_row_major(layout)
    block, spare = np.empty((size, width)), np.empty(SPAN)
    for first in range(start, stop, size):
        count = min(size, stop - first)
        read_rows(layout, row_major, first, spare, block[:count])
        for row in range(count):
            code, own = codes[first + row], weight[first + row] if len(weight) else 1.0
            if len(anchors):
                for column in range(width):
                    gap = block[row, column] - anchors[code, column]
                    sums[0, code, column] += own * gap
                    sums[1, code, column] += own * gap * gap
            elif above == above:
                for column in range(width):
                    sums[0, code, column] += own if block[row, column] > above else 0.0
            else:
                for column in range(width):
                    sums[0, code, column] += own * block[row, column]


@kernel
def _add_entries(
    rows: Rows, start: int, stop: int, codes: Integers,
    weight: Floats, anchors: Floats, above: float, sums: Floats,
) -> None:  # fmt: skip
    starts, columns, values = rows.starts, rows.columns, rows.values
    for row in range(start, stop):
        code, own = codes[row], weight[row] if len(weight) else 1.0
        totals = sums[0, code]
        for entry in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
            column, value = np.uint32(columns[entry]), values[entry]
            if len(anchors):
                value -= anchors[code, column]
                sums[1, code, column] += own * value * value
                sums[2, code, column] += own
            elif above == above:
                value = 1.0 if value > above else 0.0
            totals[column] += own * value
