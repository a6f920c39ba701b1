"""Copying a table's columns into points, and the moments by which they are scaled."""

from typing import Any, NamedTuple

import numpy as np

from surefit._data.memory import SPAN, is_row_major, read_column, row_major_view
from surefit._data.numbers import Numbers
from surefit._engines.distances.points import Points, Rows, is_sparse
from surefit._runtime.compiling import frozen, kernel
from surefit._runtime.intrinsics import read
from surefit._runtime.threads import for_each, row_chunks
from surefit._types import Floats, Integers

_ROUNDING = 2.0**-51  # a column that varies by less, relatively, is constant


class Moments(NamedTuple):
    means: Floats
    deviations: Floats


def as_matrix(
    numbers: Numbers, centre: Floats, factor: Floats, out: Floats | None = None
) -> Floats:
    """`(numbers - centre) * factor`. `out` may be the matrix that `numbers` views."""
    matrix = np.empty((numbers.n_rows, numbers.width)) if out is None else out
    chunks, affine = row_chunks(len(matrix), 4 * numbers.width), np.stack([centre, factor])

    def fill(start: int) -> None:
        _fill(numbers.layout, affine, start, matrix[start : start + chunks.step], np.empty(SPAN))

    for_each(fill, chunks)
    return matrix


@kernel
def _fill(layout: Integers, affine: Floats, first: int, out: Floats, spare: Floats) -> None:
    centre, factor = affine[0], affine[1]
    if is_row_major(layout):
        for row in range(len(out)):
            (address, _, is_double), target = row_major_view(layout, first + row), out[row]
            if is_double:
                for k in range(len(target)):
                    target[k] = (read(address, 8 * k, np.float64) - centre[k]) * factor[k]
            else:
                for k in range(len(target)):
                    target[k] = (read(address, 4 * k, np.float32) - centre[k]) * factor[k]
        return
    for start in range(0, len(out), SPAN // 2):
        rows = out[start : start + SPAN // 2]
        for k in range(len(layout)):
            read_column(layout, k, first + start, len(rows), spare)
            for row in range(len(rows)):
                rows[row, k] = (spare[row] - centre[k]) * factor[k]


def moments(points: Points, weight: Floats) -> Moments:
    """Each column's weighted mean and standard deviation, at any origin and in any unit."""
    shares = weight / weight.sum()
    if is_sparse(points):
        means, deviations = _sparse_moments(points, shares)
    else:
        means, deviations, sizes = np.zeros((3, points.shape[1]))
        _dense_moments(Rows.of(points), frozen(shares), means, deviations, sizes)
    return Moments(means, np.where(deviations > _ROUNDING * np.abs(means), deviations, 0.0))


@kernel
def _dense_moments(
    rows: Rows, shares: Floats, means: Floats, deviations: Floats, sizes: Floats
) -> None:
    origin = rows.dense[0]
    for row in range(len(shares)):
        point, share = rows.dense[row], shares[row]
        for k in range(len(point)):
            means[k] += share * (point[k] - origin[k])
            sizes[k] = max(sizes[k], abs(point[k] - origin[k]))
    for k in range(len(means)):
        means[k], sizes[k] = means[k] + origin[k], 1 / max(sizes[k], 1e-300)
    for row in range(len(shares)):
        point, share = rows.dense[row], shares[row]
        for k in range(len(point)):
            deviations[k] += share * ((point[k] - means[k]) * sizes[k]) ** 2
    for k in range(len(means)):
        deviations[k] = np.sqrt(deviations[k]) / sizes[k]


def _sparse_moments(points: Any, shares: Floats) -> tuple[Floats, Floats]:
    columns, width = points.indices, points.shape[1]
    means, by_entry = shares @ points, shares.repeat(np.diff(points.indptr))
    squares = np.bincount(columns, by_entry * np.square(points.data - means[columns]), width)
    has_zeros = np.bincount(columns, minlength=width) < len(shares)
    zeros = (1 - np.bincount(columns, by_entry, width)).clip(0) * has_zeros
    return means, np.sqrt(squares + zeros * means**2)
