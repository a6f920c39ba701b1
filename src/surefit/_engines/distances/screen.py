"""Euclidean search by brute force, which rules most points out in 16-bit integers.

Points are centred, pulled into a ball and rounded to a grid. Pulling never lengthens a distance,
and rounding lengthens it by at most the two points' rounding errors. So the exact distance on the
grid gives a lower bound, and only points that it cannot rule out are measured in float64.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from surefit._data.memory import aligned
from surefit._engines.distances.measures import SQUARED, TILE, separation
from surefit._engines.distances.nearest import Found, offer
from surefit._engines.distances.points import squared_norms
from surefit._engines.distances.words import GROUP, VECTORS, group_dots
from surefit._runtime.compiling import helper, inline, kernel, summing_kernel
from surefit._runtime.distance_lanes import WORDS, lanes_from, lowest_bit
from surefit._runtime.pinned import Pinned
from surefit._runtime.threads import for_each, row_chunks
from surefit._types import Floats, Integers, Mask

MOST_COLUMNS = 100_000  # rounding must not take a point far outside the ball
_RADIUS = 30_000.0  # in grid steps; scores, down to -1.5 times its square, must fit an int32
_LOWEST = -(2**31)
_CACHED_BYTES = 24_000


@dataclass(frozen=True)
class Screen(Pinned):
    """A point's *score* for a query is their dot product, less half the point's squared norm."""

    points: Floats
    order: Integers  # shuffled, or sorted points would each displace the one before
    centre: Floats
    scale: float  # grid steps in a unit
    pairs: Integers  # (group, pair of columns, point); the last pair is the score at the origin

    @classmethod
    def of(cls, points: Floats) -> "Screen":
        count, width = points.shape
        n_groups = -(-count // GROUP)
        # Whole groups are shuffled, each of evenly spaced points.
        order = np.random.default_rng(0).permutation(n_groups)[:, None]
        order = (order + n_groups * np.arange(GROUP)).ravel()
        sample = points[:: -(-count // (500 if width < 500 else 60))]
        centre = sample.mean(axis=0)
        norms = np.sort(squared_norms(sample - centre))
        radius = 3 * math.sqrt(norms[len(norms) * 98 // 100] or norms[-1] or 1.0)
        pairs = aligned((n_groups, (width + 1) // 2 + 1, GROUP), np.int32)
        screen = cls(points, order, centre, _RADIUS / min(radius, 1e300), pairs)
        chunks = row_chunks(n_groups, GROUP * (20 + 2 * width))

        def pack(start: int) -> None:
            grid = np.zeros((GROUP, 2 * (pairs.shape[1] - 1)), np.int16)
            _pack(screen, start, min(start + chunks.step, n_groups), grid, grid.view(np.int32))

        for_each(pack, chunks)
        return screen

    def search(self, found: Found, start: int, stop: int) -> Mask:
        """Gives the queries that it left unfinished, as the grid ruled out too little."""
        height = -(-(stop - start) // TILE) * TILE
        grid = np.zeros((height, 2 * (self.pairs.shape[1] - 1)), np.int16)
        least, norms = np.full(height, 2**31 - 1, np.int32), np.zeros(height, np.int64)
        budget = np.full(height, len(self.points) // 16 + 30 * found.points.shape[1])
        batch = _Batch(start, grid, norms, least, budget)
        _prepare(self, found, batch, stop - start)
        _search(self, found, batch)
        return np.asarray(budget[: stop - start] < 0)


@dataclass(frozen=True)
class _Batch(Pinned):
    first: int
    grid: Integers  # the queries
    norms: Integers
    least: Integers  # the score that a point needs to be measured
    budget: Integers  # how many more may be


@summing_kernel
def _round(screen: Screen, point: Floats, out: Integers) -> int:
    """Put a point on the grid, and give its squared norm there."""
    centre, length, norm = screen.centre, 0.0, 0
    for k in range(len(point)):
        length += (point[k] - centre[k]) ** 2
    scale = min(screen.scale, _RADIUS / math.sqrt(length))
    for k in range(len(point)):
        step = np.int32(np.rint(_difference(point[k], centre[k]) * scale))
        out[k] = step
        norm += int(step * step)
    return norm


@inline
def _difference(a: float, b: float) -> float:
    """Outside a summing kernel, so that the scale is not distributed over it."""
    return a - b


@kernel
def _pack(screen: Screen, start: int, stop: int, grid: Integers, words: Integers) -> None:
    for group in range(start, stop):
        out = screen.pairs[group]
        for lane in range(GROUP):
            point = min(screen.order[group * GROUP + lane], len(screen.points) - 1)
            out[len(out) - 1, lane] = -(_round(screen, screen.points[point], grid[lane]) // 2)
        for pair in range(words.shape[1]):
            for lane in range(GROUP):
                out[pair, lane] = words[lane, pair]


@kernel
def _prepare(screen: Screen, found: Found, batch: _Batch, count: int) -> None:
    for row in range(count):
        batch.norms[row] = _round(screen, found.queries.dense[batch.first + row], batch.grid[row])
        batch.least[row] = _LOWEST


@helper
def _measure(screen: Screen, found: Found, batch: _Batch, row: int, group: int, bits: int) -> None:
    query = found.queries.dense[batch.first + row]
    distances, points = found.distances[batch.first + row], found.points[batch.first + row]
    while bits:
        point = screen.order[group * GROUP + lowest_bit(bits)]
        bits &= bits - 1
        if point < len(screen.points):
            batch.budget[row] -= 1
            offer(distances, points, separation(SQUARED, query, screen.points[point]), point)
    # Each column of each of the two is rounded by up to half a step.
    reach = math.sqrt(distances[0]) * screen.scale + math.sqrt(len(query)) + 1.0
    least = (batch.norms[row] - reach * reach) / 2 - 1
    batch.least[row] = 2**31 - 1 if batch.budget[row] < 0 else least if least > _LOWEST else _LOWEST


@inline
def _passing(scores: Any, least: int) -> int:
    bits = lanes_from(scores[0], least) | lanes_from(scores[1], least) << WORDS
    if VECTORS == 4:
        bits |= (lanes_from(scores[2], least) | lanes_from(scores[3], least) << WORDS) << 2 * WORDS
    return int(bits)


@kernel
def _search(screen: Screen, found: Found, batch: _Batch) -> None:
    n_groups, least = len(screen.pairs), batch.least
    block = max(_CACHED_BYTES // (4 * GROUP * screen.pairs.shape[1]), 1)
    for first in range(0, n_groups, block):
        for row in range(0, len(least), TILE):
            for group in range(first, min(first + block, n_groups)):
                a, b, c, d = group_dots(True, screen.pairs[group], batch.grid[row:])
                bits = (
                    _passing(a, least[row]), _passing(b, least[row + 1]),
                    _passing(c, least[row + 2]), _passing(d, least[row + 3]),
                )  # fmt: skip
                if bits[0] | bits[1] | bits[2] | bits[3]:
                    for k in range(TILE):
                        if bits[k]:
                            _measure(screen, found, batch, row + k, group, bits[k])
