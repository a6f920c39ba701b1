"""Squared distances, Manhattan distances and dot products of a few rows with a strip of points.

Dense distances are sums over the differences themselves, and lose nothing far from the origin.
"""

from typing import Any

from surefit._engines.distances.points import PANEL, STEP, Panels, Rows, lanes_of
from surefit._runtime.compiling import helper, inline
from surefit._runtime.distance_lanes import magnitude
from surefit._runtime.intrinsics import (
    LANES,
    MANY_REGISTERS,
    Lanes,
    broadcast,
    fma,
    greater,
    lane_sum,
    load,
    store,
)
from surefit._types import Floats

SQUARED, MANHATTAN, DOT = range(3)
# The squared distance of dense points as |a|^2 + |b|^2 - 2 a.b. That is half the work, but it errs
# by the rounding of those terms.
EXPANDED = 3
TILE = 4  # rows measured together


@inline
def accumulate(measure: int, total: Lanes, a: Lanes, b: Lanes) -> Lanes:
    if measure == DOT:
        return fma(a, b, total)
    difference = a - b
    if measure == SQUARED:
        return fma(difference, difference, total)
    return total + magnitude(difference)


@inline
def _accumulate_four(measure: int, totals: Any, four: Any, other: Lanes) -> Any:
    return (
        accumulate(measure, totals[0], four[0], other),
        accumulate(measure, totals[1], four[1], other),
        accumulate(measure, totals[2], four[2], other),
        accumulate(measure, totals[3], four[3], other),
    )


@inline
def _store_four(out: Floats, position: int, totals: Any) -> None:
    store(out, (0, position), totals[0])
    store(out, (1, position), totals[1])
    store(out, (2, position), totals[2])
    store(out, (3, position), totals[3])


