"""New rows against the centres, without the sums and bounds that iteration keeps."""

import math
from functools import cached_property, partial

import numpy as np

from surefit._data.memory import aligned_zeros, is_row_major
from surefit._engines.distances.centres import Centres, best_two, sparse_square, sparse_squares
from surefit._engines.distances.measures import TILE, fill_squares
from surefit._engines.distances.points import PANEL, Rows, in_chunks, interleave
from surefit._engines.matrices.matrix import Matrix
from surefit._engines.matrices.projection import panel_rows
from surefit._runtime.compiling import allocating_kernel, helper
from surefit._runtime.intrinsics import LANES, broadcast, greater, lesser, load, store, where_less
from surefit._types import Floats, Integers

_EPSILON = float(np.finfo(np.float64).eps)
_NO_LABELS, _NO_DISTANCES = np.empty(0, np.int32), np.empty((0, 0))


class Ruler:
    """Measures rows against some centres. Distances are in columns times `factor`."""

    def __init__(self, centres: Floats, factor: Floats) -> None:
        self._centres, self._factor = np.array(centres), np.array(factor)

    @cached_property
    def _for_dense(self) -> tuple[Floats, Floats, Floats]:
        origin = np.sort(self._centres, axis=0)[len(self._centres) // 2].copy()
        return origin, self._factor, np.ascontiguousarray((self._centres - origin) * self._factor)

    @cached_property
    def _for_sparse(self) -> Centres:
        return Centres.of(self._centres, np.zeros(len(self._factor)), self._factor, False)

    def clearly_nearest(self, matrix: Matrix) -> Integers:
        """-1 for a row with a null, or for a dense one whose choice rounding could change."""
        self._measure(matrix, labels := np.empty(matrix.n_rows, np.int32), _NO_DISTANCES, 1.0)
        return labels

    def distances(self, matrix: Matrix, scale: float) -> Floats:
        """(row, centre), times `scale`."""
        out = np.empty((matrix.n_rows, len(self._centres)))
        self._measure(matrix, _NO_LABELS, out, scale)
        return out

    def _measure(self, matrix: Matrix, labels: Integers, out: Floats, scale: float) -> None:
        count = len(self._centres)
        if matrix.sparse is None:
            task = partial(_measure_dense, matrix.numbers.layout, *self._for_dense)
            work = matrix.width * (2 + count / 8)
        else:
            task = partial(_measure_sparse, matrix.rows, self._for_sparse)
            work = 30 + matrix.sparse.nnz / (matrix.n_rows or 1) * (4 + count / 4)
        in_chunks(partial(task, labels, out, scale), matrix.n_rows, work + 3 * count)


@helper
def _clear_winners(squares: Floats, sizes: Floats, rounding: float, out: Floats) -> None:
    """Each row's least square, or -1 if the runner-up is within rounding of it."""
    for row in range(0, squares.shape[1], LANES):
        winner, size = broadcast(0.0), broadcast(sizes[0])
        best, second = load(squares, (0, row)), broadcast(np.inf)
        for centre in range(1, len(sizes)):
            score = load(squares, (centre, row))
            second = lesser(greater(score, best), second)
            winner = where_less(score, best, broadcast(float(centre)), winner)
            size = where_less(score, best, broadcast(sizes[centre]), size)
            best = lesser(score, best)
        doubt = broadcast(rounding) * (best + size)
        store(out, (row,), where_less(doubt, second - best, winner, broadcast(-1.0)))


@allocating_kernel
def _measure_dense(
    layout: Integers, origin: Floats, factor: Floats, centres: Floats, labels: Integers,
    out: Floats, scale: float, start: int, stop: int,
) -> None:  # fmt: skip
    """Fill whichever of `labels` and `out` is not empty."""
    (count, width), row_major = centres.shape, is_row_major(layout)
    size = panel_rows(width, count, row_major, stop - start)
    spare, rounding = aligned_zeros(size), 8 * (width + 8) * _EPSILON
    panels = aligned_zeros(size * width).reshape(-1, width, PANEL)
    squares, sizes = aligned_zeros((count + TILE) * size).reshape(-1, size), np.zeros(count)
    for centre in range(count):
        for value in centres[centre]:
            sizes[centre] += value * value
    for first in range(start, stop, size):
        height = min(size, stop - first)
        interleave(layout, row_major, first, height, origin, factor, spare, panels)
        fill_squares(centres, panels, squares)
        if len(labels):
            _clear_winners(squares, sizes, rounding, spare)
            own = labels[first:]
            for row in range(height):
                own[row] = spare[row]
        for centre in range(count if len(out) else 0):
            own_squares, rows = squares[centre], out[first:]
            for row in range(size):
                spare[row] = math.sqrt(own_squares[row]) * scale
            for row in range(height):
                rows[row, centre] = spare[row]


@allocating_kernel
def _measure_sparse(
    rows: Rows, centres: Centres, labels: Integers, out: Floats, scale: float, start: int, stop: int
) -> None:
    squares, count = np.empty(len(centres.tags)), len(centres.points)
    for row in range(start, stop):
        own = sparse_square(rows, row, centres.factor)
        sparse_squares(centres, rows, row, own, squares)
        if len(labels):
            labels[row] = best_two(squares, count)[0] if own < np.inf else -1
        else:
            for centre in range(count):
                out[row, centre] = math.sqrt(squares[centre]) * scale
