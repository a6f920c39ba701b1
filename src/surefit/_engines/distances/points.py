"""Points, and the two layouts in which kernels read them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse

from surefit._data.memory import aligned, read_across, read_column, row_major_view
from surefit._runtime.compiling import frozen, helper, inline, kernel, summing_kernel
from surefit._runtime.intrinsics import (
    LANES,
    Lanes,
    broadcast,
    fma,
    load,
    read_lanes,
    start_of,
    store,
    transpose,
)
from surefit._runtime.pinned import Pinned
from surefit._runtime.threads import for_each, row_chunks, thread_count
from surefit._types import Floats, Integers

Points = Any  # a C-ordered float64 matrix, or a canonical CSR array; a point is a row

PANEL = 16  # points that lie side by side
STEP = 2 * PANEL  # strips of points start and end at multiples of this

_STRIP_VALUES = 32_768  # so that a strip stays in the second-level cache
_LEAST_MERGED_WORK = 10_000_000
_NO_ENTRIES = np.empty(0, np.int64), np.empty(0, np.int32), np.empty(0)


def is_sparse(points: Points) -> bool:
    return not isinstance(points, np.ndarray)


def as_dense(points: Points) -> Floats:
    return np.ascontiguousarray(points.toarray() if is_sparse(points) else points, np.float64)


def like(points: Points, example: Points) -> Points:
    """The points, dense or sparse as `example` is."""
    return scipy.sparse.csr_array(points) if is_sparse(example) else as_dense(points)


def squared_norms(points: Points) -> Floats:
    if is_sparse(points):
        _fill_sizes(Rows.of(points), sizes := np.empty((2, points.shape[0])))
        return np.asarray(sizes[0])
    return np.asarray(np.einsum("ij,ij->i", points, points))


def few_chunks(count: int, row_work: float, multiple: int = 1) -> range:
    """As `row_chunks`, for rows whose results do not depend on each other: four for each thread."""
    total = count * row_work
    setup = min(total / (48 * thread_count()), 3e7) if total > _LEAST_MERGED_WORK else 0
    return row_chunks(count, row_work, setup, multiple)


def in_chunks(task: Callable[[int, int], None], n_rows: int, row_work: float) -> None:
    """Run `task(start, stop)` over such rows, on all threads."""
    chunks = few_chunks(n_rows, row_work, PANEL)
    for_each(lambda start: task(start, min(start + chunks.step, n_rows)), chunks)


def whole_steps(count: int) -> int:
    return -(-count // STEP) * STEP


def _entries(matrix: Any) -> tuple[Integers, Integers, Floats]:
    return (
        np.ascontiguousarray(matrix.indptr, np.int64),
        np.ascontiguousarray(matrix.indices, np.int32),
        np.ascontiguousarray(matrix.data, np.float64),
    )


@dataclass(frozen=True)
class Rows(Pinned):
    """Points one after another. `starts` is empty unless they are sparse."""

    dense: Floats
    starts: Integers
    columns: Integers
    values: Floats

    @classmethod
    def of(cls, points: Points) -> "Rows":
        if is_sparse(points):
            return cls(np.empty((points.shape[0], 0)), *_entries(points))
        return cls(points, *_NO_ENTRIES)


@dataclass(frozen=True)
class Panels(Pinned):
    """Points arranged so that one row can be measured against many of them at once.

    Dense ones lie in `dense[panel, column, point]`, padded with zeros. Sparse ones are listed by
    column.
    """

    count: int
    strip: int  # how many to measure at a time
    dense: Floats
    starts: Integers
    points: Integers
    values: Floats
    sizes: Floats  # (measure, point), against the origin; of dense points only the squared one

    @classmethod
    def of(cls, points: Points) -> "Panels":
        count, width = points.shape
        if is_sparse(points):
            sizes = np.zeros((3, whole_steps(count)))
            _fill_sizes(Rows.of(points), sizes)
            by_column = _entries(points.tocsc())
            return cls(count, whole_steps(count), np.empty((0, 0, PANEL)), *by_column, sizes)
        dense = aligned((whole_steps(count) // PANEL, width, PANEL))
        sizes = np.zeros((1, whole_steps(count)))
        _fill_panels(
            frozen(np.ascontiguousarray(points, np.float64)),
            np.zeros(width),
            np.ones(width),
            dense,
            sizes[0],
        )
        strip = min(max(whole_steps(_STRIP_VALUES // (width + 1)), 2 * STEP), 8 * STEP)
        return cls(count, strip, dense, *_NO_ENTRIES, sizes)

    @property
    def work(self) -> float:
        """Rough processor cycles to measure a row against all the points."""
        if len(self.starts):
            return self.count + 3 * float(np.square(np.diff(self.starts)).sum()) / (self.count + 1)
        return float(self.count * (0.2 + self.dense.shape[1] / 14))


@inline
def lanes_of(row: Floats, column: int) -> Lanes:
    """Eight values of a row, or zeros past its end."""
    return read_lanes(start_of(row), 8 * column, np.float64, len(row) - column)


@inline
def sparse_dot(rows: Rows, row: int, vector: Floats) -> float:
    columns, values, total = rows.columns, rows.values, 0.0
    for entry in range(np.uint64(rows.starts[row]), np.uint64(rows.starts[row + 1])):
        total += values[entry] * vector[np.uint32(columns[entry])]
    return total


@inline
def add_sparse_row(rows: Rows, row: int, factor: float, vector: Floats) -> None:
    columns, values = rows.columns, rows.values
    for entry in range(np.uint64(rows.starts[row]), np.uint64(rows.starts[row + 1])):
        vector[np.uint32(columns[entry])] += factor * values[entry]


@summing_kernel
def _fill_sizes(rows: Rows, out: Floats) -> None:
    """The sums of each sparse row's squares, and of its magnitudes."""
    for row in range(len(rows.dense)):
        values, squares, magnitudes = rows.values[rows.starts[row] : rows.starts[row + 1]], 0.0, 0.0
        for k in range(len(values)):
            squares, magnitudes = squares + values[k] * values[k], magnitudes + abs(values[k])
        out[0, row], out[1, row] = squares, magnitudes