@inline
def _dense_tile(
    measure: int, rows: Floats, first: int, panels: Floats, start: int, count: int, out: Floats
) -> None:
    last, zero = len(rows) - 1, broadcast(0.0)
    a, b = rows[first], rows[min(first + 1, last)]
    c, d = rows[min(first + 2, last)], rows[min(first + 3, last)]
    for done in range(0, count, PANEL if MANY_REGISTERS else LANES):
        panel, lane = panels[(start + done) // PANEL], done % PANEL
        left = right = (zero, zero, zero, zero)
        for k in range(len(a)):
            four = broadcast(a[k]), broadcast(b[k]), broadcast(c[k]), broadcast(d[k])
            left = _accumulate_four(measure, left, four, load(panel, (k, lane)))
            if MANY_REGISTERS:
                right = _accumulate_four(measure, right, four, load(panel, (k, LANES)))
        _store_four(out, done, left)
        if MANY_REGISTERS:
            _store_four(out, done + LANES, right)


@inline
def _dense_row(
    measure: int, row: Floats, panels: Floats, start: int, count: int, out: Floats
) -> None:
    zero = broadcast(0.0)
    for done in range(0, count, STEP):
        a, b = panels[(start + done) // PANEL], panels[(start + done) // PANEL + 1]
        totals = (zero, zero, zero, zero)
        for k in range(len(row)):
            four = load(a, (k, 0)), load(a, (k, LANES)), load(b, (k, 0)), load(b, (k, LANES))
            totals = _accumulate_four(measure, totals, four, broadcast(row[k]))
        store(out, (0, done), totals[0])
        store(out, (0, done + LANES), totals[1])
        store(out, (0, done + 2 * LANES), totals[2])
        store(out, (0, done + 3 * LANES), totals[3])


@inline
def sparse_size(measure: int, rows: Rows, row: int) -> float:
    """A sparse row's measure against the origin."""
    size = 0.0
    for value in rows.values[rows.starts[row] : rows.starts[row + 1]]:
        size += value * value if measure == SQUARED else abs(value)
    return 0.0 if measure == DOT else size


@helper
def measure_sparse_row(measure: int, rows: Rows, row: int, panels: Panels, out: Floats) -> None:
    """Start as if the two shared no column, and correct for those that they do."""
    own, sizes = sparse_size(measure, rows, row), panels.sizes[measure]
    for point in range(len(sizes)):
        out[point] = own + sizes[point]
    for entry in range(rows.starts[row], rows.starts[row + 1]):
        column, value = rows.columns[entry], rows.values[entry]
        span = slice(panels.starts[column], panels.starts[column + 1])
        points, values = panels.points[span], panels.values[span]
        if measure == MANHATTAN:
            for k in range(len(points)):
                out[points[k]] += abs(value - values[k]) - abs(value) - abs(values[k])
        else:
            factor = value if measure == DOT else -2.0 * value
            for k in range(len(points)):
                out[points[k] & 0x7FFFFFFF] += factor * values[k]  # the mask rules out wrapping
    if measure != DOT:
        for point in range(len(sizes)):
            out[point] = max(out[point], 0.0)


@inline
def _dense(
    measure: int, rows: Floats, first: int, height: int, panels: Floats, start: int, count: int,
    out: Floats,
) -> None:  # fmt: skip
    if height == 1:
        _dense_row(measure, rows[first], panels, start, count, out)
    else:
        _dense_tile(measure, rows, first, panels, start, count, out)


@inline
def separation(measure: int, a: Floats, b: Floats) -> float:
    """The measure of one pair of dense points."""
    total = broadcast(0.0)
    for column in range(0, len(a), LANES):
        total = accumulate(measure, total, lanes_of(a, column), lanes_of(b, column))
    return float(lane_sum(total))


@helper
def scaled_separation(a: Floats, b: Floats, factor: Floats) -> float:
    """The squared distance of two dense points, with each difference times its factor."""
    total = broadcast(0.0)
    for column in range(0, len(a), LANES):
        gap = (lanes_of(a, column) - lanes_of(b, column)) * lanes_of(factor, column)
        total = fma(gap, gap, total)
    return float(lane_sum(total))


@helper
def fill_squares(rows: Floats, panels: Floats, out: Floats) -> None:
    """Squared distances as (row, point). `out` has room for whole tiles of rows."""
    for first in range(0, len(rows), TILE):
        _dense_tile(SQUARED, rows, first, panels, 0, len(panels) * PANEL, out[first:])


@helper
def fill_dots(rows: Floats, panels: Floats, out: Floats) -> None:
    """As `fill_squares`, for dot products."""
    for first in range(0, len(rows), TILE):
        _dense_tile(DOT, rows, first, panels, 0, len(panels) * PANEL, out[first:])


@inline
def _expand(row: Floats, sizes: Floats, dots: Floats) -> None:
    own, zero = broadcast(separation(DOT, row, row)), broadcast(0.0)
    for k in range(0, len(dots), LANES):
        squared = fma(broadcast(-2.0), load(dots, (k,)), own + load(sizes, (k,)))
        store(dots, (k,), greater(squared, zero))


@inline
def strip_length(panels: Panels, start: int) -> int:
    """The points in the strip from `start`, with padding."""
    return min(panels.strip, (panels.count - start + STEP - 1) // STEP * STEP)


@helper
def measure_strip(
    measure: int, rows: Rows, first: int, height: int, panels: Panels, start: int, out: Floats
) -> None:
    """Fill `out[:height]`, of `TILE` rows, for the rows from `first` and the strip from `start`.

    An entry has the same bits whichever tile it falls in.
    """
    count = strip_length(panels, start)
    if len(rows.starts):
        for row in range(height):
            measure_sparse_row(measure, rows, first + row, panels, out[row])
    elif measure == SQUARED:  # as a constant, it leaves no test in the loops
        _dense(SQUARED, rows.dense, first, height, panels.dense, start, count, out)
    elif measure == MANHATTAN:
        _dense(MANHATTAN, rows.dense, first, height, panels.dense, start, count, out)
    else:
        _dense(DOT, rows.dense, first, height, panels.dense, start, count, out)
        for row in range(height if measure == EXPANDED else 0):
            _expand(rows.dense[first + row], panels.sizes[SQUARED, start:], out[row, :count])
