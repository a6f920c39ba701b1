"""Lloyd's two steps.

A row is skipped while Hamerly's bounds prove that its centre is still the nearest. Other dense
rows are screened in float32, with a bound on the rounding; float64 decides any that it leaves in
doubt. Only rows that change cluster touch the clusters' sums.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from surefit._data.memory import aligned_zeros, is_row_major
from surefit._engines.clustering.cloud import Cloud, Points, squared_distance
from surefit._engines.matrices.matrix import prefetch_row, read_row
from surefit._runtime.compiling import allocating_kernel, helper, inline, kernel
from surefit._runtime.intrinsics import (
    LANES,
    MANY_REGISTERS,
    broadcast,
    fma,
    greater,
    lesser,
    load,
    prefetch,
    start_of,
    store,
    where_less,
)
from surefit._runtime.pinned import Pinned
from surefit._runtime.single_lanes import (
    SINGLES,
    fma_singles,
    read_singles,
    repeat_single,
    two_least,
    write_singles,
)
from surefit._types import Array, Floats, Index, Integers

WEIGHT, COUNT, CHANGES = -3, -2, -1  # the fields that follow each cluster's column sums
_STEP = 2 * SINGLES if MANY_REGISTERS else SINGLES  # centres that are screened together
_BATCH = 1024
_GROUP = 32
_TINY, _HUGE = 1e-36, 1e36  # squares beyond these may underflow or overflow in float32
_MARGIN = 1 + 1e-12  # for the rounding of bounds in float64


@dataclass(frozen=True)
class Clusters(Pinned):
    centres: Floats
    sums: Floats  # (cluster, column and then field), about the origin
    labels: Integers  # -1 until assigned
    upper: Floats  # bounds on each row's distance to its centre, and to any other
    lower: Floats
    drift: Floats  # (2, cluster): how far its centre last moved, and the farthest that another did
    squares: Floats  # of each centre's distance from the origin
    screen: Array  # (column, cluster): a row times this, plus the last row, ranks the centres
    tags: Array  # the clusters' numbers, in float32

    @classmethod
    def at(cls, cloud: Cloud, centres: Floats) -> "Clusters":
        count, width, n_rows = len(centres), cloud.width, cloud.n_rows
        is_dense = cloud.matrix.sparse is None
        step = _STEP if is_dense else LANES
        size = -(-count // step) * step
        screen: Array = aligned_zeros((width + 1) * size // (1 + is_dense))
        screen = screen.view(np.float32 if is_dense else np.float64).reshape(width + 1, size)
        screen[width] = np.inf
        clusters = cls(
            np.array(centres, order="C"), np.zeros((count, width + 3)),
            np.full(n_rows, -1, np.int32),
            np.full(n_rows, np.inf), np.zeros(n_rows), np.zeros((2, count)), np.zeros(count),
            screen, np.arange(size, dtype=np.float32),
        )  # fmt: skip
        describe_centres(cloud.points, clusters)
        return clusters


@inline
def _slack(points: Points) -> float:
    """Times `|x|^2 + |c|^2`, it bounds the rounding in a screened squared distance."""
    return 0.0 if len(points.starts) else (len(points.origin) + 8) * 2.0**-23


@kernel
def describe_centres(points: Points, clusters: Clusters) -> None:
    origin, factor, screen = points.origin, points.factor, clusters.screen
    for k in range(len(clusters.centres)):
        centre = clusters.centres[k]
        clusters.squares[k] = squared_distance(centre, origin, factor)
        screen[len(origin), k] = clusters.squares[k] * (1 - _slack(points))
        for column in range(len(origin)):
            own = -2 * (centre[column] - origin[column]) * factor[column]
            screen[column, k] = own * factor[column] if len(points.starts) else own


@allocating_kernel
def move_centres(points: Points, clusters: Clusters) -> float:
    """Put each centre at the mean of its rows, and give the sum of the squared moves."""
    sums, drift, mean = clusters.sums, clusters.drift, np.empty(len(points.origin))
    total = farthest = second = 0.0
    for k in range(len(sums)):
        centre, is_held = clusters.centres[k], sums[k, COUNT] > 0 and sums[k, WEIGHT] > 0
        share = 1 / sums[k, WEIGHT]
        for column in range(len(mean)):
            mean[column] = (
                points.origin[column] + sums[k, column] * share if is_held else centre[column]
            )
        moved = squared_distance(mean, centre, points.factor)
        for column in range(len(mean)):
            centre[column] = mean[column]
        total, drift[0, k] = total + moved, math.sqrt(moved) * _MARGIN
        farthest, second = max(farthest, drift[0, k]), max(second, min(farthest, drift[0, k]))
    for k in range(len(sums)):
        drift[1, k] = second if drift[0, k] == farthest else farthest
    describe_centres(points, clusters)
    return total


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


@inline
def _four_more(sums: Any, four: Any, other: Any) -> Any:
    return (
        fma_singles(four[0], other, sums[0]),
        fma_singles(four[1], other, sums[1]),
        fma_singles(four[2], other, sums[2]),
        fma_singles(four[3], other, sums[3]),
    )


@inline
def _screen_four(singles: Array, rows: Integers, screen: Array, scores: Array) -> None:
    a, b, c, d = singles[rows[0]], singles[rows[1]], singles[rows[2]], singles[rows[3]]
    stride = 4 * screen.shape[1]
    for offset in range(0, stride, 4 * _STEP):
        top = start_of(screen) + offset
        start = read_singles(top + len(a) * stride)
        left = right = (start, start, start, start)
        if MANY_REGISTERS:
            start = read_singles(top + len(a) * stride + 4 * SINGLES)
            right = (start, start, start, start)
        for k in range(len(a)):
            four = (
                repeat_single(a[k]),
                repeat_single(b[k]),
                repeat_single(c[k]),
                repeat_single(d[k]),
            )
            left = _four_more(left, four, read_singles(top + k * stride))
            if MANY_REGISTERS:
                right = _four_more(right, four, read_singles(top + k * stride + 4 * SINGLES))
        for k in range(4):
            write_singles(start_of(scores) + k * stride + offset, left[k])
            if MANY_REGISTERS:
                write_singles(start_of(scores) + k * stride + offset + 4 * SINGLES, right[k])


@inline
def _best_two(scores: Array, tags: Array, count: int) -> Any:
    least, tag = read_singles(start_of(scores)), read_singles(start_of(tags))
    second = repeat_single(np.float32(np.inf))
    for offset in range(4 * SINGLES, 4 * count, 4 * SINGLES):
        score = read_singles(start_of(scores) + offset)
        second = lesser(greater(score, least), second)
        tag = where_less(score, least, read_singles(start_of(tags) + offset), tag)
        least = lesser(score, least)
    return two_least(least, second, tag)


@helper
def _settle(
    points: Points, clusters: Clusters, row: int, x: Floats, scores: Array, limit: float
) -> int:
    """The nearest centre, of those whose score is not above `limit`."""
    best, least = 0, np.inf
    for k in range(len(clusters.centres)):
        if not limit < scores[k] < np.inf:
            distance = squared_distance(x, clusters.centres[k], points.factor)
            if distance < least:
                best, least = k, distance
    clusters.upper[row], clusters.lower[row] = np.inf, 0.0
    return best


@helper
def _add_row(points: Points, row: int, x: Floats, sign: float, sums: Floats) -> None:
    weight, origin = sign * points.weight[row], points.origin
    if len(points.starts):
        for entry in range(points.starts[row], points.starts[row + 1]):
            sums[points.columns[entry]] += weight * points.values[entry]
    else:
        for column in range(len(x)):
            sums[column] += weight * (x[column] - origin[column])
    sums[WEIGHT] += weight
    sums[COUNT] += sign


@helper
def _transfer(
    points: Points, clusters: Clusters, row: int, x: Floats, label: int, sums: Floats
) -> None:
    if clusters.labels[row] >= 0:
        _add_row(points, row, x, -1.0, sums[clusters.labels[row]])
    _add_row(points, row, x, 1.0, sums[label])
    clusters.labels[row] = label
    sums[0, CHANGES] += 1


@helper
def _assign_dense(
    points: Points, clusters: Clusters, rows: Integers, count: int, scores: Array, found: Array,
    moving: Integers, x: Floats, sums: Floats,
) -> None:  # fmt: skip
    slack, layout, singles = _slack(points), points.layout, points.singles
    row_major, row_bytes, n_clusters = is_row_major(layout), 4 * len(layout), len(clusters.centres)
    n_moving = 0
    for first in range(0, count, _GROUP):
        size = min(_GROUP, count - first)
        for top in range(0, size, 4):
            for k in range(first + top + 12, first + top + 16):
                for offset in range(0, min(row_bytes, 512), 64):
                    prefetch(start_of(singles) + np.int64(rows[k]) * row_bytes + offset)
            _screen_four(singles, rows[first + top :], clusters.screen, scores[top:])
        # Loops of their own let the processor overlap one row's long chain with the next one's.
        for k in range(size):
            found[0, k], found[1, k], found[2, k] = _best_two(scores[k], clusters.tags, n_clusters)
        for k in range(size):
            row, label = rows[first + k], np.uint32(min(found[2, k], n_clusters - 1))
            square, own = points.squares[row], clusters.squares[label]
            high = found[0, k] + square * (1 + slack) + 2 * slack * own + _TINY
            low = found[1, k] + square * (1 - slack) - _TINY
            clusters.upper[row], clusters.lower[row] = math.sqrt(high), math.sqrt(low)
            if not (high < low and square + own < _HUGE):
                position: Index = np.int64(row)
                limit = high - square * (1 - slack) + _TINY if square < _HUGE else np.inf
                read_row(layout, row_major, position, x)
                label = np.uint32(_settle(points, clusters, position, x, scores[k], limit))
            moving[0, n_moving], moving[1, n_moving] = row, label
            n_moving += label != clusters.labels[row]
    for k in range(n_moving):
        if row_major:
            prefetch_row(layout, moving[0, min(k + 6, n_moving - 1)])
        read_row(layout, row_major, moving[0, k], x)
        _transfer(points, clusters, moving[0, k], x, moving[1, k], sums)


@allocating_kernel
def assign_dense(points: Points, clusters: Clusters, start: int, stop: int, sums: Floats) -> None:
    """Give these rows their nearest centres, and add to `sums` what that changes."""
    rows, x = np.zeros(_BATCH + 24, np.uint64), np.empty(len(points.origin))
    scores = aligned_zeros(_GROUP // 2 * len(clusters.tags)).view(np.float32).reshape(_GROUP, -1)
    found, moving = np.empty((3, _GROUP), np.float32), np.empty((2, _BATCH + 1), np.int64)
    for first in range(start, stop, _BATCH):
        count = _doubtful_rows(clusters, first, min(first + _BATCH, stop), rows)
        _assign_dense(points, clusters, rows, count, scores, found, moving, x, sums)


@helper
def _sparse_scores(points: Points, screen: Floats, row: int, scores: Floats) -> None:
    for k in range(0, len(scores), LANES):
        total = load(screen, (len(screen) - 1, k)) + broadcast(points.squares[row])
        for entry in range(np.uint64(points.starts[row]), np.uint64(points.starts[row + 1])):
            own = load(screen, (points.columns[entry], k))
            total = fma(broadcast(points.values[entry]), own, total)
        store(scores, (k,), greater(total, broadcast(0.0)))


@allocating_kernel
def assign_sparse(points: Points, clusters: Clusters, start: int, stop: int, sums: Floats) -> None:
    rows, scores = np.zeros(_BATCH + 1, np.uint64), np.empty(len(clusters.tags))
    for first in range(start, stop, _BATCH):
        for position in rows[: _doubtful_rows(clusters, first, min(first + _BATCH, stop), rows)]:
            row: Index = np.int64(position)
            _sparse_scores(points, clusters.screen, row, scores)
            best, least, second = 0, np.inf, np.inf
            for k in range(len(clusters.centres)):
                best = k if scores[k] < least else best
                least, second = min(least, scores[k]), min(second, max(least, scores[k]))
            clusters.upper[row], clusters.lower[row] = math.sqrt(least) * _MARGIN, math.sqrt(second)
            if best != clusters.labels[row]:
                _transfer(points, clusters, row, scores, best, sums)


@allocating_kernel
def measure_dense(
    points: Points, clusters: Clusters, start: int, stop: int, distances: Floats, gaps: Floats
) -> None:
    """Each row's squared distance to its centre; by cluster, the sums of `w (x - centre)`."""
    row_major, x = is_row_major(points.layout), np.empty(len(points.origin))
    for row in range(start, stop):
        label, weight = clusters.labels[row], points.weight[row]
        centre, sums = clusters.centres[label], gaps[label]
        if row_major:
            prefetch_row(points.layout, row + 16)
        read_row(points.layout, row_major, row, x)
        distances[row] = squared_distance(x, centre, points.factor)
        for column in range(len(x)):
            sums[column] += weight * (x[column] - centre[column])


@kernel
def measure_sparse(
    points: Points, clusters: Clusters, start: int, stop: int, distances: Floats
) -> None:
    for row in range(start, stop):
        label = clusters.labels[row]
        total = points.squares[row] + clusters.squares[label]
        for entry in range(points.starts[row], points.starts[row + 1]):
            total += points.values[entry] * clusters.screen[points.columns[entry], label]
        distances[row] = max(total, 0.0)


@allocating_kernel
def iterate_dense(
    points: Points, clusters: Clusters, most: int, tolerance: float
) -> tuple[int, float]:
    """Up to `most` rounds of moving and assigning, for tables too small to repay a call each.

    Gives the rounds, and the last squared move. It stops early where Lloyd's iteration would, or
    at an empty cluster.
    """
    sums, moved = clusters.sums, np.inf
    for done in range(1, most + 1):
        moved, sums[0, CHANGES] = move_centres(points, clusters), 0
        assign_dense(points, clusters, 0, len(points.weight), sums)
        stops = moved <= tolerance or sums[0, CHANGES] == 0
        for k in range(len(sums)):
            stops |= sums[k, COUNT] == 0
        if stops:
            return done, moved
    return most, moved
