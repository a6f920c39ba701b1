"""Evenly spaced order statistics of many columns.

Eight columns are sorted at once, one in each lane, by a bitonic network. It has no branches and no
shuffles, and takes a row-major table as it lies.
"""

import numpy as np

from surefit._data.memory import (
    ADDRESS,
    CACHE_LINE,
    KIND,
    KINDS,
    STRIDE,
    aligned_zeros,
    is_row_major,
    read_values,
    row_major_view,
)
from surefit._runtime.compiling import allocating_kernel, helper, inline
from surefit._runtime.intrinsics import (
    LANES,
    Lanes,
    broadcast,
    greater,
    lesser,
    load,
    prefetch,
    read,
    read_lanes,
    store,
    where_less,
)
from surefit._runtime.threads import for_each, row_chunks
from surefit._types import Floats, Integers

_DOUBLE = KINDS[np.dtype(np.float64)]
_CELL_WORK = 8


def rank_columns(layout: Integers, rows: Integers, count: int) -> tuple[Floats, Integers]:
    """Quantiles of each column's known values in these rows, and how many do not exceed each."""
    shape = len(layout), count
    quantiles, at_most = np.empty(shape), np.empty(shape, np.int16)
    chunks = row_chunks(len(layout), _CELL_WORK * len(rows), multiple=LANES)

    def task(start: int) -> None:
        own = slice(start, start + chunks.step)
        _rank(layout[own], rows, quantiles[own], at_most[own])

    for_each(task, chunks)
    return quantiles, at_most


@allocating_kernel
def _rank(layout: Integers, rows: Integers, quantiles: Floats, at_most: Integers) -> None:
    size = 8
    while size < len(rows):
        size *= 2
    work = aligned_zeros((size + 1) * LANES)
    tile, known = work[LANES:], work[:LANES]
    lie_across = is_row_major(layout)
    for first in range(0, len(layout), LANES):
        _gather(layout, first, lie_across, rows, tile, known)
        _put_nulls_last(tile, len(rows), known)
        _sort(tile, len(rows))
        _summarise(tile, known, first, quantiles, at_most)


@helper
def _gather(
    layout: Integers, first: int, lie_across: bool, rows: Integers, tile: Floats, spare: Floats
) -> None:
    count = min(LANES, len(layout) - first)
    address, stride, is_double = row_major_view(layout, 0)
    if lie_across and is_double:
        for k in range(len(rows)):
            offset = rows[k] * stride + first * 8
            prefetch(address + offset + 2 * CACHE_LINE)
            _put(tile, k, read_lanes(address, offset, np.float64, count))
        return
    for lane in range(count):
        address, stride = layout[first + lane, ADDRESS], layout[first + lane, STRIDE]
        kind = layout[first + lane, KIND]
        for k in range(len(rows)):
            if kind == _DOUBLE:
                value = read(address, rows[k] * stride, np.float64)
            else:
                read_values(address + rows[k] * stride, 0, kind, 1, spare)
                value = spare[0]
            tile[np.uint64(k * LANES + lane)] = value


@inline
def _get(tile: Floats, row: int) -> Lanes:
    return load(tile, (np.uint64(row * LANES),))


@inline
def _put(tile: Floats, row: int, values: Lanes) -> None:
    store(tile, (np.uint64(row * LANES),), values)


@helper
def _put_nulls_last(tile: Floats, n_rows: int, known: Floats) -> None:
    """They, and the spare rows, become infinite. `known` counts the other values."""
    zero, one, last = broadcast(0.0), broadcast(1.0), broadcast(np.inf)
    count = zero
    for row in range(n_rows):
        x = _get(tile, row)
        count += where_less(x, one, one, where_less(zero, x, one, zero))
        _put(tile, row, lesser(x, last))
    for row in range(n_rows, len(tile) // LANES):
        _put(tile, row, last)
    _put(known, 0, count)


@inline
def _ordered(a: Lanes, b: Lanes) -> tuple[Lanes, Lanes]:
    return lesser(a, b), greater(b, a)


@inline
def _sort_four(tile: Floats, row: int) -> None:
    a, b = _ordered(_get(tile, row), _get(tile, row + 1))
    c, d = _ordered(_get(tile, row + 2), _get(tile, row + 3))
    (a, c), (b, d) = _ordered(a, c), _ordered(b, d)
    b, c = _ordered(b, c)
    _put(tile, row, a)
    _put(tile, row + 1, b)
    _put(tile, row + 2, c)
    _put(tile, row + 3, d)


@helper
def _split(tile: Floats, start: int, stop: int, step: int, mirrors: bool) -> None:
    """Cut each bitonic run of `8 * step` rows into eight, in order: three levels of the network.

    With `mirrors`, a run is two sorted halves, and the second is read backwards.
    """
    back = -step if mirrors else step
    for run in range(start, stop, 8 * step):
        for k in range(step):
            low, high = run + k, run + 4 * step + (step - 1 - k if mirrors else k)
            source = high + 3 * step if mirrors else high
            a, e = _ordered(_get(tile, low), _get(tile, source))
            b, f = _ordered(_get(tile, low + step), _get(tile, source + back))
            c, g = _ordered(_get(tile, low + 2 * step), _get(tile, source + 2 * back))
            d, h = _ordered(_get(tile, low + 3 * step), _get(tile, source + 3 * back))
            (a, c), (b, d) = _ordered(a, c), _ordered(b, d)
            (e, g), (f, h) = _ordered(e, g), _ordered(f, h)
            (a, b), (c, d) = _ordered(a, b), _ordered(c, d)
            (e, f), (g, h) = _ordered(e, f), _ordered(g, h)
            _put(tile, low, a)
            _put(tile, low + step, b)
            _put(tile, low + 2 * step, c)
            _put(tile, low + 3 * step, d)
            _put(tile, high, e)
            _put(tile, high + step, f)
            _put(tile, high + 2 * step, g)
            _put(tile, high + 3 * step, h)


@helper
def _sort(tile: Floats, n_rows: int) -> None:
    """Rows from `n_rows` on are infinite, so runs that hold only those are left alone."""
    for row in range(0, n_rows, 4):
        _sort_four(tile, row)
    size = len(tile) // LANES
    part = min(size, 256)  # which stays in the first cache
    for start in range(0, n_rows, part):
        _merge(tile, start, min(start + part, n_rows), 8, part)
    _merge(tile, 0, n_rows, 2 * part, size)


@helper
def _merge(tile: Floats, start: int, stop: int, length: int, longest: int) -> None:
    """Join sorted runs in pairs, to runs of `length`, and so on up to `longest`."""
    while length <= longest:
        step, mirrors = length, True
        while step > 1:
            step = max(step // 8, 1)
            _split(tile, start, stop, step, mirrors)
            mirrors = False
        length *= 2


@helper
def _summarise(
    tile: Floats, known: Floats, first: int, quantiles: Floats, at_most: Integers
) -> None:
    n_gaps = quantiles.shape[1] - 1
    for lane in range(min(LANES, len(quantiles) - first)):
        n_known, count = int(known[lane]), 0
        gap = max(n_known - 1, 0) / n_gaps
        for k in range(n_gaps + 1):
            rank = int(k * gap + 0.5)
            value, count = tile[np.uint64(rank * LANES + lane)], max(count, min(rank + 1, n_known))
            while count < n_known and tile[np.uint64(count * LANES + lane)] <= value:
                count += 1
            quantiles[first + lane, k] = value if n_known else np.nan
            at_most[first + lane, k] = count
