"""Sparse rows as the features of a linear machine."""

import math
from functools import partial
from typing import Any

import numpy as np

from surefit._engines.distances.points import (
    Rows,
    add_sparse_row,
    in_chunks,
    sparse_dot,
)
from surefit._engines.kernels.features import Features
from surefit._runtime.compiling import kernel, summing_kernel
from surefit._runtime.threads import ordered_sum, row_chunks
from surefit._types import Floats, Integers

_MOST_GRAM_COLUMNS = 1000


class SparseFeatures(Features):
    def __init__(self, points: Any) -> None:
        super().__init__(points)
        self.rows, self._row_work = Rows.of(points), 20 + 3 * points.nnz / self.n_rows
        # A Gram matrix and its factorisation, against the many passes of conjugate gradients.
        lengths = np.diff(self.rows.starts)
        cycles = float(lengths @ lengths) + self.width**3 / 30
        self.has_gram = self.width <= _MOST_GRAM_COLUMNS and cycles < 100 * points.nnz + 1e5

    def take(self, rows: Any) -> "SparseFeatures":
        return SparseFeatures(self.points[rows])

    def _add_up(self, add: Any, rows: Integers, values: Floats, *shape: int) -> Floats:
        work = self._row_work * (1 if len(shape) == 1 else self._row_work / 20)
        chunks = row_chunks(len(rows), work, math.prod(shape))

        def of_chunk(start: int) -> Floats:
            own, total = slice(start, start + chunks.step), np.zeros(shape)
            add(self.rows, rows[own], values[own], total)
            return total

        return np.asarray(ordered_sum(of_chunk, chunks))

    def matvec(self, coef: Floats) -> Floats:
        out = np.empty(self.n_rows)
        in_chunks(partial(_fill_dots, self.rows, coef, out), self.n_rows, self._row_work)
        return out

    def rmatvec(self, rows: Integers, values: Floats) -> Floats:
        return self._add_up(_add_rows, rows, values, self.width)

    def gram(self, rows: Integers, weights: Floats, targets: Floats | None = None) -> Floats:
        lower = self._add_up(_add_outer_products, rows, weights, self.width + 1, self.width + 1)
        whole = lower + lower.T
        np.fill_diagonal(whole, lower.diagonal())
        return whole

    def gram_diagonal(self, rows: Integers, weights: Floats) -> Floats:
        return self._add_up(_add_squares, rows, weights, self.width + 1)

    def gram_times(self, rows: Integers, weights: Floats, vector: Floats) -> Floats:
        return self._add_up(partial(_add_gram_times, vector), rows, weights, self.width + 1)


@summing_kernel
def _fill_dots(rows: Rows, coef: Floats, out: Floats, start: int, stop: int) -> None:
    for row in range(start, stop):
        out[row] = sparse_dot(rows, row, coef)


@kernel
def _add_rows(rows: Rows, picks: Integers, factors: Floats, out: Floats) -> None:
    for k in range(len(picks)):
        add_sparse_row(rows, picks[k], factors[k], out)


@kernel
def _add_outer_products(rows: Rows, picks: Integers, weights: Floats, out: Floats) -> None:
    """To the lower triangle. Here and below, a last column holds ones."""
    columns, values, ones = rows.columns, rows.values, out[-1]
    for k in range(len(picks)):
        first, stop = np.uint64(rows.starts[picks[k]]), np.uint64(rows.starts[picks[k] + 1])
        for entry in range(first, stop):
            own, factor = out[np.uint32(columns[entry])], weights[k] * values[entry]
            ones[np.uint32(columns[entry])] += factor
            for other in range(first, entry + np.uint64(1)):
                own[np.uint32(columns[other])] += factor * values[other]
        ones[-1] += weights[k]


@kernel
def _add_squares(rows: Rows, picks: Integers, weights: Floats, out: Floats) -> None:
    for k in range(len(picks)):
        for entry in range(rows.starts[picks[k]], rows.starts[picks[k] + 1]):
            out[rows.columns[entry]] += weights[k] * rows.values[entry] * rows.values[entry]
        out[-1] += weights[k]


@kernel
def _add_gram_times(
    vector: Floats, rows: Rows, picks: Integers, weights: Floats, out: Floats
) -> None:
    for k in range(len(picks)):
        factor = weights[k] * (sparse_dot(rows, picks[k], vector) + vector[-1])
        add_sparse_row(rows, picks[k], factor, out)
        out[-1] += factor
