"""Lloyd's two steps.

A row is skipped while Hamerly's bounds prove that its centre is still the nearest. Only rows that
change cluster touch the clusters' sums.
"""

import math
from dataclasses import dataclass

import numpy as np

from surefit._data.memory import aligned_zeros, is_row_major
from surefit._engines.clustering.cloud import Cloud, PinnedCloud
from surefit._engines.distances.centres import (
    AHEAD,
    Centres,
    best_two,
    bounds,
    describe,
    screen,
    settle,
    sparse_squares,
)
from surefit._engines.distances.measures import TILE, scaled_separation
from surefit._engines.distances.points import add_sparse_row, sparse_dot
from surefit._engines.matrices.matrix import prefetch_row, read_row
from surefit._runtime.compiling import allocating_kernel, helper, kernel
from surefit._runtime.intrinsics import call
from surefit._runtime.pinned import Pinned
from surefit._types import Array, Floats, Index, Integers

WEIGHT, COUNT, CHANGES = -3, -2, -1  # the fields that follow each cluster's column sums
_BATCH = 1024
_GROUP = 32
_MARGIN = 1 + 1e-12  # for the rounding of bounds in float64


@dataclass(frozen=True)
class Clusters(Pinned):
    centres: Centres
    sums: Floats  # (cluster, column and then field), about the origin
    labels: Integers  # -1 until assigned
    upper: Floats  # bounds on each row's distance to its centre, and to any other
    lower: Floats
    drift: Floats  # (2, cluster): how far its centre last moved, and the farthest that another did
    moved: Floats  # one number: the sum of the squares of those moves

    @classmethod
    def at(cls, cloud: Cloud, centres: Floats) -> "Clusters":
        count, n_rows = len(centres), cloud.n_rows
        return cls(
            Centres.of(centres, cloud.origin, cloud.factor, cloud.matrix.sparse is None),
            np.zeros((count, cloud.width + 3)), np.full(n_rows, -1, np.int32),
            np.full(n_rows, np.inf), np.zeros(n_rows), np.zeros((2, count)), np.zeros(1),
        )  # fmt: skip


@allocating_kernel
def move_centres(points: PinnedCloud, clusters: Clusters) -> None:
    """Put each centre at the mean of its rows."""
    sums, drift, mean = clusters.sums, clusters.drift, np.empty(len(points.origin))
    total = farthest = second = 0.0
    for k in range(len(sums)):
        centre, is_held = clusters.centres.points[k], sums[k, COUNT] > 0 and sums[k, WEIGHT] > 0
        share = 1 / sums[k, WEIGHT]
        for column in range(len(mean)):
            mean[column] = (
                points.origin[column] + sums[k, column] * share if is_held else centre[column]
            )
        moved = scaled_separation(mean, centre, points.factor)
        for column in range(len(mean)):
            centre[column] = mean[column]
        total, drift[0, k] = total + moved, math.sqrt(moved) * _MARGIN
        farthest, second = max(farthest, drift[0, k]), max(second, min(farthest, drift[0, k]))
    for k in range(len(sums)):
        drift[1, k] = second if drift[0, k] == farthest else farthest
    describe(clusters.centres)
    clusters.moved[0] = total


@helper
def _doubtful_rows(clusters: Clusters, first: int, stop: int, found: Integers) -> int:
    labels, upper, lower = clusters.labels[first:], clusters.upper[first:], clusters.lower[first:]
    count, drift = np.uint64(0), clusters.drift
    for row in range(stop - first):
        label = np.uint32(max(labels[row], 0))
        upper[row] = high = upper[row] + drift[0, label]
        lower[row] = low = lower[row] - drift[1, label]
        found[count] = first + row
        count += np.uint64(not high < low)
    return int(np.int64(count))


@helper
def _add_row(points: PinnedCloud, row: int, x: Floats, sign: float, sums: Floats) -> None:
    weight, origin, sparse = sign * points.weight[row], points.origin, points.sparse
    if len(sparse.starts):
        add_sparse_row(sparse, row, weight, sums)
    else:
        for column in range(len(x)):
            sums[column] += weight * (x[column] - origin[column])
    sums[WEIGHT] += weight
    sums[COUNT] += sign


@helper
def _transfer(
    points: PinnedCloud, clusters: Clusters, row: int, x: Floats, label: int, sums: Floats
) -> None:
    if clusters.labels[row] >= 0:
        _add_row(points, row, x, -1.0, sums[clusters.labels[row]])
    _add_row(points, row, x, 1.0, sums[label])
    clusters.labels[row] = label
    sums[0, CHANGES] += 1


