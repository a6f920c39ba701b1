"""One predictor of a frame's numbers, read down the columns with no tile in between.

The sums run in the order of `tile.add_predictor`, so a row gets the same bits either way.
"""

import numpy as np

from surefit._data.memory import SPAN, STRIDE, aligned, eight_at, values_at
from surefit._data.numbers import Numbers
from surefit._runtime.compiling import kernel
from surefit._runtime.intrinsics import LANES, broadcast, fma, load, store
from surefit._types import Floats, Integers

_LEAST_ROWS = 2_000  # on fewer, the gain would not repay compiling
_MOST_CELLS = 2**20  # beyond this, memory sets the pace, and the pass has threads
_RUN = 2 * SPAN  # rows whose partial sums stay in the first-level cache


def column_product(numbers: Numbers, coef: Floats, intercept: bool) -> Floats | None:
    """`coef @ [1, numbers].T`. None where a design's pass does as well."""
    n_rows, width = numbers.n_rows, numbers.width
    if n_rows < _LEAST_ROWS or type(numbers) is not Numbers or coef.shape != (1, width + intercept):
        return None
    if not 0 < n_rows * width <= _MOST_CELLS or numbers.layout[0, STRIDE] > 8:
        return None
    eta, level = np.empty((1, n_rows)), float(coef[0, 0]) if intercept else 0.0
    _multiply(numbers.layout, coef[0, -width:].copy(), level, aligned((LANES + 1, _RUN)), eta[0])
    return eta


@kernel
def _multiply(
    layout: Integers, slopes: Floats, intercept: float, work: Floats, out: Floats
) -> None:
    for first in range(0, len(out), _RUN):
        count = min(_RUN, len(out) - first)
        for lane in range(LANES):
            for row in range(0, count, LANES):
                store(work, (lane, row), broadcast(0.0))
        for column in range(len(layout)):
            values = values_at(layout, column, first, count, work[LANES])
            lane, slope = column % LANES, broadcast(slopes[column])
            for row in range(0, count, LANES):
                store(work, (lane, row), fma(eight_at(values, row), slope, load(work, (lane, row))))
        own, ones = out[first:], work[len(layout) % LANES]
        for row in range(count):
            ones[row] += intercept
        for row in range(count):
            even = (work[0, row] + work[4, row]) + (work[2, row] + work[6, row])
            own[row] = even + ((work[1, row] + work[5, row]) + (work[3, row] + work[7, row]))
