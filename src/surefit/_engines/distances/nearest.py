"""A query's best points so far.

Searches differ only in which points they can rule out, and leave the rest to `separation`. So all
give the same answer, to the bit.
"""

from dataclasses import dataclass

import numpy as np

from surefit._engines.distances.points import Rows
from surefit._runtime.compiling import helper, inline, kernel
from surefit._runtime.pinned import Pinned
from surefit._types import Floats, Integers

NOBODY = np.iinfo(np.int64).max


@dataclass(frozen=True)
class Found(Pinned):
    """For each query, a heap of (distance, point) with the worst first."""

    queries: Rows
    measure: int
    distances: Floats
    points: Integers

    @classmethod
    def empty(cls, queries: Rows, measure: int, k: int) -> "Found":
        shape = len(queries.dense), k
        return cls(queries, measure, np.full(shape, np.inf), np.full(shape, NOBODY))


@inline
def precedes(distance: float, point: int, other_distance: float, other_point: int) -> bool:
    """Of points at the same distance, the earlier is the nearer."""
    return (distance < other_distance) | ((distance == other_distance) & (point < other_point))


@helper
def _replace_worst(
    distances: Floats, points: Integers, size: int, distance: float, point: int
) -> None:
    place, child = 0, 1
    while child < size:
        other = min(child + 1, size - 1)
        child += precedes(distances[child], points[child], distances[other], points[other])
        if not precedes(distance, point, distances[child], points[child]):
            break
        distances[place], points[place] = distances[child], points[child]
        place, child = child, 2 * child + 1
    distances[place], points[place] = distance, point


@inline
def offer(distances: Floats, points: Integers, distance: float, point: int) -> None:
    if precedes(distance, point, distances[0], points[0]):
        _replace_worst(distances, points, len(points), distance, point)


@kernel
def sort_found(found: Found, start: int, stop: int) -> None:
    """Turn these queries' heaps into lists, nearest first."""
    for query in range(start, stop):
        distances, points = found.distances[query], found.points[query]
        for size in range(len(points) - 1, 0, -1):
            distance, point = distances[size], points[size]
            distances[size], points[size] = distances[0], points[0]
            _replace_worst(distances, points, size, distance, point)