@helper
def _assign_dense(
    points: PinnedCloud, clusters: Clusters, rows: Integers, count: int, scores: Array,
    found: Array, moving: Integers, x: Floats, sums: Floats,
) -> None:  # fmt: skip
    centres, layout, n_moving = clusters.centres, points.layout, 0
    row_major = is_row_major(layout)
    for first in range(0, count, _GROUP):
        size = min(_GROUP, count - first)
        screen(centres, points.singles, rows[first:], size, scores, found)
        for k in range(size):
            row = rows[first + k]
            label, upper, lower, is_sure = bounds(centres, points.squares[row], found, k)
            if not is_sure:
                position: Index = np.int64(row)
                read_row(layout, row_major, position, x)
                label = np.uint32(settle(centres, x, points.squares[row], scores[k], upper))
                upper, lower = np.inf, 0.0
            clusters.upper[row], clusters.lower[row] = upper, lower
            moving[0, n_moving], moving[1, n_moving] = row, label
            n_moving += label != clusters.labels[row]
    for k in range(n_moving):
        if row_major:
            prefetch_row(layout, moving[0, min(k + 6, n_moving - 1)])
        read_row(layout, row_major, moving[0, k], x)
        _transfer(points, clusters, moving[0, k], x, moving[1, k], sums)


@allocating_kernel
def assign_dense(
    points: PinnedCloud, clusters: Clusters, start: int, stop: int, sums: Floats
) -> None:
    """Give these rows their nearest centres, and add to `sums` what that changes."""
    rows, x = np.zeros(_BATCH + TILE + AHEAD, np.uint64), np.empty(len(points.origin))
    scores = (
        aligned_zeros(_GROUP // 2 * len(clusters.centres.tags)).view(np.float32).reshape(_GROUP, -1)
    )
    found, moving = np.empty((3, _GROUP), np.float32), np.empty((2, _BATCH + 1), np.int64)
    for first in range(start, stop, _BATCH):
        count = _doubtful_rows(clusters, first, min(first + _BATCH, stop), rows)
        _assign_dense(points, clusters, rows, count, scores, found, moving, x, sums)


@allocating_kernel
def assign_sparse(
    points: PinnedCloud, clusters: Clusters, start: int, stop: int, sums: Floats
) -> None:
    rows, scores = np.zeros(_BATCH + 1, np.uint64), np.empty(len(clusters.centres.tags))
    for first in range(start, stop, _BATCH):
        for position in rows[: _doubtful_rows(clusters, first, min(first + _BATCH, stop), rows)]:
            row: Index = np.int64(position)
            square = float(points.squares[row])
            sparse_squares(clusters.centres, points.sparse, row, square, scores)
            best, least, second = best_two(scores, len(clusters.sums))
            clusters.upper[row], clusters.lower[row] = math.sqrt(least) * _MARGIN, math.sqrt(second)
            if best != clusters.labels[row]:
                _transfer(points, clusters, row, scores, best, sums)


@allocating_kernel
def measure_dense(
    points: PinnedCloud, clusters: Clusters, start: int, stop: int, distances: Floats, gaps: Floats
) -> None:
    """Each row's squared distance to its centre; by cluster, the sums of `w (x - centre)`."""
    row_major, x = is_row_major(points.layout), np.empty(len(points.origin))
    for row in range(start, stop):
        label, weight = clusters.labels[row], points.weight[row]
        centre, sums = clusters.centres.points[label], gaps[label]
        if row_major:
            prefetch_row(points.layout, row + 16)
        read_row(points.layout, row_major, row, x)
        distances[row] = scaled_separation(x, centre, points.factor)
        for column in range(len(x)):
            sums[column] += weight * (x[column] - centre[column])


@kernel
def measure_sparse(
    points: PinnedCloud, clusters: Clusters, start: int, stop: int, distances: Floats
) -> None:
    sparse = points.sparse
    for row in range(start, stop):
        label = clusters.labels[row]
        total = points.squares[row] + clusters.centres.squares[label]
        total += sparse_dot(sparse, row, clusters.centres.slopes[:, label])
        distances[row] = max(total, 0.0)


@kernel
def iterate(
    points: PinnedCloud, clusters: Clusters, move: int, assign: int, most: int, tolerance: float
) -> tuple[int, float]:
    """Up to `most` rounds of moving and assigning, for tables too small to repay a call each.

    Gives the rounds, and the last squared move. It stops early where Lloyd's iteration would, or
    at an empty cluster. It takes the addresses of the two steps, so as not to compile them again.
    """
    sums, moved = clusters.sums, np.inf
    for done in range(1, most + 1):
        call(move, (points, clusters))
        moved, sums[0, CHANGES] = clusters.moved[0], 0
        call(assign, (points, clusters, np.int64(0), len(points.weight), sums))
        stops = moved <= tolerance or sums[0, CHANGES] == 0
        for k in range(len(sums)):
            stops |= sums[k, COUNT] == 0
        if stops:
            return done, moved
    return most, moved
