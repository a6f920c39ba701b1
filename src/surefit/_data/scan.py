"""One pass that finds each column's range, and a checksum that also shows NaN and infinity."""

import math
from typing import NamedTuple

import numpy as np

from surefit._data.memory import (
    SPAN,
    address_ahead,
    aligned_zeros,
    eight_at,
    is_row_major,
    padded,
    read_across,
    row_major_view,
    values_at,
)
from surefit._runtime.compiling import allocating_kernel, helper, inline
from surefit._runtime.intrinsics import (
    LANES,
    broadcast,
    fma,
    greater,
    lane_sum,
    lesser,
    load,
    prefetch,
    store,
)
from surefit._runtime.threads import parallel_map, row_chunks
from surefit._types import Floats, Integers

LOW, HIGH, CHECKSUM = range(3)
# Small, so that no sum of finite values overflows.
CHECKSUM_WEIGHT = 2.0**-40

_GOLDEN = (math.sqrt(5) - 1) / 2
_ROW_WEIGHTS = 1 + np.arange(SPAN) * _GOLDEN % 1
_ROWS_AT_ONCE = 16
_COLUMNS_AHEAD = 4
_MOST_LISTED_WIDTH = 32  # up to which Python's sum is quicker than NumPy's test


class Scan(NamedTuple):
    # (LOW, HIGH or CHECKSUM, column). The checksum weighs each value by its row's position, so it
    # changes with any value or with their order.
    found: Floats
    all_finite: bool


def scan_columns(layout: Integers, n_rows: int) -> Scan:
    chunks = row_chunks(n_rows, len(layout), 0, SPAN)
    if len(chunks) == 1:
        found = _scan(layout, 0, n_rows)
    else:
        parts = parallel_map(lambda row: _scan(layout, row, min(row + chunks.step, n_rows)), chunks)
        low, high, checksum = np.stack(parts, axis=1)
        with np.errstate(invalid="ignore"):
            found = np.stack([low.min(axis=0), high.max(axis=0), checksum.sum(axis=0)])
    if len(layout) > _MOST_LISTED_WIDTH:
        return Scan(found, bool(np.isfinite(found[CHECKSUM]).all()))
    return Scan(found, math.isfinite(sum(found.tolist()[CHECKSUM])))


@inline
def _span_weight(first: int) -> float:
    return (1 + first // SPAN * _GOLDEN * _GOLDEN % 1) * CHECKSUM_WEIGHT


@helper
def _scan_across(layout: Integers, first: int, count: int, weights: Floats, found: Floats) -> None:
    address, stride, is_double = row_major_view(layout, first)
    for top in range(0, count, _ROWS_AT_ONCE):
        for column in range(0, len(layout), LANES):
            low, high = load(found, (LOW, column)), load(found, (HIGH, column))
            checksum = load(found, (CHECKSUM, column))
            for row in range(top, min(top + _ROWS_AT_ONCE, count)):
                x = read_across(address + row * stride, is_double, column, len(layout) - column)
                low, high = lesser(x, low), greater(x, high)
                checksum = fma(x, broadcast(weights[row]), checksum)
            store(found, (LOW, column), low)
            store(found, (HIGH, column), high)
            store(found, (CHECKSUM, column), checksum)


@helper
def _scan_down(
    layout: Integers,
    column: int,
    first: int,
    count: int,
    weights: Floats,
    values: Floats,
    found: Floats,
) -> None:
    source = values_at(layout, column, first, count, values)
    ahead = address_ahead(layout, column + _COLUMNS_AHEAD, len(layout), first, count)
    for row in range(count, padded(count)):
        values[row] = values[0]  # it has no weight, and does not widen the range
    low, high = broadcast(found[LOW, column]), broadcast(found[HIGH, column])
    checksum = broadcast(0.0)
    for row in range(0, count, LANES):
        prefetch(ahead + row * 8)
        x = eight_at(source, row)
        low, high = lesser(x, low), greater(x, high)
        checksum = fma(x, load(weights, (row,)), checksum)
    store(values, (0,), low)
    store(values, (LANES,), high)
    for lane in range(LANES):
        found[LOW, column] = min(found[LOW, column], values[lane])
        found[HIGH, column] = max(found[HIGH, column], values[LANES + lane])
    found[CHECKSUM, column] += lane_sum(checksum)


@helper
def _scan_spans(layout: Integers, start: int, stop: int, work: Floats, found: Floats) -> None:
    weights, values, row_major = work[:SPAN], work[SPAN:], is_row_major(layout)
    for column in range(found.shape[1]):
        found[LOW, column], found[HIGH, column] = np.inf, -np.inf
    for first in range(start, stop, SPAN):
        count, weight = min(SPAN, stop - first), _span_weight(first)
        for row in range(SPAN):
            weights[row] = _ROW_WEIGHTS[row] * weight if row < count else 0.0
        if row_major:
            _scan_across(layout, first, count, weights, found)
        else:
            for column in range(len(layout)):
                _scan_down(layout, column, first, count, weights, values, found)


@allocating_kernel
def _scan(layout: Integers, start: int, stop: int) -> Floats:
    width = padded(len(layout))
    found = aligned_zeros(3 * width).reshape(3, width)
    _scan_spans(layout, start, stop, aligned_zeros(2 * SPAN), found)
    packed = aligned_zeros(3 * len(layout)).reshape(3, len(layout))
    for field in range(3):
        for column in range(len(layout)):
            packed[field, column] = found[field, column]
    return packed
