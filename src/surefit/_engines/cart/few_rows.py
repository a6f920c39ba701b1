"""The best cut of a few rows, without sorting them: each is tried as the cut, eight at a time.

Most nodes of a full tree are this small, and sorting them would be mostly mispredicted branches.
"""

import numpy as np

from surefit._engines.cart.criteria import NO_CUT, TIE, Node
from surefit._engines.cart.ordering import TARGET, WEIGHT
from surefit._runtime.compiling import inline
from surefit._runtime.intrinsics import (
    LANES,
    broadcast,
    fma,
    greater,
    lane_sum,
    lesser,
    load,
    store,
    where_less,
)
from surefit._types import Floats

MOST_FEW = 32


def new_room() -> Floats:
    """A row for the keys, which are zero past the last, and one for their gains."""
    return np.zeros((2, MOST_FEW + LANES))


@inline
def best_cut_of_few(
    room: Floats, pairs: Floats, node: Node, least: float, least_rows: int, bar: float
) -> tuple[float, int]:
    """As `criteria.best_cut` for a numeric target, where no key is null."""
    count, zeros, ones = node.stop - node.start, broadcast(0.0), broadcast(1.0)
    total, refused, excess = broadcast(node.weight), broadcast(-np.inf), broadcast(0.0)
    for first in range(0, count, LANES):
        limit = load(room, (0, first)) + broadcast(0.5)
        left, sums, n_left = zeros, zeros, zeros
        for entry in range(np.uint64(count)):
            is_left = where_less(broadcast(room[0, entry]), limit, ones, zeros)
            left = fma(is_left, broadcast(pairs[entry, WEIGHT]), left)
            sums = fma(is_left, broadcast(pairs[entry, TARGET]), sums)
            n_left += is_left
        right, fewer = total - left, lesser(n_left, broadcast(count) - n_left)
        gains = sums * sums * total / (left * right)
        gains = where_less(lesser(left, right), broadcast(least), refused, gains)
        gains = where_less(fewer, broadcast(least_rows), refused, gains)
        store(room, (1, first), gains)
        excess = greater(gains - broadcast(bar), excess)
    if lane_sum(excess) == 0:
        return bar, NO_CUT
    gain, key = bar, np.inf
    for entry in range(np.uint64(count)):
        gain = greater(room[1, entry], gain)
    for entry in range(np.uint64(count)):
        key = lesser(room[0, entry] + 1e10 * (room[1, entry] < gain - TIE * node.impurity), key)
    return gain, int(key)
