"""A linear map of a matrix's rows, in one pass over them where they lie."""

import functools

import numpy as np

from surefit._data.memory import aligned_zeros, is_row_major
from surefit._engines.distances.measures import TILE, fill_dots
from surefit._engines.distances.points import (
    PANEL,
    Rows,
    in_chunks,
    interleave,
    sparse_dot,
)
from surefit._engines.matrices.matrix import Matrix, rows_at_once
from surefit._runtime.compiling import allocating_kernel, inline
from surefit._runtime.intrinsics import LANES, broadcast, fma, read_lanes, start_of, store
from surefit._types import Floats, Integers


class Projector:
    """`(X - centre) @ axes.T + shift`. A row with a null or an infinity gets no finite result."""

    def __init__(self, axes: Floats, centre: Floats | None = None, shift: Floats | None = None):
        self._axes, self._ones = np.array(axes, order="C"), np.ones(axes.shape[1])
        self._centre = np.zeros(axes.shape[1]) if centre is None else np.array(centre)
        self._shift = np.zeros(len(axes)) if shift is None else np.array(shift)

    @functools.cached_property
    def _by_column(self) -> Floats:
        """(column, axis), and last the map of a row of zeros."""
        zero = self._shift - np.einsum("kj,j->k", self._axes, self._centre)
        return np.ascontiguousarray(np.vstack([self._axes.T, zero]))

    def __call__(self, matrix: Matrix) -> Floats:
        """(row, axis)."""
        count, width = self._axes.shape
        if matrix.width != width:  # kernels do not check bounds
            raise ValueError(f"The rows have {matrix.width} columns, not {width}.")
        out = np.empty((matrix.n_rows, count))
        if matrix.sparse is None:
            parts = matrix.numbers.layout, self._centre, self._ones, self._axes, self._shift
            task, work = functools.partial(_project_dense, *parts, out), width * (2 + count / 16)
        else:
            task = functools.partial(_project_sparse, matrix.rows, self._by_column, out)
            work = 20 + matrix.sparse.nnz / (len(out) or 1) * (3 + count / 4)
        in_chunks(task, len(out), work + 2 * count)
        return out


@inline
def panel_rows(width: int, count: int, row_major: bool, n_rows: int) -> int:
    """How many rows to interleave at a time, to meet `count` axes or centres.

    Wide rows take more than fit in cache if there is much to read again for each block, or if short
    runs of each column would keep the processor waiting.
    """
    least = min(count // 4, 3 * PANEL) if row_major else 4 * PANEL
    return (min(max(rows_at_once(width), least), max(n_rows, 1)) + PANEL - 1) // PANEL * PANEL


@allocating_kernel
def _project_dense(
    layout: Integers, centre: Floats, ones: Floats, axes: Floats, shift: Floats, out: Floats,
    start: int, stop: int,
) -> None:  # fmt: skip
    (count, width), row_major = axes.shape, is_row_major(layout)
    size = panel_rows(width, count, row_major, stop - start)
    spare, panels = aligned_zeros(size), aligned_zeros(size * width).reshape(-1, width, PANEL)
    dots = aligned_zeros((count + TILE) * size).reshape(-1, size)
    for first in range(start, stop, size):
        rows = out[first : min(first + size, stop)]
        interleave(layout, row_major, first, len(rows), centre, ones, spare, panels)
        fill_dots(axes, panels, dots)
        for axis in range(count):
            own = shift[axis]
            for row in range(len(rows)):
                rows[row, axis] = dots[axis, row] + own


@allocating_kernel
def _project_sparse(rows: Rows, by_column: Floats, out: Floats, start: int, stop: int) -> None:
    count, last, sums = out.shape[1], len(by_column) - 1, np.empty(LANES)
    if count == 1:
        for row in range(start, stop):
            out[row, 0] = sparse_dot(rows, row, by_column[:, 0]) + by_column[last, 0]
        return
    for row in range(start, stop):
        for first in range(0, count, LANES):
            address, left = start_of(by_column) + 8 * first, count - first
            total = read_lanes(address, 8 * count * last, np.float64, left)
            for entry in range(np.uint64(rows.starts[row]), np.uint64(rows.starts[row + 1])):
                slopes = read_lanes(address, 8 * count * rows.columns[entry], np.float64, left)
                total = fma(broadcast(rows.values[entry]), slopes, total)
            store(sums, (0,), total)
            for k in range(LANES):
                if k < left:
                    out[row, first + k] = sums[k]
