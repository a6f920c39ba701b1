"""New rows against the centres, without the sums and bounds that iteration keeps."""

from collections.abc import Callable
from functools import partial

import numpy as np

from surefit._data.memory import aligned_zeros, read_column
from surefit._engines.clustering.cloud import Cloud
from surefit._engines.distances.centres import Centres, sparse_squares
from surefit._engines.distances.measures import TILE, fill_squares
from surefit._engines.distances.points import PANEL, Rows, few_chunks
from surefit._engines.matrices.matrix import Matrix, rows_at_once
from surefit._runtime.compiling import allocating_kernel, helper
from surefit._runtime.intrinsics import LANES, broadcast, greater, lesser, load, store, where_less
from surefit._runtime.threads import for_each
from surefit._types import Floats, Integers

_EPSILON = float(np.finfo(np.float64).eps)
_NO_LABELS, _NO_SQUARES = np.empty(0, np.int32), np.empty((0, 0))


def clearly_nearest(matrix: Matrix, centres: Floats, factor: Floats) -> Integers:
    """For dense rows. -1 for one with a null, or whose choice rounding could change."""
    labels = np.empty(matrix.n_rows, np.int32)
    _against_dense(matrix, centres, factor, labels, _NO_SQUARES)
    return labels


def squared_distances(matrix: Matrix, centres: Floats, factor: Floats) -> Floats:
    """(row, centre)."""
    if matrix.sparse is not None:
        return sparse_distances(Cloud(matrix, None, factor), centres)
    out = np.empty((matrix.n_rows, len(centres)))
    _against_dense(matrix, centres, factor, _NO_LABELS, out)
    return out


def sparse_distances(cloud: Cloud, centres: Floats) -> Floats:
    """(row, centre), squared."""
    out, points = np.empty((cloud.n_rows, len(centres))), cloud.points
    described = Centres.of(centres, cloud.origin, cloud.factor, False)
    _in_chunks(
        partial(_measure_sparse, points.sparse, points.squares, described, out),
        cloud.n_rows,
        len(centres) * (1 + cloud.row_size / 32),
    )
    return out


def _in_chunks(task: Callable[[int, int], None], n_rows: int, row_work: float) -> None:
    chunks = few_chunks(n_rows, row_work, PANEL)
    for_each(lambda start: task(start, min(start + chunks.step, n_rows)), chunks)


def _against_dense(
    matrix: Matrix, centres: Floats, factor: Floats, labels: Integers, out: Floats
) -> None:
    origin = np.sort(centres, axis=0)[len(centres) // 2]
    scaled, layout = np.ascontiguousarray((centres - origin) * factor), matrix.numbers.layout
    _in_chunks(
        partial(_measure_dense, layout, origin, factor, scaled, labels, out),
        matrix.n_rows,
        10 + matrix.width * (3 + len(centres) / 8),
    )


@helper
def _interleave(
    layout: Integers, first: int, height: int, origin: Floats, factor: Floats, spare: Floats,
    panels: Floats,
) -> None:  # fmt: skip
    """Rows past `height` in the last panel are left with any values."""
    for column in range(len(layout)):
        read_column(layout, column, first, height, spare)
        centre, scale = broadcast(origin[column]), broadcast(factor[column])
        for row in range(0, len(panels) * PANEL, LANES):
            scaled = (load(spare, (row,)) - centre) * scale
            store(panels, (row // PANEL, column, row % PANEL), scaled)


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
    out: Floats, start: int, stop: int,
) -> None:  # fmt: skip
    """Fill whichever of `labels` and `out` is not empty."""
    count, width = centres.shape
    size = (min(rows_at_once(width), max(stop - start, 1)) + PANEL - 1) // PANEL * PANEL
    spare, rounding = aligned_zeros(size), 8 * (width + 8) * _EPSILON
    panels = aligned_zeros(size * width).reshape(-1, width, PANEL)
    squares, sizes = aligned_zeros((count + TILE) * size).reshape(-1, size), np.zeros(count)
    for centre in range(count):
        for value in centres[centre]:
            sizes[centre] += value * value
    for first in range(start, stop, size):
        height = min(size, stop - first)
        _interleave(layout, first, height, origin, factor, spare, panels)
        fill_squares(centres, panels, squares)
        if len(labels):
            _clear_winners(squares, sizes, rounding, spare)
            own = labels[first:]
            for row in range(height):
                own[row] = spare[row]
        for row in range(height if len(out) else 0):
            for centre in range(count):
                out[first + row, centre] = squares[centre, row]


@allocating_kernel
def _measure_sparse(
    rows: Rows, squares: Floats, centres: Centres, out: Floats, start: int, stop: int
) -> None:
    padded = np.empty(len(centres.tags))
    for row in range(start, stop):
        sparse_squares(centres, rows, row, squares[row], padded)
        for centre in range(out.shape[1]):
            out[row, centre] = padded[centre]
