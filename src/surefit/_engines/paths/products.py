"""Products among chosen rows of a matrix, where they lie. BLAS would first copy them, twice."""

import numpy as np

from surefit._runtime.compiling import helper, inline, kernel
from surefit._runtime.intrinsics import (
    LANES,
    Lanes,
    broadcast,
    fma,
    lane_sum,
    read_lanes,
    start_of,
)
from surefit._runtime.threads import for_each, row_chunks
from surefit._types import Floats, Integers

Four = tuple[Lanes, Lanes, Lanes, Lanes]
_STRETCH = 768  # values, of which four rows stay in the first cache


def lower_products(left: Floats, lefts: Integers, right: Floats, rights: Integers) -> Floats:
    """`left[lefts] @ right[rights].T`, as the last rows of a symmetric matrix."""
    n_old, products = len(rights) - len(lefts), np.zeros((len(lefts), len(rights)))
    chunks = row_chunks(len(lefts), (n_old + len(lefts) / 2) * left.shape[1] / 12, multiple=4)

    def task(start: int) -> None:
        own = slice(start, start + chunks.step)
        _add_products(left, lefts[own], right, rights, n_old + start, products[own])

    for_each(task, chunks)
    _mirror(products)
    return products


@kernel
def _mirror(products: Floats) -> None:
    n_old = products.shape[1] - len(products)
    for i in range(len(products)):
        for j in range(i):
            products[j, n_old + i] = products[i, n_old + j]


@inline
def _addresses(matrix: Floats, chosen: Integers, first: int) -> tuple[int, int, int, int]:
    """Of four rows. The last one stands in for those past the end."""
    start, size, last = start_of(matrix), 8 * matrix.shape[1], len(chosen) - 1
    return (
        start + size * chosen[first],
        start + size * chosen[min(first + 1, last)],
        start + size * chosen[min(first + 2, last)],
        start + size * chosen[min(first + 3, last)],
    )


@inline
def _read(rows: tuple[int, int, int, int], first: int, count: int) -> Four:
    return (
        read_lanes(rows[0], 8 * first, np.float64, count),
        read_lanes(rows[1], 8 * first, np.float64, count),
        read_lanes(rows[2], 8 * first, np.float64, count),
        read_lanes(rows[3], 8 * first, np.float64, count),
    )


@inline
def _added(x: Lanes, y: Four, sums: Four) -> Four:
    return (
        fma(x, y[0], sums[0]), fma(x, y[1], sums[1]), fma(x, y[2], sums[2]), fma(x, y[3], sums[3])
    )  # fmt: skip


@helper
def _add_sums(out: Floats, row: int, column: int, sums: Four) -> None:
    if row < len(out):
        totals = lane_sum(sums[0]), lane_sum(sums[1]), lane_sum(sums[2]), lane_sum(sums[3])
        for k in range(min(4, out.shape[1] - column)):
            out[row, column + k] += totals[k]


@kernel
def _add_products(
    left: Floats, lefts: Integers, right: Floats, rights: Integers, diagonal: int, out: Floats
) -> None:
    zero = broadcast(0.0)
    for start in range(0, left.shape[1], _STRETCH):
        stop = min(start + _STRETCH, left.shape[1])
        for i in range(0, len(lefts), 4):
            own = _addresses(left, lefts, i)
            for j in range(0, min(diagonal + i + 4, len(rights)), 4):
                others = _addresses(right, rights, j)
                a = b = c = d = zero, zero, zero, zero
                for first in range(start, stop, LANES):
                    x, y = _read(own, first, stop - first), _read(others, first, stop - first)
                    a, b = _added(x[0], y, a), _added(x[1], y, b)
                    c, d = _added(x[2], y, c), _added(x[3], y, d)
                _add_sums(out, i, j, a)
                _add_sums(out, i + 1, j, b)
                _add_sums(out, i + 2, j, c)
                _add_sums(out, i + 3, j, d)
