"""A row's nearest among a few dense *centres*, with bounds on its distance to that and the next.

Distances are in columns times `factor`. Dense rows are screened in float32, with a bound on the
rounding, and float64 decides any that it leaves in doubt.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from surefit._data.memory import aligned
from surefit._engines.distances.measures import TILE, scaled_separation
from surefit._engines.distances.points import Rows
from surefit._engines.distances.words import dots_of_four, write_vectors
from surefit._runtime.compiling import helper, inline, kernel
from surefit._runtime.distance_lanes import WORDS, read_words, two_least
from surefit._runtime.intrinsics import (
    LANES,
    broadcast,
    fma,
    greater,
    lesser,
    load,
    prefetch,
    select,
    start_of,
    store,
    where_less,
)
from surefit._runtime.pinned import Pinned
from surefit._types import Array, Floats, Integers

AHEAD = 4 * TILE  # how far past the rows that it is given `screen` reads their list

_VECTORS = 2  # more would be wasted on the usual few centres
_GROUP = _VECTORS * WORDS
_TINY, _HUGE = 1e-36, 1e36  # squares beyond these may underflow or overflow in float32


@dataclass(frozen=True)
class Centres(Pinned):
    """A centre's *score* for a row is their squared distance, less the row's from the origin."""

    points: Floats  # call `describe` after moving them
    origin: Floats  # zero for sparse rows
    factor: Floats
    squares: Floats  # of each centre's distance from the origin
    slack: float  # times `|x|^2 + |c|^2`, it bounds the rounding in a screened squared distance
    groups: Array  # for dense rows: the coefficients of the scores, as `words` lays them out
    slopes: Floats  # for sparse rows: the same as (column, centre)
    tags: Array  # the centres' numbers with padding, in float32

    @classmethod
    def of(cls, points: Floats, origin: Floats, factor: Floats, for_dense: bool) -> "Centres":
        (count, width), step = points.shape, _GROUP if for_dense else LANES
        size = -(-count // step) * step
        groups = aligned((size // _GROUP * for_dense, width + 1, _GROUP), np.float32)
        slopes = aligned((width + 1, 0 if for_dense else size))
        groups[:], slopes[:] = 0, 0
        groups[:, width] = slopes[width] = np.inf
        centres = cls(
            np.array(points, order="C"), origin, factor, np.zeros(count), (width + 8) * 2.0**-23,
            groups, slopes, np.arange(size, dtype=np.float32),
        )  # fmt: skip
        describe(centres)
        return centres


@kernel
def describe(centres: Centres) -> None:
    origin, factor, width = centres.origin, centres.factor, len(centres.origin)
    for k in range(len(centres.points)):
        point = centres.points[k]
        square = centres.squares[k] = scaled_separation(point, origin, factor)
        if len(centres.groups):
            group, lane = centres.groups[k // _GROUP], k % _GROUP
            group[width, lane] = square * (1 - centres.slack)
            for column in range(width):
                group[column, lane] = -2 * (point[column] - origin[column]) * factor[column]
        else:
            centres.slopes[width, k] = square
            for column in range(width):
                centres.slopes[column, k] = -2 * point[column] * factor[column] * factor[column]


@inline
def _screened_two(scores: Array, tags: Array, count: int) -> Any:
    least, tag = read_words(start_of(scores)), read_words(start_of(tags))
    other = read_words(start_of(scores) + 4 * WORDS)
    second = greater(other, least)
    tag = where_less(other, least, read_words(start_of(tags) + 4 * WORDS), tag)
    least = lesser(other, least)
    for offset in range(8 * WORDS, 4 * count, 4 * WORDS):
        score = read_words(start_of(scores) + offset)
        second = lesser(greater(score, least), second)
        tag = where_less(score, least, read_words(start_of(tags) + offset), tag)
        least = lesser(score, least)
    return two_least(least, second, tag)


@inline
def screen(
    centres: Centres, singles: Array, rows: Integers, count: int, scores: Array, found: Array
) -> None:
    """Score the first `count` of `rows`, which pick from `singles`: `(x - origin) * factor`.

    `found` gets, in its three rows, each one's least score, its next least, and the least's centre.
    """
    start, size = start_of(singles), 4 * singles.shape[1]
    for top in range(0, count, TILE):
        for k in range(top + AHEAD - TILE, top + AHEAD):
            for offset in range(0, min(size, 512), 64):
                prefetch(start + np.int64(rows[k]) * size + offset)
        four = (
            start + np.int64(rows[top]) * size, start + np.int64(rows[top + 1]) * size,
            start + np.int64(rows[top + 2]) * size, start + np.int64(rows[top + 3]) * size,
        )  # fmt: skip
        for group in range(len(centres.groups)):
            dots = dots_of_four(False, _VECTORS, centres.groups[group], four)
            write_vectors(dots, _VECTORS, scores[top:], group * _GROUP)
    # A loop of its own lets the processor overlap one row's long chain with the next one's.
    for k in range(count):
        found[0, k], found[1, k], found[2, k] = _screened_two(
            scores[k], centres.tags, len(centres.points)
        )


@inline
def bounds(centres: Centres, square: float, found: Array, k: int) -> tuple[Any, float, float, bool]:
    """For screened row `k`, whose squared distance from the origin is `square`: its likely centre,
    bounds on its distance to that and to any other, and whether they prove the choice."""
    label, slack = np.uint32(min(found[2, k], len(centres.points) - 1)), centres.slack
    own = centres.squares[label]
    high = found[0, k] + square * (1 + slack) + 2 * slack * own + _TINY
    low = found[1, k] + square * (1 - slack) - _TINY
    return label, math.sqrt(high), math.sqrt(low), high < low and square + own < _HUGE


@helper
def settle(centres: Centres, x: Floats, square: float, scores: Array, upper: float) -> int:
    """The nearest centre in float64, of those that their scores let lie within `upper`."""
    limit = upper * upper - square * (1 - centres.slack) + _TINY if square < _HUGE else np.inf
    best, least = 0, np.inf
    for k in range(len(centres.points)):
        if not limit < scores[k] < np.inf:
            distance = scaled_separation(x, centres.points[k], centres.factor)
            if distance < least:
                best, least = k, distance
    return best


@inline
def best_two(squares: Floats, count: int) -> tuple[int, float, float]:
    """The position of the least, the least and the next."""
    best, least, second = 0.0, np.inf, np.inf
    for k in range(count):
        best = select(squares[k] < least, float(k), best)
        least, second = lesser(squares[k], least), lesser(greater(squares[k], least), second)
    return int(best), least, second


@inline
def sparse_square(rows: Rows, row: int, factor: Floats) -> float:
    """A sparse row's squared distance from the origin."""
    total = 0.0
    for entry in range(np.uint64(rows.starts[row]), np.uint64(rows.starts[row + 1])):
        scaled = rows.values[entry] * factor[np.uint32(rows.columns[entry])]
        total += scaled * scaled
    return total


@inline
def sparse_squares(centres: Centres, rows: Rows, row: int, square: float, out: Floats) -> None:
    """A sparse row's squared distance to each centre, from its own to the origin."""
    slopes = centres.slopes
    for k in range(0, len(out), LANES):
        total = load(slopes, (len(slopes) - 1, k)) + broadcast(square)
        for entry in range(np.uint64(rows.starts[row]), np.uint64(rows.starts[row + 1])):
            own = load(slopes, (np.uint32(rows.columns[entry]), k))
            total = fma(broadcast(rows.values[entry]), own, total)
        store(out, (k,), greater(total, broadcast(0.0)))
