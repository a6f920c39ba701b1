"""Copying a table's columns into points, and the moments by which they are scaled."""

from typing import NamedTuple

import numpy as np

from surefit._data.memory import SPAN, is_row_major, padded, read_column, row_major_view
from surefit._data.numbers import Numbers
from surefit._engines.distances.points import Points, is_sparse, lanes_of
from surefit._engines.matrices.matrix import Matrix
from surefit._engines.matrices.moments import column_moments
from surefit._runtime.compiling import frozen, kernel
from surefit._runtime.distance_lanes import magnitude
from surefit._runtime.intrinsics import LANES, broadcast, fma, greater, load, read, store
from surefit._runtime.threads import for_each, row_chunks
from surefit._types import Floats, Integers

_ROUNDING = 2.0**-51  # a column that varies by less, relatively, is constant


class Spread(NamedTuple):
    means: Floats
    deviations: Floats


def as_matrix(
    numbers: Numbers, centre: Floats, factor: Floats, out: Floats | None = None
) -> Floats:
    """`(numbers - centre) * factor`. `out` may be the matrix that `numbers` views."""
    matrix = np.empty((numbers.n_rows, numbers.width)) if out is None else out
    chunks, affine = row_chunks(len(matrix), 4 * numbers.width), np.array([centre, factor])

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


def moments(points: Points, weight: Floats) -> Spread:
    """Each column's weighted mean and standard deviation, at any origin and in any unit."""
    if is_sparse(points):
        found = column_moments(Matrix.of(points), weight / weight.max())
        means, deviations = found.means[0], np.sqrt(found.variances[0])
    else:
        sums = np.zeros((3, padded(points.shape[1])))
        _dense_moments(frozen(np.ascontiguousarray(points)), weight / weight.sum(), sums)
        means, deviations, _ = sums[:, : points.shape[1]]
    return Spread(means, np.where(deviations > _ROUNDING * np.abs(means), deviations, 0.0))


@kernel
def _dense_moments(points: Floats, shares: Floats, sums: Floats) -> None:
    """`sums` gets the means, the deviations, and the factors that kept their squares in range."""
    origin, columns = points[0], range(0, points.shape[1], LANES)
    for row in range(len(points)):
        for k in columns:
            gaps = lanes_of(points[row], k) - lanes_of(origin, k)
            store(sums, (0, k), fma(broadcast(shares[row]), gaps, load(sums, (0, k))))
            store(sums, (2, k), greater(magnitude(gaps), load(sums, (2, k))))
    for k in range(len(origin)):
        sums[0, k], sums[2, k] = sums[0, k] + origin[k], 1 / greater(sums[2, k], 1e-300)
    for row in range(len(points)):
        for k in columns:
            gaps = (lanes_of(points[row], k) - load(sums, (0, k))) * load(sums, (2, k))
            store(sums, (1, k), fma(broadcast(shares[row]) * gaps, gaps, load(sums, (1, k))))
    for k in range(len(origin)):
        sums[1, k] = np.sqrt(sums[1, k]) / sums[2, k]