@helper
def _interleave_rows(
    address: int, stride: int, is_double: bool, height: int, origin: Floats, factor: Floats,
    panels: Floats,
) -> None:  # fmt: skip
    """By transposing squares of eight. The last row is repeated to the end of its square."""
    width, last = len(origin), address + (height - 1) * stride
    for top in range(0, height, LANES):
        panel, lane, first = panels[top // PANEL], top % PANEL, address + top * stride
        step = min(height - top - 1, LANES - 1)
        for column in range(0, width, LANES):
            count = width - column
            square = transpose((
                read_across(first, is_double, column, count),
                read_across(first + stride if step > 1 else last, is_double, column, count),
                read_across(first + 2 * stride if step > 2 else last, is_double, column, count),
                read_across(first + 3 * stride if step > 3 else last, is_double, column, count),
                read_across(first + 4 * stride if step > 4 else last, is_double, column, count),
                read_across(first + 5 * stride if step > 5 else last, is_double, column, count),
                read_across(first + 6 * stride if step > 6 else last, is_double, column, count),
                read_across(first + step * stride, is_double, column, count),
            ))  # fmt: skip
            for k in range(LANES):
                if k < count:
                    gaps = square[k] - broadcast(origin[column + k])
                    store(panel, (column + k, lane), gaps * broadcast(factor[column + k]))


@helper
def interleave(
    layout: Integers, row_major: bool, first: int, height: int, origin: Floats, factor: Floats,
    spare: Floats, panels: Floats,
) -> None:  # fmt: skip
    """Rows of a table as panels of `(x - origin) * factor`, with any values past `height`."""
    if row_major:
        address, stride, is_double = row_major_view(layout, first)
        _interleave_rows(address, stride, is_double, height, origin, factor, panels)
        return
    for column in range(len(layout)):
        read_column(layout, column, first, height, spare)
        centre, scale = broadcast(origin[column]), broadcast(factor[column])
        for row in range(0, height, LANES):
            scaled = (load(spare, (row,)) - centre) * scale
            store(panels, (row // PANEL, column, row % PANEL), scaled)


@kernel
def _fill_panels(
    points: Floats, zeros: Floats, ones: Floats, panels: Floats, sizes: Floats
) -> None:
    count, width = points.shape
    _interleave_rows(start_of(points), 8 * width, True, count, zeros, ones, panels)
    for point in range(count, len(sizes)):
        for column in range(width):
            panels[point // PANEL, column, point % PANEL] = 0.0
    for point in range(0, len(sizes), LANES):
        total = broadcast(0.0)
        for column in range(width):
            values = load(panels, (point // PANEL, column, point % PANEL))
            total = fma(values, values, total)
        store(sizes, (point,), total)
