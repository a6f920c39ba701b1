"""Weighted quantiles by selection. Sizes are integers, so the values' order changes nothing."""

import math

import numpy as np

from surefit._runtime.compiling import helper, inline, kernel
from surefit._types import Floats, Integers


@inline
def size_unit(total_weight: float) -> float:
    """A power of two that turns weights into integers whose sum a float holds exactly."""
    return math.ldexp(1.0, 52 - math.frexp(total_weight)[1])


@inline
def _move_forward(
    values: Floats, sizes: Integers, start: int, stop: int, pivot: float, or_equal: bool
) -> tuple[int, int]:
    """Put the values below the pivot first, without branches. Gives their end and their size."""
    end, size = np.uint64(start), 0
    for k in range(np.uint64(start), np.uint64(stop)):
        value, own = values[k], sizes[k]
        values[k], sizes[k] = values[end], sizes[end]
        values[end], sizes[end] = value, own
        moves = not value > pivot if or_equal else value < pivot
        end, size = end + np.uint64(moves), size + own * moves
    return np.int64(end), size  # type: ignore[return-value]


@helper
def select_quantile(values: Floats, sizes: Integers, level: float) -> float:
    """The middle of the values that minimise the pinball loss. It reorders both arrays."""
    total = 0
    for size in sizes:
        total += size
    start, stop, wanted, above, draw = 0, len(values), level * total, np.nan, 1
    while start < stop:
        draw = (draw * 1103515245 + 12345) & 0x7FFFFFFF
        pivot = values[start + draw % (stop - start)]
        end, size = _move_forward(values, sizes, start, stop, pivot, False)
        if size >= wanted and end > start:
            stop, above = end, pivot
            continue
        start, equal = _move_forward(values, sizes, end, stop, pivot, True)
        wanted -= size + equal
        if wanted <= 0:
            for value in values[start : stop if wanted == 0 else start]:
                above = above if above < value else value
            return float(0.5 * pivot + 0.5 * above if wanted == 0 and above == above else pivot)
    return 0.0


@kernel
def _quantile(values: Floats, sizes: Integers, level: float) -> float:
    return select_quantile(values, sizes, level)


def weighted_quantile(values: Floats, weight: Floats | None, level: float) -> float:
    sizes = np.ones(len(values)) if weight is None else np.ceil(weight * size_unit(weight.sum()))
    return _quantile(values.copy(), sizes.astype(np.int64), level)
