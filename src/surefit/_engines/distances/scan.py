"""Search by brute force in float64: for sparse points, Manhattan distance, and what the screen
cannot resolve."""

from dataclasses import dataclass

import numpy as np

from surefit._data.memory import aligned
from surefit._engines.distances.measures import (
    DOT,
    SQUARED,
    TILE,
    measure_strip,
    separation,
    sparse_size,
    strip_length,
)
from surefit._engines.distances.nearest import Found, offer
from surefit._engines.distances.points import Panels, Points, Rows
from surefit._runtime.compiling import helper, inline, kernel
from surefit._runtime.intrinsics import LANES, broadcast, count_below, lesser, load, select, store
from surefit._runtime.pinned import Pinned
from surefit._types import Floats

_SLACK = 1e-10  # covers the rounding by which a strip's sums can differ from those that decide
_TINY = np.finfo(np.float64).tiny


@dataclass(frozen=True)
class Scan(Pinned):
    """With the measure `DOT`, points are sparse and of unit length, and distance is 1 - dot."""

    rows: Rows
    panels: Panels

    @classmethod
    def of(cls, points: Points) -> "Scan":
        return cls(Rows.of(points), Panels.of(points))

    def search(self, found: Found, start: int, stop: int) -> None:
        _search(self, found, start, stop, aligned((TILE + 1, self.panels.strip)))


@helper
def _sparse_separation(measure: int, a: Rows, row: int, b: Rows, other: int) -> float:
    i, j, total = a.starts[row], b.starts[other], 0.0
    while i < a.starts[row + 1] or j < b.starts[other + 1]:
        left = a.columns[i] if i < a.starts[row + 1] else 2**31
        right = b.columns[j] if j < b.starts[other + 1] else 2**31
        gap = (a.values[i] if left <= right else 0.0) - (b.values[j] if right <= left else 0.0)
        total += gap * gap if measure == SQUARED else abs(gap)
        i, j = i + (left <= right), j + (right <= left)
    return total


@inline
def _first_bound(rough: Floats, count: int, k: int, spare: Floats) -> float:
    """A value that `k` of the first `count` do not exceed, from the least in each lane."""
    least, bound = broadcast(np.inf), np.inf
    for first in range(0, count - LANES + 1, LANES):
        least = lesser(load(rough, (first,)), least)
    store(spare, (0,), least)
    for lane in range(LANES):
        is_enough = np.int64(count_below(least, spare[lane])) >= k - 1
        bound = lesser(select(is_enough, spare[lane], np.inf), bound)
    return bound


@helper
def _sift(scan: Scan, found: Found, row: int, start: int, rough: Floats, spare: Floats) -> None:
    measure, queries = found.measure, found.queries
    distances, points, count = found.distances[row], found.points[row], len(rough)
    if measure == DOT:
        for k in range(count):
            rough[k] = max(1.0 - rough[k], 0.0)
    elif len(queries.starts):
        own, sizes = sparse_size(measure, queries, row), scan.panels.sizes[measure]
        for k in range(count):
            rough[k] -= _SLACK * (own + sizes[k])
    bound = (
        np.inf
    )  # until the heap has filled, it spares most of the points that would pass through
    if not (start or len(queries.starts)):
        bound = _first_bound(rough, min(count, scan.panels.count), len(points), spare)
    for first in range(0, count, LANES):
        limit = lesser(bound, distances[0]) * (1 + _SLACK) + _TINY
        if limit < np.inf and not count_below(load(rough, (first,)), limit):
            continue
        for point in range(start + first, min(start + first + LANES, scan.panels.count)):
            distance = rough[point - start]
            if distance > limit:
                continue
            if not len(queries.starts):
                distance = separation(measure, queries.dense[row], scan.rows.dense[point])
            elif measure != DOT:
                distance = _sparse_separation(measure, queries, row, scan.rows, point)
            offer(distances, points, distance, point)


@kernel
def _search(scan: Scan, found: Found, first: int, stop: int, rough: Floats) -> None:
    panels = scan.panels
    for start in range(0, panels.count, panels.strip):
        for row in range(first, stop, TILE):
            height = min(TILE, stop - row)
            measure_strip(found.measure, found.queries, row, height, panels, start, rough)
            for k in range(height):
                _sift(
                    scan,
                    found,
                    row + k,
                    start,
                    rough[k, : strip_length(panels, start)],
                    rough[TILE],
                )
