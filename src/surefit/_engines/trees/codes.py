"""Rows as bytes, and trees as moves: how a small tree routes 32 rows an instruction.

A value's *code* is its rank among a feature's edges. Every row starts in leaf 0. A *move* takes
the rows of one leaf whose codes lie in a range to a new leaf. A split on a number is one move,
and a split on levels is one for each run of adjacent codes.
"""

from typing import Any

import numpy as np

from surefit._runtime.compiling import helper, inline
from surefit._runtime.intrinsics import LANES, count_below, load
from surefit._types import Array, Floats, Integers, Record

NULL_CODE = 255
MOST_BINS = 255
TILE = 1024
LADDER = 256 + 32 + 8 + 8
# The range starts at `low`, and holds `span` more codes. It wraps from 255 to 0.
MOVE = np.dtype(
    [("column", "i4"), ("source", "u2"), ("target", "u2"), ("low", "u1"), ("span", "u1")],
    align=True,
)


@helper
def build_ladder(edges: Floats, ladder: Floats) -> None:
    """For `rank_values`: the edges, then every 8th of them, then every 64th, and their count."""
    for k in range(256):
        ladder[k] = edges[k] if k < len(edges) else np.inf
    for k in range(40):
        ladder[256 + k] = ladder[8 * k + 7] if k < 36 else np.inf
    ladder[-1] = len(edges)


@inline
def _climb(ladder: Floats, start: int, rank: Any, value: float) -> Any:
    first = np.uint64(LANES) * rank
    return first + count_below(load(ladder, (np.uint64(start) + first,)), value)


@inline
def rank_of(value: float, ladder: Floats, n_edges: float) -> Any:
    """Count the edges below a value, comparing it with eight at a time."""
    rank = np.uint64(0)
    if n_edges >= 64:
        rank = _climb(ladder, 288, rank, value)
    if n_edges >= 8:
        rank = _climb(ladder, 256, rank, value)
    return _climb(ladder, 0, rank, value)


@helper
def rank_values(values: Floats, ladder: Floats, codes: Integers) -> None:
    n_edges = ladder[-1]
    for row in range(len(values)):
        codes[row] = rank_of(values[row], ladder, n_edges)
    for row in range(len(values)):
        codes[row] = max(codes[row], np.uint8(NULL_CODE if values[row] != values[row] else 0))


@inline
def in_range(code: int, low: int, span: int) -> bool:
    return bool(np.uint8(code - low) <= np.uint8(span))


@inline
def apply_move(move: Record, codes: Integers, leaves: Integers) -> None:
    low, span = move["low"], move["span"]
    source, target = leaves.dtype.type(move["source"]), leaves.dtype.type(move["target"])
    for row in range(len(leaves)):
        moves = (leaves[row] == source) & in_range(codes[row], low, span)
        # New leaves have higher numbers. A plain choice would become a slow masked store.
        leaves[row] = max(leaves[row], target if moves else leaves.dtype.type(0))


@inline
def add_move(
    moves: Array, count: int, column: int, source: int, target: int, low: int, high: int
) -> int:
    move = moves[count]
    move["column"], move["source"], move["target"] = column, source, target
    move["low"], move["span"] = low & 255, (high - low) & 255
    return count + 1


@inline
def level_goes_left(bits: Integers, code: int) -> bool:
    return bool(bits[code >> 3] >> (code & 7) & 1)


@helper
def add_level_moves(
    moves: Array, count: int, column: int, source: int, target: int, bits: Integers, n_levels: int
) -> int:
    """The moves of the levels that go right. Gives the new count."""
    low = 0
    for code in range(n_levels + 1):
        if code == n_levels or level_goes_left(bits, code):
            if low < code:
                count = add_move(moves, count, column, source, target, low, code - 1)
            low = code + 1
    return count
